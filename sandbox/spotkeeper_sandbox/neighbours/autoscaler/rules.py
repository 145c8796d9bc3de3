"""Which pods keep their node from a scale-down, in the order of the program's drainability rules."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.objects import belongs_to_node
from spotkeeper_sandbox.neighbours.autoscaler.values import ANNOTATION, PRIORITY_CUTOFF
from spotkeeper_sandbox.neighbours.objects import budgets_of, is_finished, name_of

REPLICATED = ("ReplicationController", "ReplicaSet", "StatefulSet", "Job")
SYSTEM_POD_SECONDS = 3600  # --blocking-system-pod-distruption-timeout


def counts(pod: Json) -> bool:
    """An expendable pod buys no node and keeps none. It is not even evicted."""
    return not is_finished(pod) and pod["spec"].get("priority", 0) >= PRIORITY_CUTOFF


def is_daemon(pod: Json) -> bool:
    return (
        belongs_to_node(pod)
        or pod["metadata"].get("annotations", {}).get(f"{ANNOTATION}daemonset-pod") == "true"
    )


def age(item: Json, now: float) -> float:
    return now - datetime.fromisoformat(item["metadata"]["creationTimestamp"]).timestamp()


def obstacle(pods: Iterable[Json], budgets: Sequence[Json], now: float) -> str | None:
    for pod in pods:
        if reason := _obstacle(pod, budgets_of(pod, budgets), now):
            return f"{name_of(pod)} {reason}"
    return None


def _obstacle(pod: Json, budgets: Sequence[Json], now: float) -> str | None:
    metadata = pod["metadata"]
    safe = metadata.get("annotations", {}).get(f"{ANNOTATION}safe-to-evict")
    if is_daemon(pod) or safe == "true":
        return None
    owners = metadata.get("ownerReferences", [])
    if not any(each.get("controller") and each["kind"] in REPLICATED for each in owners):
        return "is not replicated"
    if metadata["namespace"] == "kube-system" and not budgets:
        return None if age(pod, now) > SYSTEM_POD_SECONDS else "is a system pod with no budget"
    if safe in ("false", "on-completion"):
        return "is not safe to evict"
    if _has_local_storage(pod):
        return "has local storage"
    if any(each["status"].get("disruptionsAllowed", 0) < 1 for each in budgets):
        return "has a budget that allows nothing"
    return None


def _has_local_storage(pod: Json) -> bool:
    spared = pod["metadata"].get("annotations", {}).get(f"{ANNOTATION}safe-to-evict-local-volumes", "")
    return any(
        "hostPath" in volume or ("emptyDir" in volume and volume["emptyDir"].get("medium") != "Memory")
        for volume in pod["spec"].get("volumes", [])
        if volume["name"] not in spared.split(",")
    )
