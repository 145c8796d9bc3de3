"""Finding an instance's Node, and writing a drain on it. The cordon's path: it imports little."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

from pydantic import ValidationError

from spotkeeper.kube.client import Api, ClusterError, Patch
from spotkeeper.model.base import Json, Value
from spotkeeper.model.orders import Order, Origin, Phase, Progress
from spotkeeper.names import DRAINING, ORDER_ANNOTATION, PREFIX, PROGRESS_ANNOTATION

NODES = "/api/v1/nodes"
EXPIRED = "InstanceExpired"
UNROUTED_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
OURS = "spotkeeper"  # as the value of a well-known label or taint, it tells ours from another tool's
FOUND_CORDONED_ANNOTATION = PREFIX + "found-cordoned"
TAINT = {"key": DRAINING, "effect": "NoSchedule"}
OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "value": OURS, "effect": "NoExecute"}
CONFLICT_TRIES = 10

_EXPIRY = {
    True: ("True", "InstanceToBeTerminated", "The instance is about to be terminated"),
    False: ("False", "InstanceNotToBeTerminated", "No termination of the instance is known"),
    None: ("Unknown", "InstanceStateUnknown", "The state of the instance could not be read"),
}

V = TypeVar("V", bound=Value)


def node_path(name: str) -> str:
    return f"{NODES}/{name}"


def name_of(node: Json) -> str:
    name: str = node["metadata"]["name"]
    return name


def instance_id_of(node: Json) -> str | None:
    provider_id: str = node.get("spec", {}).get("providerID", "")
    last = provider_id.rpartition("/")[2]
    return last if last.startswith("i-") else None


def is_ready(node: Json) -> bool:
    return _status_of(node, "Ready") == "True"


def node_named(api: Api, name: str) -> Json | None:
    return api.find(node_path(name)) if re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name) else None


def marked_nodes(api: Api) -> list[Json]:
    return list(api.items(NODES, labelSelector=DRAINING))


def order_of(node: Json) -> Order | None:
    return _stored(node, ORDER_ANNOTATION, Order)


def progress_of(node: Json) -> Progress | None:
    return _stored(node, PROGRESS_ANNOTATION, Progress)


def mark(api: Api, node: Json, order: Order) -> bool:
    """Cordon the node and order its drain. True for the one call that found it unmarked."""

    def change(node: Json) -> Json | None:
        standing, cordoned = order_of(node), node["spec"].get("unschedulable", False)
        if standing and standing.origin is Origin.CLI and (standing.lapsed(time.time()) or not cordoned):
            standing = None  # void, though no engine has run to lift it
        merged = standing.merged(order) if standing else order.but(since=time.time())
        # A person's uncordon cancels a voluntary drain, and repeating the order must not hide it.
        if merged == standing and (not merged.forced or (cordoned and _has_taint(node, TAINT))):
            return None
        notes: Json = {ORDER_ANNOTATION: merged.model_dump_json(exclude_defaults=True)}
        if standing is None:
            notes[PROGRESS_ANNOTATION] = None
        if standing is None and not (cordoned and _has_taint(node, TAINT)):
            notes[FOUND_CORDONED_ANNOTATION] = "true" if cordoned else None
        return {
            "metadata": {"labels": {DRAINING: "true"}, "annotations": notes},
            "spec": {"unschedulable": True, "taints": [*_taints_but(node, TAINT), TAINT]},
        }

    before, after = _update(api, node, change)
    first = order_of(before) is None
    if first:
        _announce(api, after, order)
    with suppress(ClusterError):  # failing now would hide who marked it first; the next mark sets it
        set_expired(api, after, True)
    return first


def set_expired(api: Api, node: Json, expired: bool | None) -> None:
    status, reason, message = _EXPIRY[expired]
    if _status_of(node, EXPIRED) != status:
        times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), _timestamp())
        condition = {"type": EXPIRED, "status": status, "reason": reason, "message": message, **times}
        api.patch(
            f"{node_path(name_of(node))}/status", {"status": {"conditions": [condition]}}, Patch.STRATEGIC
        )


def record(api: Api, node: Json, progress: Progress) -> Json:
    """Write progress, and with it the load balancers' label. Fails with 422 if the order has changed."""

    def pointer(field: str, key: str) -> str:
        return f"/metadata/{field}/{key.replace('/', '~1')}"

    meta = node["metadata"]
    order = meta["annotations"][ORDER_ANNOTATION]
    steps = [
        {"op": "test", "path": pointer("annotations", ORDER_ANNOTATION), "value": order},
        {
            "op": "add",
            "path": pointer("annotations", PROGRESS_ANNOTATION),
            "value": progress.model_dump_json(),
        },
    ]
    if progress.unrouted_at and UNROUTED_LABEL not in meta["labels"]:
        steps.append({"op": "add", "path": pointer("labels", UNROUTED_LABEL), "value": OURS})
    return api.patch(node_path(meta["name"]), steps, Patch.JSON)


def undo(api: Api, node: Json, uncordon: bool = False) -> None:
    """Lift our marks and give the released pods back. `uncordon` also lifts a cordon that no order holds."""
    _, node = _update(api, node, lambda node: _lifted(node, None))
    if uncordon and node["spec"].get("unschedulable"):
        api.patch(node_path(name_of(node)), {"spec": {"unschedulable": None}})
    _restore(api, node)


