"""In a storm the control plane is a queue: what it must do for thousands of pods has to start early.

A drain of a few dozen pods stays within the bursts, and nothing here changes it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import inf

from spotkeeper.drain.model.decisions import Decision
from spotkeeper.drain.policy import annotations
from spotkeeper.kube.model.pods import Pod

# By default the ReplicaSet controller may make 20 requests a second, and spends some on statuses and Events.
CREATIONS_PER_SECOND = 15
CREATION_BURST = 30
STOPS_PER_SECOND = 50  # what a busy API server on two cores was seen to take
STOP_BURST = 250
SIGNAL_SECONDS = 10  # that the last pod of a queue of last calls still has, before its machine goes
WAVE_SECONDS = 5  # deadlines so close together count as one
BINDING_SECONDS = 5  # a scheduler that has bound no successor for so long has tried them all


def seconds_to_create(successors: int) -> float:
    return max(0, successors - CREATION_BURST) / CREATIONS_PER_SECOND


def is_binding(successors: Iterable[Pod], now: float) -> bool:
    """Whether the scheduler is working through Pending pods, so that its earlier "no room" may be untrue."""
    return any(now < (pod.scheduled_at or -inf) + BINDING_SECONDS for pod in successors)


def line_up(decisions: Sequence[Decision], now: float) -> None:
    """Set `queued_at`, so that every last call is made in time. Each workload's last pod goes last.

    A pod that is to stay for as long as it can takes up a place at the end, and keeps its own time.
    """
    waiting = [each for each in decisions if each.last_call < inf and not each.draining.leaving]
    follower = inf
    for wave in _waves(waiting) if len(waiting) > STOP_BURST else ():
        end = (wave[-1].request.deadline or inf) - SIGNAL_SECONDS
        burst = STOP_BURST if end < follower - STOP_BURST / STOPS_PER_SECOND else 0
        follower = min(follower, end)
        for holds, _, decision in sorted(_ranked(wave, now), key=lambda each: (not each[0], each[1]))[burst:]:
            follower -= 1 / STOPS_PER_SECOND
            decision.queued_at = inf if holds else follower


def _waves(decisions: Sequence[Decision]) -> list[list[Decision]]:
    """The latest deadlines first."""
    waves: list[list[Decision]] = []
    first = inf
    for each in sorted(decisions, key=lambda each: (each.request.deadline, each.pod.uid), reverse=True):
        if (deadline := each.request.deadline or 0) < first - WAVE_SECONDS:
            waves.append([])
            first = deadline
        waves[-1].append(each)
    return waves


def _ranked(wave: Sequence[Decision], now: float) -> Iterator[tuple[bool, int, Decision]]:
    """With whether it is to stay, and how many of its siblings are to outlast it."""
    siblings: Counter[str | None] = Counter()
    for each in sorted(wave, key=lambda each: -each.last_call):
        holds = each.budget or each.pod.critical or annotations.pod_protection(each.pod, now)
        yield bool(holds), siblings[each.pod.owner_uid], each
        siblings[each.pod.owner_uid] += 1
