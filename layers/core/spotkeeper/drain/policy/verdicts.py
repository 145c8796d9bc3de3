"""Judging one pod: whether it stays, whether it forbids a voluntary drain, and how long it may serve."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import floor, inf

from spotkeeper.drain.model.decisions import ClusterCache
from spotkeeper.drain.model.requests import DrainRequest
from spotkeeper.kube.model.pods import GRACE_ANNOTATION, MIRROR_ANNOTATION, Pod
from spotkeeper.kube.model.scheduling import Constraints
from spotkeeper.kube.model.selectors import Labels
from spotkeeper.kube.model.workloads import Budget, Claim
from spotkeeper.settings import FALSE, TRUE

MARGIN_SECONDS = 3  # for our call to reach the kubelet, and for clocks that differ
SOLE_SERVER_RESERVE = 30
LONGEST_GRACE = 86_400

_PROTECTIONS = {
    "karpenter.sh/do-not-disrupt": TRUE,
    "cluster-autoscaler.kubernetes.io/safe-to-evict": FALSE,
}


def typed(annotations: Labels, key: str) -> str:
    """An annotation's value, without the case, spaces and quotes that people type around it."""
    return annotations.get(key, "").strip().strip("\"'").lower()


def reason_to_leave(pod: Pod) -> str | None:
    if pod.finished:
        return "finished"
    if MIRROR_ANNOTATION in pod.annotations:
        return "a static pod"
    if pod.owner and pod.owner.kind == "DaemonSet":
        return "a DaemonSet's pod"
    return None


def annotated_protection(annotations: Labels) -> str | None:
    found = (key for key, values in _PROTECTIONS.items() if typed(annotations, key) in values)
    return next((f"annotated {key}={typed(annotations, key)}" for key in found), None)


def protection(pod: Pod, budgets: Sequence[Budget]) -> str | None:
    """Why the pod must not be disrupted by choice. `budgets` are those that select it."""
    if annotated := annotated_protection(pod.annotations):
        return annotated
    if pod.owner is None:
        return "no controller would recreate it"
    if len(budgets) > 1:
        return f"it cannot be evicted under several budgets: {', '.join(sorted(b.name for b in budgets))}"
    if budgets and budgets[0].frozen:
        return f"its budget {budgets[0].name} has maxUnavailable 0"
    return None


def node_blockers(annotations: Labels) -> list[str]:
    protected = annotated_protection(annotations)
    return [f"the node is {protected}"] if protected else []


def blockers(pods: Iterable[Pod], cache: ClusterCache) -> list[str] | None:
    """What forbids a voluntary drain of these pods; None while that is not known."""
    movable = [pod for pod in pods if pod.live and not reason_to_leave(pod)]
    facts = [(pod, cache.namespace(pod.namespace), cache.claims(pod)) for pod in movable]
    found = []
    for pod, namespace, claims in facts:
        if namespace is None or claims is None:
            return None
        if reason := protection(pod, namespace.budgets.selecting(pod.labels)):
            found.append(f"{pod}: {reason}")
        elif constraints_of(pod, claims).tied_to_one_node:
            found.append(f"{pod}: its volume or node selector ties it to this node")
    return sorted(found)


def constraints_of(pod: Pod, claims: Sequence[Claim]) -> Constraints:
    """The constraints of the pod's successor, the reach of its volumes included."""
    terms = tuple(claim.node_terms for claim in claims if claim.node_terms)
    own = pod.constraints
    return replace(own, node_terms=own.node_terms + terms) if terms else own


def chosen_grace(pod: Pod, request: DrainRequest) -> int | None:
    """The grace that someone set for drains: on the pod, else on its pool."""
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


def may_reserve_less(pod: Pod, request: DrainRequest) -> bool:
    """Whether being a Service's last Ready pod would move this pod's last call."""
    return request.forced and pod.grace > SOLE_SERVER_RESERVE and chosen_grace(pod, request) is None


def last_call(pod: Pod, request: DrainRequest, sole_server: bool = False) -> float:
    if request.deadline is None:
        return inf
    less = sole_server and may_reserve_less(pod, request)
    reserve = SOLE_SERVER_RESERVE if less else grace_of(pod, request)
    return request.deadline - reserve - MARGIN_SECONDS
