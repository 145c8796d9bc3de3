"""What became of each pod. A Node's progress names only those that are still on it."""

from collections.abc import Iterable

from spotkeeper.drain.model.requests import DrainEvent, EventKind, PodReport

MOST_FATES = 500  # keeps the record far below the 400 KB that an item of the table may take
MOST_REASON = 300
RELEASED, HANDED_OVER, EVICTED, LAST_CALL = "released", "handed over", "evicted", "last call"
_ENDED = (HANDED_OVER, EVICTED, LAST_CALL)


def fate_after(step: DrainEvent, known: PodReport | None) -> PodReport | None:
    """None where the step decides nothing of its pod."""
    released = known is not None and known.verdict == RELEASED
    verdict = {
        EventKind.RELEASED: RELEASED,
        EventKind.GIVEN_BACK: "given back",
        EventKind.EVICTED: HANDED_OVER if released else EVICTED,
        EventKind.LAST_CALL: LAST_CALL,
    }.get(step.kind)
    namespace, _, name = step.pod.partition("/")
    reason = step.detail[:MOST_REASON]
    return PodReport(namespace=namespace, name=name, verdict=verdict, reason=reason) if verdict else None


def merged(fates: Iterable[PodReport], present: Iterable[PodReport]) -> tuple[PodReport, ...]:
    """How a pod was stopped says more than that it is stopping."""
    known = {(pod.namespace, pod.name): pod for pod in fates}
    ended = {key: pod for key, pod in known.items() if pod.verdict in _ENDED}
    pods = known | {(pod.namespace, pod.name): pod for pod in present} | ended
    return tuple(pods[key] for key in sorted(pods))[:MOST_FATES]