def conclude(api: Api, node: Json, outcome: Progress | None) -> bool:
    """End the order that `node` shows, unless another has replaced it, and leave the outcome to be read.

    A refused or cancelled (None) drain is undone. A finished voluntary one leaves only the cordon, as
    `kubectl drain` does. A machine that is to die also keeps its taint, and stays out of load balancers.
    """
    order = order_of(node)
    finished = outcome is not None and outcome.phase is not Phase.REFUSED
    dying = finished and order is not None and order.forced

    def change(node: Json) -> Json | None:
        return _lifted(node, outcome, keep_cordon=finished, dying=dying) if order_of(node) == order else None

    before, after = _update(api, node, change)
    if order_of(before) != order:
        return False
    if not dying:
        _restore(api, after)
    return True


def clear_dead_node(api: Api, node: Json, terminated: bool) -> None:
    """Free the pods and volumes of a node that EC2 says is down. On a live one this would corrupt data."""
    from spotkeeper.kube import pods

    def change(node: Json) -> Json | None:
        taints = node["spec"].get("taints", [])
        if any(taint["key"] == OUT_OF_SERVICE["key"] for taint in taints):
            return None
        return {"spec": {"taints": [*taints, OUT_OF_SERVICE]}}

    name, uid = name_of(node), node["metadata"]["uid"]
    try:
        # A new instance may have registered under the dead one's name.
        if api.get(node_path(name))["metadata"]["uid"] != uid:
            return
        _update(api, node, change)
        for pod in pods.pods_on(api, name):
            # A DaemonSet would replace its pod on a node that stays, on every call.
            if terminated or not (pod.owner and pod.owner.kind in ("DaemonSet", "Node")):
                pods.delete(api, pod, grace=0)
        if terminated:
            api.delete(node_path(name), {"preconditions": {"uid": uid}})
    except ClusterError as error:
        if error.status != 404:
            raise


def revive(api: Api, node: Json) -> None:
    """Lift our out-of-service taint from a node whose instance runs again."""

    def change(node: Json) -> Json | None:
        return (
            {"spec": {"taints": _taints_but(node, OUT_OF_SERVICE)}}
            if _has_taint(node, OUT_OF_SERVICE)
            else None
        )

    _update(api, node, change)


def _update(api: Api, node: Json, change: Callable[[Json], Json | None]) -> tuple[Json, Json]:
    """Patch under an optimistic lock, since a patch replaces all taints. Gives the node before and after."""
    path, tries = node_path(name_of(node)), 0
    while patch := change(node):
        patch.setdefault("metadata", {})["resourceVersion"] = node["metadata"]["resourceVersion"]
        try:
            return node, api.patch(path, patch)
        except ClusterError as error:
            if error.status != 409 or (tries := tries + 1) == CONFLICT_TRIES:
                raise
        uid, node = node["metadata"]["uid"], api.get(path)
        if node["metadata"]["uid"] != uid:
            raise ClusterError(f"the node {name_of(node)} was replaced by another of that name", 404)
    return node, node


def _lifted(
    node: Json, outcome: Progress | None, keep_cordon: bool = False, dying: bool = False
) -> Json | None:
    labels, notes = (node["metadata"].get(field, {}) for field in ("labels", "annotations"))
    our_labels = [DRAINING] if DRAINING in labels else []
    if labels.get(UNROUTED_LABEL) == OURS and not dying:
        our_labels.append(UNROUTED_LABEL)
    our_notes: Json = dict.fromkeys(
        notes.keys() & {ORDER_ANNOTATION, PROGRESS_ANNOTATION, FOUND_CORDONED_ANNOTATION}
    )
    if outcome:
        our_notes[PROGRESS_ANNOTATION] = outcome.model_dump_json()
    spec: Json = {"taints": _taints_but(node, TAINT)} if _has_taint(node, TAINT) and not dying else {}
    if ORDER_ANNOTATION in notes and FOUND_CORDONED_ANNOTATION not in notes and not keep_cordon:
        spec["unschedulable"] = None
    if not (our_labels or our_notes or spec):
        return None
    return {"metadata": {"labels": dict.fromkeys(our_labels), "annotations": our_notes}, "spec": spec}


def _restore(api: Api, node: Json) -> None:
    from spotkeeper.kube.pods import restore_pods

    restore_pods(api, name_of(node))
    if _status_of(node, EXPIRED) == "True":
        set_expired(api, node, False)


def _announce(api: Api, node: Json, order: Order) -> None:
    name, now = name_of(node), _timestamp()
    _, reason, message = _EXPIRY[True]
    event = {
        "metadata": {"generateName": f"{name[:200]}-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]},
        "type": "Warning",
        "reason": reason,
        "message": f"{message}: {order.cause}",
        "source": {"component": OURS},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with suppress(ClusterError):  # an Event is a courtesy, and must not fail a drain
        api.create("/api/v1/namespaces/default/events", event)


def _stored(node: Json, annotation: str, kind: type[V]) -> V | None:
    text = node["metadata"].get("annotations", {}).get(annotation)
    try:
        return kind.model_validate_json(text) if text else None
    except ValidationError:  # one node's hand-edited annotation must not stop the others' drains
        return None


def _status_of(node: Json, condition: str) -> str | None:
    conditions = node.get("status", {}).get("conditions") or ()
    return next((each["status"] for each in conditions if each["type"] == condition), None)


def _has_taint(node: Json, taint: Json) -> bool:
    return len(_taints_but(node, taint)) < len(node["spec"].get("taints", ()))


def _taints_but(node: Json, taint: Json) -> list[Json]:
    return [each for each in node["spec"].get("taints", ()) if not taint.items() <= each.items()]


def _timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
