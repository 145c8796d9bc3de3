"""What a drain of a node would meet. Nothing here writes."""

import time
from math import inf

from spotkeeper.drain.api import marks, pods
from spotkeeper.drain.api.cache import InformerCache
from spotkeeper.drain.model.requests import (
    DrainRequest,
    Origin,
    PodReport,
)
from spotkeeper.drain.policy import blockers as rules
from spotkeeper.drain.policy import previews, verdicts
from spotkeeper.drain.policy.accounts import is_counted
from spotkeeper.drain.policy.room import Fit, Room
from spotkeeper.kube import nodes
from spotkeeper.kube.client import CACHED, Api, ClusterError
from spotkeeper.kube.informers import Informers
from spotkeeper.kube.model.pods import Pod
from spotkeeper.values import Json

MOST_PASSES = 200  # each reads a few more nodes for room


def existing_node(api: Api, name: str) -> Json:
    node = nodes.node_named(api, name)
    if node is None:
        raise ClusterError(f"the cluster at {api.server} has no node named {name!r}", 404)
    return node


def blockers(
    api: Api, node_name: str, by_choice: bool = True, seconds: float = inf, read: Informers | None = None
) -> list[str]:
    """What forbids a voluntary drain that may take `seconds`. Calls may share a `read`."""
    now = time.time()
    request = DrainRequest(cause="", origin=Origin.STACK, give_up_at=now + seconds, by_choice=by_choice)
    return rules.forbidding(examine(api, existing_node(api, node_name), request, now, read), by_choice)


def warnings(api: Api, node_name: str) -> list[str]:
    """What a drain of the node that someone asked for would cost."""
    request = DrainRequest(cause="", origin=Origin.STACK)
    return rules.costs(examine(api, existing_node(api, node_name), request, time.time()))


def lacks_room(api: Api, node_name: str) -> bool:
    """Whether a workload's pod on the node would find room on no other."""
    moving = [pod for pod in pods.pods_on(api, node_name) if is_counted(pod)]
    return Fit.NO in _fits(api, node_name, moving, InformerCache(Informers(api))).values()


def preview(api: Api, node_name: str) -> list[PodReport]:
    """What a notice would bring each of the node's pods."""
    on_node, cache = pods.pods_on(api, node_name), InformerCache(Informers(api))
    moving = [pod for pod in on_node if pod.live and not verdicts.reason_to_leave(pod)]
    fits = _fits(api, node_name, moving, cache)
    cache.begin_pass(moving)
    around = {pod.uid: rules.surroundings(pod, cache) for pod in moving}
    return [previews.preview(pod, around.get(pod.uid), fits.get(pod.uid, Fit.UNKNOWN)) for pod in on_node]


def _fits(api: Api, node_name: str, moving: list[Pod], cache: InformerCache) -> dict[str, Fit]:
    """By uid, of the pods that would have a successor."""
    marked = {node_name, *map(nodes.name_of, marks.marked_nodes(api))}
    moving = [pod for pod in moving if pod.live and pod.owner and not pod.release]
    for _ in range(MOST_PASSES):
        cache.begin_pass(())
        room = Room(cache, marked)
        wanted = ((pod, verdicts.constraints_of(pod, cache.claims(pod) or ())) for pod in moving)
        fits = {pod.uid: room.take(pod, constraints, together=True) for pod, constraints in wanted}
        if Fit.UNKNOWN not in fits.values():
            break
    return fits


def is_empty(api: Api, node: Json) -> bool:
    """Whether the node holds only pods that a drain leaves, or has given up waiting for."""
    gone, now = nodes.is_kubelet_gone(node), time.time()
    on_node = pods.pods_on(api, nodes.name_of(node))
    return all(verdicts.reason_to_leave(pod) or verdicts.reason_to_abandon(pod, gone, now) for pod in on_node)


def examine(
    api: Api, node: Json, request: DrainRequest, now: float, read: Informers | None = None
) -> list[rules.Blocker]:
    on_node, cache = pods.pods_on(api, nodes.name_of(node), **CACHED), InformerCache(read or Informers(api))
    cache.begin_pass(on_node)
    return rules.find(node["metadata"].get("annotations", {}), on_node, cache, request, now) or []
