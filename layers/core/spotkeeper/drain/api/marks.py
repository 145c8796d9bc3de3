"""Writing a drain on its Node, and reading it back. The cordon's path: it imports little."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Thread
from typing import TypeVar

from pydantic import ValidationError

from spotkeeper.drain.api import events
from spotkeeper.drain.model.deferrals import Deferral, Drainer
from spotkeeper.drain.model.requests import DrainRequest, Origin, Phase, Progress
from spotkeeper.kube.client import Api, ClusterError, Patch, timestamp
from spotkeeper.kube.model.objects import condition, pointer
from spotkeeper.kube.nodes import NODES, has_taint, name_of, node_path, taints_but, update
from spotkeeper.names import (
    DEFERRAL_ANNOTATION,
    DRAINING,
    NEWS_ANNOTATION,
    PREFIX,
    PROGRESS_ANNOTATION,
    REQUEST_ANNOTATION,
)
from spotkeeper.values import Json, Value

EXPIRED = "InstanceExpired"
UNROUTED_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
OURS = "spotkeeper"  # as the value of a well-known label or taint, it tells ours from another tool's
FOUND_CORDONED_ANNOTATION = PREFIX + "found-cordoned"
TAINT = {"key": DRAINING, "effect": "NoSchedule"}
ASKING_SECONDS = 25  # a drainer at work has been heard from in this time
COURTESY_SECONDS = 1  # that a drain waits for the writes which only tell others of it

_EXPIRY = {
    True: ("True", "InstanceToBeTerminated", "The instance is about to be terminated"),
    False: ("False", "InstanceNotToBeTerminated", "No termination of the instance is known"),
    None: ("Unknown", "InstanceStateUnknown", "The state of the instance could not be read"),
}

V = TypeVar("V", bound=Value)


class UnwritableNode(ClusterError):
    """The mark was refused. `stand_in` is the Node as if marked, by which this process can drain it."""

    def __init__(self, cause: ClusterError, stand_in: Json) -> None:
        cordoned = stand_in["spec"].get("unschedulable")
        effect = "marked, and is drained without" if cordoned else "cordoned, so its pods get only last calls"
        super().__init__(f"{name_of(stand_in)} cannot be {effect}: {cause}", cause.status)
        self.stand_in = stand_in


def marked_nodes(api: Api) -> list[Json]:
    return list(api.items(NODES, labelSelector=DRAINING))


def request_of(node: Json) -> DrainRequest | None:
    return _stored(node, REQUEST_ANNOTATION, DrainRequest)


def own_request_of(node: Json) -> DrainRequest | None:
    """Not the guard's, which only serves another tool's drain, and gives way to any other."""
    request = request_of(node)
    return None if request and request.guarded else request


def deferral_of(node: Json) -> Deferral | None:
    return _stored(node, DEFERRAL_ANNOTATION, Deferral)


def progress_of(node: Json) -> Progress | None:
    return _stored(node, PROGRESS_ANNOTATION, Progress)


def is_unfinished(node: Json) -> bool:
    """Whether the node's drain has pods to move, or is the stack's, which ends only with the machine."""
    request, progress = request_of(node), progress_of(node) or Progress()
    return request is not None and (request.origin is Origin.STACK or progress.phase is Phase.DRAINING)


def mark(api: Api, node: Json, request: DrainRequest, now: float) -> bool:
    """Cordon the node and request its drain. True for the one call that found it unmarked."""
    try:
        before, after = _write_mark(api, node, partial(_marking, request, now))
    except ClusterError as error:
        if not (error.unreachable or error.status == 404) and (stand_in := _stand_in(node, request, now)):
            raise UnwritableNode(error, stand_in) from error
        raise
    first = own_request_of(before) is None
    _as_courtesy(partial(_expire, api, after), *([partial(_announce, api, after, request)] if first else []))
    return first


def _write_mark(api: Api, node: Json, change: Callable[[bool, Json], Json | None]) -> tuple[Json, Json]:
    try:
        return update(api, node, partial(change, True))
    except ClusterError as error:
        if error.transient or error.status == 404:
            raise
        # A policy that guards taints lets `kubectl drain` cordon, and the cordon is enough for most pods.
        return update(api, node, partial(change, False))


def _marking(request: DrainRequest, now: float, taint: bool, node: Json) -> Json | None:
    standing, cordoned = own_request_of(node), node["spec"].get("unschedulable", False)
    if standing and standing.origin is Origin.CLI and (standing.lapsed(now) or not cordoned):
        standing = None  # void, though no controller has run to lift it
    request = replace(request, since=now)
    merged = standing.merged(request) if standing else request
    closed = cordoned and has_taint(node, TAINT)
    # A person's uncordon cancels a voluntary drain, and repeating the request must not hide it.
    if merged == standing and (not merged.forced or closed or (cordoned and not taint)):
        return None
    notes: Json = {REQUEST_ANNOTATION: merged.to_json(exclude_defaults=True)}
    if standing is None:
        notes[PROGRESS_ANNOTATION] = None
    if standing is None and not closed:
        notes[FOUND_CORDONED_ANNOTATION] = "true" if cordoned else None
    taints = {"taints": [*taints_but(node, TAINT), TAINT]} if taint else {}
    return {
        "metadata": {"labels": {DRAINING: "true"}, "annotations": notes},
        "spec": {"unschedulable": True, **taints},
    }


def _stand_in(node: Json, request: DrainRequest, now: float) -> Json | None:
    """A person may drain a node that is cordoned already, and a machine that is to die is always drained."""
    cordoned = node["spec"].get("unschedulable")
    if not (cordoned and not own_request_of(node) if request.origin is Origin.CLI else request.forced):
        return None
    if not cordoned:  # successors could land on it, so its pods get only their last calls
        request = replace(request, hold_until=request.deadline)
    if (patch := _marking(request, now, False, node)) is None:
        return None
    meta = node["metadata"]
    merged = {field: meta.get(field, {}) | new for field, new in patch["metadata"].items()}
    kept = {field: {k: v for k, v in values.items() if v is not None} for field, values in merged.items()}
    return node | {"metadata": meta | kept}


def set_expired(api: Api, node: Json, expired: bool | None) -> Json:
    status, reason, message = _EXPIRY[expired]
    if condition(node, EXPIRED).get("status") == status:
        return node
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), timestamp())
    new = {"type": EXPIRED, "status": status, "reason": reason, "message": message, **times}
    return api.patch(f"{node_path(name_of(node))}/status", {"status": {"conditions": [new]}}, Patch.STRATEGIC)


def record(api: Api, node: Json, progress: Progress) -> Json:
    """Write progress, and with it the load balancers' label. Fails with 422 under a new request."""
    meta = node["metadata"]
    request = meta["annotations"][REQUEST_ANNOTATION]
    patch = [
        {"op": "test", "path": pointer("annotations", REQUEST_ANNOTATION), "value": request},
        {"op": "add", "path": pointer("annotations", PROGRESS_ANNOTATION), "value": progress.to_json()},
    ]
    if progress.unrouted_at and UNROUTED_LABEL not in meta["labels"]:
        patch.append({"op": "add", "path": pointer("labels", UNROUTED_LABEL), "value": OURS})
    return api.patch(node_path(meta["name"]), patch, Patch.JSON)


