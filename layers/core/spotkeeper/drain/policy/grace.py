"""A pod's grace is a ceiling, not a need: how much of a notice a pod may reserve for its shutdown."""

from math import floor, inf

from spotkeeper.drain.model.requests import DrainRequest
from spotkeeper.drain.policy.annotations import typed
from spotkeeper.kube.model.pods import GRACE_ANNOTATION, Pod

MARGIN_SECONDS = 3  # for our call to reach the kubelet, and for clocks that differ
DEFAULT_GRACE = 30  # Kubernetes' own, and a quarter of a spot notice
LEAST_GRACE = 15  # what GKE gives the pods of a spot node
LONGEST_GRACE = 86_400


def chosen_grace(pod: Pod, request: DrainRequest) -> int | None:
    """The grace that someone set for drains: on the pod, else on its pool."""
    if GRACE_ANNOTATION not in pod.annotations:
        return request.grace_seconds
    text = typed(pod.annotations, GRACE_ANNOTATION).removesuffix("s").strip()
    if text.isdecimal() and len(text) < 10:
        return min(int(text), LONGEST_GRACE)
    return request.grace_seconds


def grace_of(pod: Pod, request: DrainRequest) -> int:
    chosen = chosen_grace(pod, request)
    return max(1, pod.grace if chosen is None else chosen)  # 0 would drop the pod while it still runs


def grace_left(pod: Pod, request: DrainRequest, now: float) -> int:
    grace = grace_of(pod, request)
    return grace if request.deadline is None else max(1, min(grace, floor(request.deadline - now - 1)))


def stop_by(request: DrainRequest, reserve: float) -> float:
    """The latest time for a call after which this much of the notice is needed."""
    return (request.deadline or inf) - MARGIN_SECONDS - reserve


def largest_reserve(request: DrainRequest) -> float:
    return max(DEFAULT_GRACE, request.notice / 4)


def floor_reserve(pod: Pod, request: DrainRequest) -> float:
    """For a pod whose stop would break its budget, or leave its workload with nothing serving."""
    return _at_most(largest_reserve(request), pod, request)


def least_reserve(pod: Pod, request: DrainRequest, least: float = LEAST_GRACE) -> float:
    """For a pod that serves on for a successor."""
    return min(_at_most(least + pod.pre_stop, pod, request), floor_reserve(pod, request))


def _at_most(seconds: float, pod: Pod, request: DrainRequest) -> float:
    grace = grace_of(pod, request)
    return min(grace, seconds) if chosen_grace(pod, request) is None else grace
