"""Which evictions of another drainer are put off, and for how long. The guard and the drain both ask here."""

from collections.abc import Sequence
from math import inf

from pydantic import ValidationError

from spotkeeper.drain.model.deferrals import Deferral, Drainer, Note
from spotkeeper.drain.model.occupancy import is_placeholder
from spotkeeper.drain.policy import annotations, hand_over
from spotkeeper.drain.policy.grace import DEFAULT_GRACE, MARGIN_SECONDS
from spotkeeper.kube.model.objects import moment
from spotkeeper.kube.model.pods import DEFERRED_ANNOTATION, Pod
from spotkeeper.kube.model.scheduling import Taint
from spotkeeper.names import NODE_GROUP_LABEL
from spotkeeper.values import Json

HEARTBEAT_SECONDS = 10
RETRY_SECONDS = 15  # every drainer has tried a refused eviction again by then
ANSWER_SECONDS = 10  # for EC2 to say whether a node has had a notice
IN_TURN_SECONDS = 90  # that EKS needs to reach all of a full node's pods, one at a time
REMEMBERED_SECONDS = 600  # after its last eviction, a deferral that came to nothing counts against the next
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"
EKS_USER = "eks:node-manager"

# From the node's first refusal. cluster-autoscaler gives up after 2 minutes. EKS ends a node of a deleted
# node group after 5, and needs the rest of those to evict in turn and for the pods' grace.
PATIENCE = {Drainer.KARPENTER: 600, Drainer.AUTOSCALER: 100, Drainer.EKS: 180, Drainer.UNKNOWN: 90}
UPGRADE_PATIENCE = 600  # of its 15 minutes

UPGRADE_TAINT = Taint(NODE_GROUP_LABEL, "unschedulable")
_CORDON = Taint("node.kubernetes.io/unschedulable")
_TAINTS = {
    "karpenter.sh/disrupted": Drainer.KARPENTER,
    "karpenter.sh/disruption": Drainer.KARPENTER,  # before 1.0
    AUTOSCALER_TAINT: Drainer.AUTOSCALER,
}
_TAINTING = (Drainer.KARPENTER, Drainer.AUTOSCALER)  # they lift the taint when they give up


def is_closing(taint: Taint) -> bool:
    return taint == UPGRADE_TAINT or (taint.effect == "NoSchedule" and taint.key in _TAINTS)


def closing_taints(node: Json) -> tuple[Taint, ...]:
    """Those by which a drainer has closed the node. Empty while it is open."""
    spec = node["spec"]
    taints = (Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", ()))
    found = list(filter(is_closing, taints))
    return (*found, _CORDON) if spec.get("unschedulable") else tuple(found)


def drainer_of(node: Json, user: str) -> Drainer:
    """EKS alone leaves no sure mark on the Node."""
    by_taint = (_TAINTS[each.key] for each in closing_taints(node) if each.key in _TAINTS)
    by_eks = user == EKS_USER and NODE_GROUP_LABEL in node["metadata"].get("labels", {})
    return next(by_taint, Drainer.EKS if by_eks else Drainer.UNKNOWN)


def takes_whole_node(deferral: Deferral) -> bool:
    """A cordon is not a drain, so for a drainer that we do not know each pod must be asked for."""
    return deferral.drainer is not Drainer.UNKNOWN


def ends_at(deferral: Deferral) -> float:
    return deferral.since + _patience(deferral)


def _patience(deferral: Deferral) -> float:
    return (
        UPGRADE_PATIENCE
        if deferral.upgrade and deferral.drainer is Drainer.EKS
        else PATIENCE[deferral.drainer]
    )


def presumed_call(deferral: Deferral, pod: Pod) -> float:
    """When the pod must be told to stop, should its node have had a notice that we have missed."""
    reserve = max(DEFAULT_GRACE, pod.grace, IN_TURN_SECONDS * (deferral.drainer is Drainer.EKS))
    call = (deferral.presumed_deadline or inf) - MARGIN_SECONDS - reserve
    return max(call, deferral.since + ANSWER_SECONDS)


def ends_for(deferral: Deferral, pod: Pod) -> float:
    return min(ends_at(deferral), presumed_call(deferral, pod))


def has_lapsed(deferral: Deferral, now: float) -> bool:
    """Its drainer has gone, so the next eviction begins another."""
    last = max(deferral.asked_at, ends_at(deferral)) if deferral.drainer in _TAINTING else deferral.asked_at
    return now > last + _patience(deferral) / 2


def is_forgotten(deferral: Deferral, node: Json, now: float) -> bool:
    """Once its drain has ended: it is long past, or the cordon that it was made under is."""
    return (
        not closing_taints(node)
        or now > deferral.asked_at + REMEMBERED_SECONDS
        or any(at > deferral.asked_at for at in changed_at(node, "unschedulable"))
    )


def changed_at(node: Json, field: str) -> list[float]:
    """When each of the other programs that have set this field of its spec last wrote to the Node."""
    entries = node["metadata"].get("managedFields", ())
    owning = (each for each in entries if f"f:{field}" in each.get("fieldsV1", {}).get("f:spec", {}))
    return [at for each in owning if each.get("manager") != "spotkeeper" and (at := moment(each.get("time")))]


def note_on(pod: Pod, deferral: Deferral) -> Note | None:
    try:
        note = Note.from_json(text) if (text := pod.annotations.get(DEFERRED_ANNOTATION)) else None
    except ValidationError:
        return None
    return note if note and note.since == deferral.since else None


def reason_to_pass(pod: Pod, closing: Sequence[Taint], now: float) -> str | None:
    """Why there will be no hand-over, as far as the pod itself says."""
    if not pod.ready:
        return "it is not Ready"
    if pod.release:
        return annotations.pod_protection(pod, now)
    if not pod.template_hash:
        return "not a Deployment's pod"
    if is_placeholder(pod):
        return "it only holds room"
    if pod.constraints.tolerates(*closing):
        return hand_over.SAME_NODE
    return annotations.pod_protection(pod, now) or hand_over.own_obstacle(pod)
