"""Nodes as raw objects: finding them, and changing their taints safely."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.model.objects import condition, moment
from spotkeeper.kube.model.objects import instance_id_of as instance_id_of
from spotkeeper.values import Json

NODES = "/api/v1/nodes"
CONFLICT_TRIES = 10
BROKEN_SECONDS = 50  # as long as Kubernetes gives a silent kubelet


def node_path(name: str) -> str:
    return f"{NODES}/{name}"


def name_of(node: Json) -> str:
    return str(node["metadata"]["name"])


def is_ready(node: Json) -> bool:
    return condition(node, "Ready").get("status") == "True"


def is_kubelet_gone(node: Json) -> bool:
    """A kubelet that reports its node as not Ready is still there to stop pods."""
    return condition(node, "Ready").get("status") == "Unknown"


def is_broken(node: Json, now: float) -> bool:
    """Not Ready by its kubelet's own word, and for longer than a restart of its runtime takes."""
    ready = condition(node, "Ready")
    since = moment(ready.get("lastTransitionTime")) or now
    return ready.get("status") == "False" and now > since + BROKEN_SECONDS


def node_named(api: Api, name: str) -> Json | None:
    return api.find(node_path(name)) if re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name) else None


def update(api: Api, node: Json, change: Callable[[Json], Json | None]) -> tuple[Json, Json]:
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


def has_taint(node: Json, taint: Json) -> bool:
    return len(taints_but(node, taint)) < len(node["spec"].get("taints", ()))


def taints_but(node: Json, taint: Json) -> list[Json]:
    return [each for each in node["spec"].get("taints", ()) if not taint.items() <= each.items()]


@contextmanager
def unless_deleted() -> Iterator[None]:
    """For work on an object that may have been deleted since it was read."""
    try:
        yield
    except ClusterError as error:
        if error.status != 404:
            raise
