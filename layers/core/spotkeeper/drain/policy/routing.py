"""When a node leaves the load balancers whose targets are nodes, and when they have let go of it.

Under the Cluster traffic policy a node passes requests on to any pod, so it matters even when it is empty.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf

from spotkeeper.drain.model.decisions import ClusterCache, Decision, Verdict
from spotkeeper.drain.model.requests import DrainRequest, Origin, ReplacementStatus
from spotkeeper.drain.model.targets import HEALTHY
from spotkeeper.drain.policy.balancers import USUAL_LEAD, Route, routes_of
from spotkeeper.drain.policy.grace import LEAST_GRACE, stop_by
from spotkeeper.kube.model.scheduling import Node


@dataclass(frozen=True, slots=True)
class Routing:
    relied_on: bool = False  # a balancer has no other node to send requests to yet
    pressed: bool = False  # any later, and they would still send it requests at its deadline
    lingers: bool = False  # they may still send it some


def look(
    name: str, request: DrainRequest, unrouted_at: float | None, cache: ClusterCache, now: float
) -> Routing:
    """No wait takes more than half of the time that a voluntary drain, or an emptied node, has left."""
    if (services := cache.balanced()) is None:
        return Routing(relied_on=True, lingers=True)
    routes = [
        each for each in routes_of(services) if not (each.balancer.by_address or each.balancer.supposed)
    ]
    if not routes:
        return Routing()
    if (nodes := cache.nodes()) is None or (node := nodes.get(name)) is None:
        return Routing(relied_on=True, lingers=True)
    end = request.deadline or request.give_up_at or inf
    if unrouted_at is not None:
        quiet_at = max(each.quiet_at(node.instance_id, unrouted_at, cache, now) for each in routes)
        stays = request.origin is Origin.CLI and not request.forced  # its label is lifted at the end
        return Routing(lingers=not stays and now < min(quiet_at, (unrouted_at + end) / 2))
    since = request.since or now
    # A list, so that all of them are being read by the time that the node leaves.
    alone = [each for each in routes if _is_alone(node, each, nodes.values(), cache, now)]
    # One label moves all balancers, and the others' Local pods need it gone before their last calls.
    if now >= stop_by(request, LEAST_GRACE + USUAL_LEAD):
        alone = [each for each in alone if not each.is_slow]
    if not alone:
        latest = stop_by(request, max(each.leaving for each in routes))
        return Routing(pressed=now >= latest, lingers=True)
    newest = max((each.created for each in nodes.values() if each.open), default=None)
    joining = newest is not None and now < max(since, newest) + max(each.patience for each in alone)
    expected = joining or request.replacement is ReplacementStatus.COMING
    return Routing(relied_on=expected and (request.forced or now < (since + end) / 2), lingers=True)


def keeps_node_in(left: Sequence[Decision], routing: Routing, *, called: bool) -> bool:
    """`left` are its pods that are still to go. `called`: a last call was made on the node."""
    if routing.relied_on:
        return True
    needed = (d for d in left if d.pod.serving and not (d.draining.leaving or d.covered or d.unroutes))
    if routing.pressed or any(each.unroutes for each in left):
        # A system-critical pod that can only be evicted goes last, so it may be waiting for the others.
        return any(d.node_bound and not (d.pod.critical and d.verdict is Verdict.EVICT) for d in needed)
    # A pod that takes no requests may be stopped early, and that must not cut off those that do.
    return any(d.exposed or not called for d in needed)


def _is_alone(node: Node, route: Route, nodes: Iterable[Node], cache: ClusterCache, now: float) -> bool:
    others = (each for each in nodes if each.open and each.name != node.name)
    if (targets := route.targets(cache, now)) is None or not node.instance_id:
        return not any(now >= each.created + route.joining for each in others)
    healthy = (each for each in others if targets.states.get(each.instance_id) == HEALTHY)
    return targets.since is None or (targets.states.get(node.instance_id) == HEALTHY and not any(healthy))
