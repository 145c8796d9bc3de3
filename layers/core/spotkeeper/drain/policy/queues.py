"""In a storm the control plane is a queue: what it must do for thousands of pods has to start early.

A drain of a node or two stays within the bursts, and nothing here changes it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf

from spotkeeper.drain.model.decisions import Decision
from spotkeeper.kube.model.pods import Pod

# By default the ReplicaSet controller may make 20 requests a second, and spends some on statuses and Events.
CREATIONS_PER_SECOND = 15
CREATION_BURST = 30
STOPS_PER_SECOND = 50  # what a busy API server on two cores was seen to take
STOP_BURST = 250
SIGNAL_SECONDS = 10  # that the last pod of a queue of last calls still has, before its machine goes
BINDING_SECONDS = 5  # a scheduler that has bound no successor for so long has tried them all


def seconds_to_create(successors: int) -> float:
    return max(0, successors - CREATION_BURST) / CREATIONS_PER_SECOND


def is_binding(successors: Iterable[Pod], now: float) -> bool:
    """Whether the scheduler is working through Pending pods, so that its earlier "no room" may be untrue."""
    return any(now < (pod.scheduled_at or -inf) + BINDING_SECONDS for pod in successors)


def line_up(decisions: Sequence[Decision]) -> None:
    """Set `queued_at`, so that every last call is made in time. Each workload's last pod goes last."""
    waiting = [each for each in decisions if each.last_call < inf and not each.draining.leaving]
    if len(waiting) <= STOP_BURST:
        return
    siblings: Counter[str | None] = Counter()
    ranked = []
    for decision in sorted(waiting, key=lambda each: (-each.last_call, each.pod.uid)):
        place = siblings[decision.pod.owner_uid] = siblings[decision.pod.owner_uid] + 1
        ranked.append(((-(decision.request.deadline or inf), decision.budget is None, place), decision))
    follower, burst = inf, 0
    for _, decision in sorted(ranked, key=lambda each: each[0]):
        end = (decision.request.deadline or inf) - SIGNAL_SECONDS
        if end < follower - STOP_BURST / STOPS_PER_SECOND:  # another wave's, well before the last
            follower, burst = end, STOP_BURST
        if burst > 0:
            burst -= 1
        else:
            decision.queued_at = follower = min(follower, end) - 1 / STOPS_PER_SECOND