def undo(api: Api, node: Json, uncordon: bool = False) -> None:
    """Lift our marks and give the released pods back. `uncordon` also lifts a cordon that is not ours."""
    _, node = update(api, node, lambda node: _lifted(node, None, keep_cordon=False, dying=False))
    if uncordon and node["spec"].get("unschedulable"):
        api.patch(node_path(name_of(node)), {"spec": {"unschedulable": None}})
    _restore(api, node)


def conclude(api: Api, node: Json, outcome: Progress | None) -> bool:
    """End the request that `node` shows, unless another has replaced it, and leave the outcome to be read.

    A refused or cancelled (None) drain is undone. A finished voluntary one leaves only the cordon, as
    `kubectl drain` does. A machine that is to die also keeps its taint, and stays out of load balancers.
    """
    request = request_of(node)
    finished = outcome is not None and outcome.phase is not Phase.REFUSED
    dying = finished and request is not None and request.forced

    def change(node: Json) -> Json | None:
        return _lifted(node, outcome, finished, dying) if request_of(node) == request else None

    before, after = update(api, node, change)
    if request_of(before) != request:
        return False
    if not dying:
        _restore(api, after)
    return True


def end_deferral(api: Api, node: Json, keep_record: bool) -> bool:
    """Lift the guard's request, unless the drainer has asked again since `node` was read."""
    seen = request_of(node), deferral_of(node)

    def change(node: Json) -> Json | None:
        if (request_of(node), deferral_of(node)) != seen:
            return None
        patch = _lifted(node, None, keep_cordon=True, dying=False)
        if patch and not keep_record:
            patch["metadata"]["annotations"][DEFERRAL_ANNOTATION] = None
        return patch

    _restore(api, node)  # first too, since once the mark is gone nothing leads to a pod's note
    before, after = update(api, node, change)
    if after is not before:
        _restore(api, after)
    return after is not before


