"""Reconcile's part in headroom: which of a cluster's pools have asked for it, and how it stands."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from spotkeeper.capacity.model.groups import other_nodes
from spotkeeper.capacity.model.pool import Listing, Pool
from spotkeeper.headroom import api as headroom
from spotkeeper.headroom.model import HeadroomPlan, HeadroomRequest
from spotkeeper.headroom.policy import sizing, targets
from spotkeeper.kube.client import ClusterError
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.nodes import unless_deleted
from spotkeeper.metrics import Metric
from spotkeeper.names import NODE_POOL_LABEL
from spotkeeper.nodes import spotpools
from spotkeeper.nodes.sync import Survey
from spotkeeper.settings import Settings, read_settings
from spotkeeper.telemetry import log, measure
from spotkeeper.values import Json


def keep_headroom(cluster: str, read: Sequence[Listing], seen: Survey, whole: bool) -> dict[str, str]:
    """Gives how it stands, by pool."""
    plans = _keep(cluster, read, seen, whole)
    _report_node_pools(seen, plans, whole)
    return {name: str(plan) for name, plan in plans.items()}


def let_go(pool: Pool, seen: Survey | None) -> bool:
    """Whether the placeholders of a pool that is no longer managed are gone, or hold no node of its."""
    if seen:
        headroom.remove(seen.api, pool.name.__eq__)
    return bool(seen) or not pool.group.members


def _keep(cluster: str, read: Sequence[Listing], seen: Survey, whole: bool) -> dict[str, HeadroomPlan]:
    """A pool whose settings cannot be trusted, or that is a dry run, keeps the placeholders that it has."""
    pools = [each for each in read if isinstance(each, Pool)]
    live = [pool for pool in pools if not (pool.problems or pool.settings.dry_run)]
    asking = [pool for pool in live if pool.managed and pool.settings.headroom and not pool.uninstalling]
    asking = [pool for pool in asking if pool.settings.size != 0 and not pool.gives_up_headroom]
    closing = any(each.uninstalling for each in read if each.name == other_nodes(cluster))
    node_pools = _node_pools(seen) if whole and not closing else {}
    frozen = {each.name for each in read} - {pool.name for pool in live}
    frozen |= {targets.pool_name(name) for name, each in node_pools.items() if each.dry_run}
    node_pools = {name: each for name, each in node_pools.items() if each.headroom and not each.dry_run}
    present, plans, nodes = grouped(headroom.deployments(seen.api), headroom.pool_of), {}, {}
    if asking or node_pools:
        markets = {id: market for pool in pools for id in pool.members if (market := pool.market_of(id))}
        nodes = headroom.read_nodes(seen.api, markets)
        layout = headroom.read_layout(seen.api, nodes, seen.zonal)
        wanted = [*map(partial(_target, pools, nodes), asking), *_karpenters(node_pools, nodes)]
        plans = {each.pool: sizing.plan(each, layout) for each in wanted}
    for pool, plan in (dict.fromkeys(present.keys() - frozen, HeadroomPlan()) | plans).items():
        try:
            if headroom.apply(seen.api, plan, present.get(pool, ()), nodes) or plan.short or plan.uninsured:
                log.info("headroom", cluster=cluster, pool=pool, reason=str(plan))
        except ClusterError as error:
            fix = "; run `spotkeeper connect` again" * (error.status in (403, 404))
            log.error("headroom_failed", cluster=cluster, pool=pool, reason=f"{error}{fix}")
            measure({Metric.POOL_ERRORS: 1})
        measure({Metric.HEADROOM_SHORT: plan.short})
    return plans


def _report_node_pools(seen: Survey, plans: Mapping[str, HeadroomPlan], whole: bool) -> None:
    taken: dict[str, str] = {}
    for spotpool in filter(spotpools.node_pool_of, seen.spotpools):
        node_pool, name = spotpools.node_pool_of(spotpool), spotpool["metadata"]["name"]
        report, plan = partial(spotpools.report, seen.api, spotpool), plans.get(targets.pool_name(node_pool))
        labels = (node["metadata"].get("labels", {}) for node in seen.nodes.values())
        with unless_deleted():
            if not whole:
                report(False, "NodesNotCovered", "run `spotkeeper connect` with --all-nodes")
            elif (first := taken.setdefault(node_pool, name)) != name:
                report(False, "Duplicate", f"the SpotPool {first} is in force")
            elif not any(each.get(NODE_POOL_LABEL) == node_pool for each in labels):
                report(False, "NoNodes", f"no node has the label {NODE_POOL_LABEL}={node_pool}")
            elif plan is None:
                report(True, "AtTarget", "it asks for no headroom, or is a dry run")
            else:
                report(not plan.short, "Waiting" if plan.short else "AtTarget", str(plan))


def _node_pools(seen: Survey) -> dict[str, Settings]:
    """Of two SpotPools for one, the older holds."""
    named: dict[str, Json] = {spotpools.node_pool_of(each): each for each in reversed(seen.spotpools)}
    return {name: read_settings(name, {}, each["spec"])[0] for name, each in named.items() if name}


def _karpenters(node_pools: Mapping[str, Settings], nodes: Mapping[str, Node]) -> Iterator[HeadroomRequest]:
    return (targets.of_node_pool(name, each.headroom, nodes.values()) for name, each in node_pools.items())


def _target(pools: Sequence[Pool], nodes: Mapping[str, Node], pool: Pool) -> HeadroomRequest:
    parts = [pool, *(each for each in pools if each.group.is_named(pool.settings.stand_in))]
    ids = {id for part in parts for id in (*part.members, *part.state.replacements, *part.departures)}
    members = [node for node in nodes.values() if node.instance_id in ids]
    target = targets.of_group(pool.name, pool.settings.headroom, members, [p.group.nodegroup for p in parts])
    return replace(target, sized=pool.settings.size is not None)
