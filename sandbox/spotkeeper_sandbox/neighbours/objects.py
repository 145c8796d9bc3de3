"""The marks that the models put on Nodes, and the questions that they all ask of pods and Nodes."""

from collections.abc import Iterable

from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.objects import selects

EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
AUTOSCALER_TAINT, KARPENTER_TAINT = "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"


def name_of(pod: Json) -> str:
    return "{namespace}/{name}".format(**pod["metadata"])


def instance_of(node: Json) -> str:
    return str(node["spec"].get("providerID", "").rpartition("/")[2])


def has_taint(node: Json, *keys: str) -> bool:
    return any(taint["key"] in keys for taint in node["spec"].get("taints", []))


def owned_by(pod: Json, *kinds: str) -> bool:
    return any(owner["kind"] in kinds for owner in pod["metadata"].get("ownerReferences", []))


def is_finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_unschedulable(pod: Json) -> bool:
    """The scheduler has found it no node, not even by preemption."""
    refused = any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))
    return refused and not (pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName"))


def budgets_of(pod: Json, budgets: Iterable[Json]) -> list[Json]:
    metadata = pod["metadata"]
    return [
        each
        for each in budgets
        if each["metadata"]["namespace"] == metadata["namespace"]
        and "selector" in each["spec"]
        and selects(each["spec"]["selector"], metadata.get("labels", {}))
    ]
