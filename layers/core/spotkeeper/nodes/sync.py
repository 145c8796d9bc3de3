"""Node sync: what reconcile reads from, and keeps true in, one cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.notices import Notice, forced_notice
from spotkeeper.capacity.model.pool import Listing, Pool
from spotkeeper.capacity.model.state import PoolCache
from spotkeeper.capacity.policy.status import status_of
from spotkeeper.capacity.providers import instances
from spotkeeper.capacity.savings import read_blocked
from spotkeeper.drain.api import deferrals, marks
from spotkeeper.drain.api.pods import recover_strays
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.objects import condition, moment
from spotkeeper.nodes import inventory, labels, out_of_service, spotpools
from spotkeeper.nodes.policy import needs_drainer
from spotkeeper.telemetry import log
from spotkeeper.values import NOTICE_SECONDS, Json

WRITERS = 8
SKEW_SECONDS = 10


@dataclass(frozen=True)
class Survey:
    api: Api
    nodes: dict[str, Json]  # by instance
    spotpools: list[Json]
    zonal: set[str]  # names of nodes

    def cache_for(self, pool: Listing) -> PoolCache:
        specs = (
            each.get("spec", {}) for each in self.spotpools if pool.group.is_named(spotpools.group_of(each))
        )
        joined = (id for id in pool.group.members if id in self.nodes)
        pinned = tuple(sorted(id for id in joined if nodes.name_of(self.nodes[id]) in self.zonal))
        return replace(pool.cache, spec=next(specs, None), pinned=pinned)

    def suspects(self, pool: Listing) -> list[str]:
        """Those whose Nodes are not Ready, also among the members that have left since the last run."""
        known = (id for id in (*pool.group.members, *pool.cache.markets) if id in self.nodes)
        return [id for id in known if not nodes.is_ready(self.nodes[id])]

    def unheard_reclaims(
        self, pools: Sequence[Listing], reclaims: Mapping[str, float], now: float
    ) -> list[Notice]:
        """Spot notices that EC2 has on record and we do not, for Nodes that these pools do not hold."""
        held = (
            id for pool in pools for id in (*pool.departures, *(pool.group.members if pool.managed else ()))
        )
        return [
            forced_notice(id, Cause.SPOT, reclaims[id])
            for id in sorted((reclaims.keys() & self.nodes.keys()).difference(held))
            if now < reclaims[id] + NOTICE_SECONDS
        ]

    def deaths(self, pool: Pool) -> list[Notice]:
        """Instances that are down while their pods are still bound."""
        return [
            forced_notice(id, Cause.DIED, pool.now)
            for id, instance in pool.instances.items()
            if instance.down and id in self.nodes and id not in pool.departures and pool.acting
            if instance.ending or not nodes.has_taint(self.nodes[id], out_of_service.OUT_OF_SERVICE)
        ]


def survey(api: Api) -> Survey:
    zonal = inventory.nodes_with_zonal_volumes(api)
    return Survey(api, inventory.all_nodes(api), spotpools.read_spotpools(api), zonal)


def needs_drain_function(pools: Sequence[Listing], seen: Survey) -> bool:
    """Whether there is work that a drain function, if one is running at all, should be at."""
    departing = any(needs_drainer(d, pool.now) for pool in pools for d in pool.departures.values())
    return departing or any(map(marks.is_unfinished, seen.nodes.values()))


def keep_nodes(context: Context, pools: Sequence[Pool], seen: Survey, sure: bool) -> None:
    """The condition, on every managed node. Unless we are `sure` of notices, it is Unknown."""

    def keep(pool: Pool, id: str) -> None:
        node, instance = seen.nodes[id], pool.instances.get(id)
        with nodes.unless_deleted():
            departure = pool.departures.get(id)
            leaving = departure and (departure.wants_drain or departure.window)
            doomed = bool(leaving or marks.own_request_of(node))
            if doomed or not _marked_since(seen.api, node, sure):
                marks.set_expired(seen.api, node, doomed or (False if sure else None))
            if not departure and (instance.state == "running" if instance else nodes.is_ready(node)):
                out_of_service.revive(seen.api, node)

    with context.executor(WRITERS) as threads:
        list(threads.map(lambda each: keep(*each), _joined(pools, seen)))
    for node in seen.nodes.values():
        with nodes.unless_deleted():
            deferrals.erase_if_forgotten(seen.api, node, context.clock.now())
            labels.migrate(seen.api, node)
    for pod in recover_strays(seen.api, context.clock.now()):
        log.warning("pod_given_back", pod=pod)


def keep_labels(context: Context, pools: Sequence[Pool], seen: Survey) -> None:
    if not (ours := _joined(pools, seen)):
        return
    selected = bool(context.environment.admit_function) or labels.is_market_selected(
        seen.api, seen.nodes.values(), context.clock.now()
    )

    def keep(pool: Pool, id: str) -> None:
        if market := pool.market_of(id):
            with nodes.unless_deleted():
                labels.describe(seen.api, seen.nodes[id], market, selected)

    with context.executor(WRITERS) as threads:
        list(threads.map(lambda each: keep(*each), ours))


def _joined(pools: Sequence[Pool], seen: Survey) -> list[tuple[Pool, str]]:
    return [(pool, id) for pool in pools if pool.acting for id in pool.members if id in seen.nodes]


def identify_nodes(context: Context, pools: Sequence[Listing], seen: Survey) -> Survey:
    """Match the instances that seem to have no Node with the Nodes that name no instance."""
    ours = (id for pool in pools if pool.managed for id in (*pool.group.members, *pool.state.replacements))
    if not (missing := set(ours) - seen.nodes.keys()) or not (strangers := inventory.unidentified(seen.api)):
        return seen
    for id, instance in instances.read_instances(context.aws, missing).items():
        node = strangers.get(instance.address) if instance.alive else None
        # An older Node is that of a dead machine, which had the address before.
        if (
            node
            and (moment(node["metadata"]["creationTimestamp"]) or 0) >= instance.launched_at - SKEW_SECONDS
        ):
            labels.identify(seen.api, node, id)
    return replace(seen, nodes=inventory.all_nodes(seen.api))


def _marked_since(api: Api, node: Json, sure: bool) -> bool:
    """Before the condition is lowered: a notice may have come after the list was read."""
    if condition(node, marks.EXPIRED).get("status") == ("False" if sure else "Unknown"):
        return False
    return marks.own_request_of(api.get(nodes.node_path(nodes.name_of(node)))) is not None


def report_spotpools(
    context: Context, pools: Sequence[Listing], seen: Survey, notes: Mapping[str, str]
) -> None:
    """Those that name a group. `notes` are by pool."""
    managed, taken = {pool.name: pool for pool in pools if pool.managed}, dict[str, str]()
    for spotpool in filter(spotpools.group_of, seen.spotpools):
        group, name = spotpools.group_of(spotpool), spotpool["metadata"]["name"]
        group = next((each.name for each in managed.values() if each.group.is_named(group)), group)
        report = partial(spotpools.report, seen.api, spotpool)
        with nodes.unless_deleted():
            if group not in managed:
                message = f"this cluster has no group {group} that is tagged spotkeeper.io/managed=true"
                report(False, "GroupNotManaged", message)
            elif (first := taken.setdefault(group, name)) != name:
                report(False, "Duplicate", f"the SpotPool {first} is in force")
            elif isinstance(pool := managed[group], Pool):
                now, blocked = status_of(pool), read_blocked(context.aws, pool)
                figures = {"onDemandTarget": now.on_demand_target, "onDemand": now.on_demand}
                report(
                    now.ready,
                    now.reason,
                    "; ".join(filter(None, (now.explanation, notes.get(group)))),
                    blocked,
                    target=now.target,
                    actual=now.actual,
                    **figures,
                )
