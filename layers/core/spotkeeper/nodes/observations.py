"""The notices of an observed pool, on which nothing acts, each with what would have been done."""

from contextlib import suppress
from dataclasses import replace

from spotkeeper.aws.table import Conflict, Table
from spotkeeper.capacity import bodies
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import RECLAIMS, Cause
from spotkeeper.capacity.model.notices import Notice
from spotkeeper.capacity.notices import Home
from spotkeeper.drain.model.requests import PodReport
from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube import nodes
from spotkeeper.nodes.clusters import Clusters, explain
from spotkeeper.nodes.inventory import nodes_of
from spotkeeper.values import Value

KEPT_DAYS = 30
OBSERVED = "observed"


class Observation(Value):
    instance_id: str
    pool: str
    cause: Cause
    noticed_at: float
    node: str = ""
    replaced: bool = False  # the pool's settings ask for a replacement
    problem: str = ""  # why its pods are unknown
    pods: tuple[PodReport, ...] = ()


def observe(context: Context, clusters: Clusters, notice: Notice, home: Home) -> None:
    """Writes to nothing but the table. An event may come twice, and the first look has seen more pods."""
    if notice.cause not in RECLAIMS:
        return
    found = Observation(
        instance_id=notice.instance_id,
        pool=home.pool,
        cause=notice.cause,
        noticed_at=notice.at,
        replaced=home.settings.compensate,
    )
    found = _with_pods(clusters, home.cluster, found)
    # The list that `status` reads stays small without the pods.
    for pk, value in ((f"{OBSERVED}#{found.instance_id}", found), (OBSERVED, replace(found, pods=()))):
        item = bodies.item(pk, f"{found.noticed_at:.0f}/{found.instance_id}", value)
        with suppress(Conflict):
            expires = round(found.noticed_at + KEPT_DAYS * 86400)
            context.store.table.put(item | {"expires": expires}, "attribute_not_exists(pk)")


def _with_pods(clusters: Clusters, cluster: str, found: Observation) -> Observation:
    from spotkeeper.drain.examination import preview  # a live pool's cordon does not wait for this import

    try:
        api = clusters.enter(cluster)
        if node := nodes_of(api, [found.instance_id]).get(found.instance_id):
            return replace(found, node=nodes.name_of(node), pods=tuple(preview(api, nodes.name_of(node))))
    except SpotkeeperError as error:
        return replace(found, problem=explain(cluster, error))
    return replace(found, problem=f"it has no Node in {cluster}")


def read_all(table: Table) -> list[Observation]:
    """Oldest first, without their pods."""
    return [bodies.read(table, item, Observation) for item in table.query(OBSERVED)]


def read_of(table: Table, instance_id: str) -> list[Observation]:
    return [bodies.read(table, item, Observation) for item in table.query(f"{OBSERVED}#{instance_id}")]