def _lifted(node: Json, outcome: Progress | None, keep_cordon: bool, dying: bool) -> Json | None:
    labels, notes = (node["metadata"].get(field, {}) for field in ("labels", "annotations"))
    our_labels = [DRAINING] if DRAINING in labels else []
    if labels.get(UNROUTED_LABEL) == OURS and not dying:
        our_labels.append(UNROUTED_LABEL)
    our_notes: Json = dict.fromkeys(
        notes.keys() & {REQUEST_ANNOTATION, PROGRESS_ANNOTATION, FOUND_CORDONED_ANNOTATION, NEWS_ANNOTATION}
    )
    if outcome:
        our_notes[PROGRESS_ANNOTATION] = outcome.to_json()
    spec: Json = {"taints": taints_but(node, TAINT)} if has_taint(node, TAINT) and not dying else {}
    theirs = FOUND_CORDONED_ANNOTATION in notes or _is_anothers_drain(node)
    if REQUEST_ANNOTATION in notes and not (theirs or keep_cordon):
        spec["unschedulable"] = None
    if not (our_labels or our_notes or spec):
        return None
    return {"metadata": {"labels": dict.fromkeys(our_labels), "annotations": our_notes}, "spec": spec}


def _is_anothers_drain(node: Json) -> bool:
    """A `kubectl drain` that finds our cordon takes it for its own. A single eviction is no drain."""
    request, deferral = request_of(node), deferral_of(node)
    relies = (
        deferral and deferral.drainer in (Drainer.UNKNOWN, Drainer.EKS) and deferral.asked_at > deferral.since
    )
    return bool(
        (request and request.guarded)
        or (deferral and relies and time.time() < deferral.asked_at + ASKING_SECONDS)
    )


def _restore(api: Api, node: Json) -> None:
    from spotkeeper.drain.api.pods import restore_pods  # parsing pods takes imports that a cordon skips

    restore_pods(api, name_of(node))
    if condition(node, EXPIRED).get("status") == "True":
        set_expired(api, node, False)


def _as_courtesy(*writes: Callable[[], None]) -> None:
    """These may neither fail a drain nor hold it up. Slow ones land while it goes on."""

    def attempt(write: Callable[[], None]) -> None:
        with suppress(ClusterError):
            write()

    threads = [Thread(target=attempt, args=(write,), daemon=True) for write in writes]
    until = time.monotonic() + COURTESY_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, until - time.monotonic()))


def _expire(api: Api, node: Json) -> None:
    after = set_expired(api, node, True)
    if DRAINING not in after["metadata"].get("labels", {}) and not after["spec"].get("unschedulable"):
        set_expired(api, after, False)  # the drain was undone before the write landed


def _announce(api: Api, node: Json, request: DrainRequest) -> None:
    _, reason, message = _EXPIRY[True]
    about = {"apiVersion": "v1", "kind": "Node", "name": name_of(node), "uid": node["metadata"]["uid"]}
    events.warn(api, about, reason, f"{message}: {request.cause}", node["metadata"]["resourceVersion"])


def _stored(node: Json, annotation: str, kind: type[V]) -> V | None:
    text = node["metadata"].get("annotations", {}).get(annotation)
    try:
        return kind.from_json(text) if text else None
    except ValidationError:  # one node's hand-edited annotation must not stop the others' drains
        return None
