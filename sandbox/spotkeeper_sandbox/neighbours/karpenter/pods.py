"""What Karpenter asks about a pod."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import durationpy

from spotkeeper.kube.model.scheduling import Taint, Toleration
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.objects import belongs_to_node, is_ready
from spotkeeper_sandbox.neighbours.karpenter.settings import DISRUPTED, DO_NOT_DISRUPT, Version
from spotkeeper_sandbox.neighbours.objects import budgets_of, is_finished, is_unschedulable, owned_by

_CRITICAL = ("system-cluster-critical", "system-node-critical")


def deletion_time(item: Json) -> float | None:
    stamp = item["metadata"].get("deletionTimestamp")
    return datetime.fromisoformat(stamp).timestamp() if stamp else None


def is_active(pod: Json) -> bool:
    return not is_finished(pod) and deletion_time(pod) is None


def tolerates(pod: Json, taints: Iterable[Json]) -> bool:
    tolerations = [Toleration.parse(each) for each in pod["spec"].get("tolerations", [])]
    return all(
        any(each.covers(Taint(taint["key"], taint.get("value", ""), taint["effect"])) for each in tolerations)
        for taint in taints
    )


def is_provisionable(pod: Json) -> bool:
    return is_unschedulable(pod) and not belongs_to_node(pod)


def is_reschedulable(pod: Json) -> bool:
    """A pod needs no owner for this."""
    returns = owned_by(pod, "StatefulSet") and deletion_time(pod) is not None
    return (is_active(pod) or returns) and not belongs_to_node(pod)


def is_drainable(pod: Json) -> bool:
    return not (is_finished(pod) or tolerates(pod, [DISRUPTED]) or owned_by(pod, "Node"))


def is_protected(pod: Json, now: float, version: Version) -> bool:
    """A duration counts from the pod's start, however late it was written."""
    value = pod["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT)
    if value is None or not is_active(pod):
        return False
    if value == "true" or version < (1, 12):
        return bool(value == "true")
    with suppress(ValueError):
        if (seconds := durationpy.from_str(value).total_seconds()) > 0:
            start = pod["status"].get("startTime")
            return not start or now < datetime.fromisoformat(start).timestamp() + seconds
    return False


def tier(pod: Json) -> tuple[bool, bool]:
    """A drain takes the lowest first."""
    return pod["spec"].get("priorityClassName") in _CRITICAL, owned_by(pod, "DaemonSet")


def is_blocked_now(pod: Json, budgets: Iterable[Json]) -> bool:
    return any(not each["status"].get("disruptionsAllowed") or many for each, many in _binding(pod, budgets))


def is_blocked_for_good(pod: Json, budgets: Iterable[Json]) -> bool:
    return any(
        many or each["spec"].get("maxUnavailable") in (0, "0%") or each["spec"].get("minAvailable") == "100%"
        for each, many in _binding(pod, budgets)
    )


def _binding(pod: Json, budgets: Iterable[Json]) -> list[tuple[Json, bool]]:
    """The budgets that would judge its eviction, each with whether there are several."""
    found = budgets_of(pod, budgets)
    lenient = len(found) == 1 and found[0]["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    if not (is_active(pod) and is_drainable(pod)) or (lenient and not is_ready(pod)):
        return []
    return [(each, len(found) > 1) for each in found]
