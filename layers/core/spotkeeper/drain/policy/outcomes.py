"""What became of each pod. A Node's progress names only those that are still on it."""

from collections.abc import Iterable

from spotkeeper.drain.model.requests import DrainEvent, EventKind, PodOutcome, PodReport
from spotkeeper.drain.policy.progress import MAX_REASON

MOST_OUTCOMES = 500  # keeps the record far below the 400 KB that an item of the table may take
_ENDED = (PodOutcome.HANDED_OVER, PodOutcome.EVICTED, PodOutcome.LAST_CALL)


def outcome_after(event: DrainEvent, known: PodReport | None) -> PodReport | None:
    """None where the event decides nothing of its pod."""
    released = known is not None and known.verdict == PodOutcome.RELEASED
    outcome = {
        EventKind.RELEASED: PodOutcome.RELEASED,
        EventKind.GIVEN_BACK: PodOutcome.GIVEN_BACK,
        EventKind.EVICTED: PodOutcome.HANDED_OVER if released else PodOutcome.EVICTED,
        EventKind.LAST_CALL: PodOutcome.LAST_CALL,
    }.get(event.kind)
    namespace, _, name = event.pod.partition("/")
    reason = event.detail[:MAX_REASON]
    return PodReport(namespace=namespace, name=name, verdict=outcome, reason=reason) if outcome else None


def merged(outcomes: Iterable[PodReport], present: Iterable[PodReport]) -> tuple[PodReport, ...]:
    """How a pod was stopped says more than that it is stopping."""
    known = {(pod.namespace, pod.name): pod for pod in outcomes}
    ended = {key: pod for key, pod in known.items() if pod.verdict in _ENDED}
    pods = known | {(pod.namespace, pod.name): pod for pod in present} | ended
    return tuple(pods[key] for key in sorted(pods))[:MOST_OUTCOMES]
