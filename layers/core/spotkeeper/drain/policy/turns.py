"""Pods that can only be evicted go in turn: as their budget allows, and else a few at a time."""

from collections.abc import Sequence
from math import inf

from spotkeeper.drain.model.decisions import Decision
from spotkeeper.drain.model.requests import DrainRequest
from spotkeeper.drain.policy import grace
from spotkeeper.drain.policy.last_calls import BOOT_SECONDS
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.workloads import Budget
from spotkeeper.values import batches

REPLICAS_FOR_EACH = 4  # as a rolling update's default of 25%


def work_back(decisions: Sequence[Decision]) -> None:
    """Set `turn_at` for the pods of a budget that others must follow, so that the last has time too."""
    waiting = (d for d in decisions if d.request.forced and d.pod.serving and not d.draining.released)
    for queue in grouped(waiting, lambda d: d.budget and (d.pod.namespace, d.budget.name)).values():
        if (budget := queue[0].budget) is None or budget.frozen:
            continue
        start = max(each.pod.start_seconds or 0 for each in queue)
        queue.sort(key=lambda each: (each.request.deadline, each.due, each.pod.name), reverse=True)
        follower = inf
        for turn in batches(queue, max(1, budget.allowed)):
            for decision in turn if follower < inf else ():
                decision.turn_at = _in_time_for(follower, decision, start)
            follower = min(min(each.turn_at, _floor_call(each)) for each in turn)


def _floor_call(decision: Decision) -> float:
    return grace.stop_by(decision.request, grace.floor_reserve(decision.pod, decision.request))


def _in_time_for(follower: float, decision: Decision, start: float) -> float:
    request = decision.request
    stop_and_start = grace.floor_reserve(decision.pod, request) + max(2 * start, grace.DEFAULT_GRACE)
    return min(follower - stop_and_start, decision.since + request.notice / 2)


def most_down(pod: Pod, request: DrainRequest, replicas: int, budget: Budget | None) -> int:
    """How many of a workload's replicas we would have down at once, while there is time to choose."""
    if request.by_choice:
        return 1
    stateful = pod.owner is not None and pod.owner.kind == "StatefulSet"
    pressed = request.forced and request.notice <= BOOT_SECONDS and not stateful
    return max(1, replicas - 1 if budget or pressed else replicas // REPLICAS_FOR_EACH)
