"""What reconcile reads from, and keeps true in, one cluster."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.notices import Notice
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy import endings
from spotkeeper.capacity.policy.status import status_of
from spotkeeper.drain.api import marks
from spotkeeper.drain.api.pods import recover_strays
from spotkeeper.drain.model.requests import Origin, Phase
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.nodes import inventory, out_of_service, spotpools
from spotkeeper.telemetry import log
from spotkeeper.values import Json

WRITERS = 8


@dataclass(frozen=True)
class Survey:
    api: Api
    nodes: dict[str, Json]  # by instance
    spotpools: list[Json]
    zonal: set[str]  # names of nodes

    def declared(self, pool: str) -> Json | None:
        return next(
            (each.get("spec", {}) for each in self.spotpools if spotpools.group_of(each) == pool), None
        )

    def is_ready(self, instance_id: str) -> bool:
        return instance_id in self.nodes and nodes.is_ready(self.nodes[instance_id])


def survey(api: Api) -> Survey:
    return Survey(
        api, inventory.all_nodes(api), spotpools.read_spotpools(api), inventory.nodes_with_zonal_volumes(api)
    )


def silent_deaths(pool: Pool, seen: Survey) -> list[Notice]:
    """Instances that are down while their pods are still bound."""
    return [
        Notice(instance_id=id, cause=Cause.DIED, at=pool.now, deadline=pool.now)
        for id, instance in pool.instances.items()
        if instance.down and id in seen.nodes and id not in pool.departures and pool.acting
        if instance.ending or out_of_service.OUT_OF_SERVICE not in seen.nodes[id]["spec"].get("taints", ())
    ]


def needs_drain_function(pools: Sequence[Pool], seen: Survey) -> bool:
    """Whether there is work that a drain function, if one is running at all, should be at."""
    for node in seen.nodes.values():
        if order := marks.request_of(node):
            progress = marks.progress_of(node)
            if order.origin is Origin.STACK or progress is None or progress.phase is Phase.DRAINING:
                return True
    return any(endings.needs_drainer(d, pool.now) for pool in pools for d in pool.departures.values())


def keep_nodes(pools: Sequence[Pool], seen: Survey, sure: bool) -> None:
    """Labels and the condition, on every managed node. Unless we are `sure` of notices, it is Unknown."""

    def keep(pool: Pool, id: str) -> None:
        node, instance = seen.nodes[id], pool.instances.get(id)
        with nodes.unless_deleted():
            if market := pool.market_of(id):
                inventory.label(seen.api, node, market)
            departure = pool.departures.get(id)
            doomed = bool(
                marks.request_of(node) or (departure and (departure.wants_drain or departure.window))
            )
            if doomed or not _marked_since(seen.api, node, sure):
                marks.set_expired(seen.api, node, doomed or (False if sure else None))
            if not departure and (instance.state == "running" if instance else nodes.is_ready(node)):
                out_of_service.revive(seen.api, node)

    ours = [(pool, id) for pool in pools if pool.acting for id in pool.members if id in seen.nodes]
    with ThreadPoolExecutor(WRITERS) as threads:
        list(threads.map(lambda each: keep(*each), ours))
    for pod in recover_strays(seen.api):
        log.warning("pod_given_back", pod=pod)


def _marked_since(api: Api, node: Json, sure: bool) -> bool:
    """Before the condition is lowered: a notice may have come after the list was read."""
    status = next((c["status"] for c in node["status"]["conditions"] if c["type"] == marks.EXPIRED), None)
    if status == ("False" if sure else "Unknown"):
        return False
    return marks.request_of(api.get(nodes.node_path(nodes.name_of(node)))) is not None


def report_spotpools(pools: Sequence[Pool], seen: Survey) -> None:
    managed, taken = {pool.name: pool for pool in pools if pool.managed}, dict[str, str]()
    for spotpool in seen.spotpools:
        group, name = spotpools.group_of(spotpool), spotpool["metadata"]["name"]
        with nodes.unless_deleted():
            if group not in managed:
                message = f"this cluster has no group {group} that is tagged spotkeeper.io/managed=true"
                spotpools.report(seen.api, spotpool, False, "GroupNotManaged", message)
            elif (first := taken.setdefault(group, name)) != name:
                spotpools.report(seen.api, spotpool, False, "Duplicate", f"the SpotPool {first} is in force")
            else:
                now = status_of(managed[group])
                spotpools.report(
                    seen.api,
                    spotpool,
                    now.ready,
                    now.reason,
                    "; ".join((now.message, *now.notes)),
                    target=now.target,
                    actual=now.actual,
                    onDemandTarget=now.on_demand_target,
                    onDemand=now.on_demand,
                )
