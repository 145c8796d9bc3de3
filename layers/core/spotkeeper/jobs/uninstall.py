"""Finishing or undoing all that was begun, before the stack or its access to a cluster is removed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import TypeVar

from spotkeeper.aws import custom_resource
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.groups import other_nodes
from spotkeeper.capacity.model.plan import Plan, Stake
from spotkeeper.capacity.model.pool import Listing, Pool
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.capacity.policy import giving_up, shortage, steps
from spotkeeper.capacity.reader import Depth
from spotkeeper.capacity.reconciler import POOLS_AT_ONCE, reconcile_pool
from spotkeeper.drain.api import deferrals, marks, pods
from spotkeeper.drain.model.requests import Origin
from spotkeeper.errors import SpotkeeperError
from spotkeeper.headroom import api as headroom
from spotkeeper.jobs import leftovers
from spotkeeper.jobs.throttles import fit_throttles
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.nodes import inventory, out_of_service
from spotkeeper.nodes.answers import NodeAnswers
from spotkeeper.nodes.clusters import Clusters, explain
from spotkeeper.telemetry import log
from spotkeeper.values import Json, Value, count

ROUND_SECONDS = 10
CLOSED_SECONDS = 180  # each round renews it, so a removal that is given up leaves the pool working again
REPLY_SECONDS = 60
# A shortage is the group's own, so it does not hold up our removal.
STEPS = [step for step in steps.ALL if step is not shortage.await_capacity]

_BUSY = "another function is at work on it, or it cannot be read"
_OURS = (Origin.STACK, Origin.GUARD)

T = TypeVar("T")


class Scope(Value):
    """By default, everything."""

    cluster: str = ""
    pools: tuple[str, ...] = ()

    def covers(self, pool: Listing) -> bool:
        return pool.name in self.pools if self.pools else self.cluster in ("", pool.cluster)


class Request(Scope):
    headroom_only: bool = False  # this comes first, since the rest undoes every move


def uninstall(context: Context, clusters: Clusters, event: object) -> Json:
    """One round. Ask again until nothing is `left`. What is `kept` is not worth waiting for."""
    request = Request.load(event)
    if not request.headroom_only:
        return {"left": _round(context, clusters, request)}
    pools = [each for each in context.reader.listings() if request.covers(each) and each.managed]
    kept: list[str] = []
    left = _together(context, partial(_give_up_headroom, context, clusters, kept.append), pools)
    return {"left": left, "kept": sorted(kept)}


def answer_cloudformation(context: Context, clusters: Clusters, request: Json) -> None:
    """With no reply a stack hangs until its timeout, so one is sent whatever happens."""
    left = ["the wind-down stopped on an error, which is in reconcile's log"]
    try:
        if request["RequestType"] == "Delete":
            leftovers.unregister_webhooks(context, clusters)  # first, so that they start no new work
            left = _until_clean(context, clusters)
            leftovers.remove_hooks(context, finished=not left)
        else:
            left = []
            fit_throttles(context)
    finally:
        skip = f"`aws cloudformation delete-stack --retain-resources {request['LogicalResourceId']}`"
        reason = f"Delete the stack again to go on, or use {skip} to leave this unfinished: {'; '.join(left)}"
        custom_resource.reply(request, reason if left else "")


def _until_clean(context: Context, clusters: Clusters) -> list[str]:
    until = context.until - REPLY_SECONDS
    while (left := _round(context, clusters, Scope())) and context.clock.now() < until:
        log.info("winding_down", reason="; ".join(left))
        context.clock.sleep(1)
    return left


def _round(context: Context, clusters: Clusters, scope: Scope) -> list[str]:
    try:
        pools = list(filter(scope.covers, context.reader.listings()))
        whole = [name for name in context.whole_clusters() if scope.cluster in ("", name)]
        # Closed like any pool, so that no NodePool gets its placeholders back.
        unlisted = {*map(other_nodes, whole)} - {pool.name for pool in pools} if not scope.pools else ()
        pools += (context.reader.listing(name, PoolState()) for name in sorted(unlisted))
    except SpotkeeperError as error:
        return [str(error)]
    if left := _together(context, partial(_close_pool, context, clusters), pools):
        return left
    if scope.pools:
        return _together(context, partial(_drop_headroom, clusters), pools)
    names = sorted({scope.cluster, *whole, *(pool.cluster for pool in pools)} - {""})
    return _together(context, partial(_clear_cluster, context, clusters), names)


def _together(context: Context, work: Callable[[T], list[str]], subjects: Sequence[T]) -> list[str]:
    def guarded(subject: T) -> list[str]:
        try:
            return work(subject)
        except SpotkeeperError as error:
            return [str(error)]

    with context.executor(min(len(subjects), POOLS_AT_ONCE) or 1) as threads:
        return [line for lines in threads.map(guarded, subjects) for line in lines]


def _give_up_headroom(
    context: Context, clusters: Clusters, keep: Callable[[str], None], listing: Listing
) -> list[str]:
    if not giving_up.has_own_headroom(context.reader.pool(listing, Depth.NEVER).settings):
        return []
    name, until = listing.name, context.clock.now() + ROUND_SECONDS

    def begin(pool: Pool) -> Plan:
        return Plan(state=replace(pool.state, no_headroom_until=until + CLOSED_SECONDS, uninstalling_until=0))

    def stay(pool: Pool, _: Sequence[Plan]) -> bool:
        return pool.now < until and giving_up.spare(pool) > 0 and not giving_up.why_kept(pool)

    _drop_headroom(clusters, listing)
    nodes = NodeAnswers(clusters)
    pool = reconcile_pool(context, name, [begin, *STEPS], stay, nodes=nodes, wait=ROUND_SECONDS)
    if pool is None:
        return [f"{name}: {_BUSY}"]
    if not (spare := giving_up.spare(pool)):
        return []
    what = f"the headroom of {name}, {count(spare, 'unit' if pool.group.weighted else 'node')}"
    if why := giving_up.why_kept(pool):
        keep(f"{what}: {why}")
    return [] if why else [what]


def _close_pool(context: Context, clusters: Clusters, listing: Listing) -> list[str]:
    if not (listing.managed or listing.is_other_nodes) and steps.is_idle(context.reader.pool(listing)):
        return []
    name, until = listing.name, context.clock.now() + ROUND_SECONDS

    def close(pool: Pool) -> Plan:
        closed = until + CLOSED_SECONDS
        shrunk = closed if pool.gives_up_headroom else 0  # or it would grow again
        return Plan(state=replace(pool.state, uninstalling_until=closed, no_headroom_until=shrunk))

    def stay(pool: Pool, plans: Sequence[Plan]) -> bool:
        return pool.now < until and any(plan.stake >= Stake.BEGUN for plan in plans)

    nodes = NodeAnswers(clusters)
    pool = reconcile_pool(context, name, [close, *STEPS], stay, nodes=nodes, wait=ROUND_SECONDS)
    if pool is None:
        return [f"{name}: {_BUSY}"]
    if any(departure.wants_drain for departure in pool.departures.values()):
        context.wake_drain(pool.cluster)  # the schedule, which would, may be gone already
    return [f"{name}: {plan.why}" for plan in steps.preview(pool, STEPS) if plan.stake >= Stake.BEGUN]


def _drop_headroom(clusters: Clusters, pool: Listing) -> list[str]:
    if pool.cache.settings.headroom:
        headroom.remove(clusters.enter(pool.cluster), pool.name.__eq__)
    return []


def _clear_cluster(context: Context, clusters: Clusters, cluster: str) -> list[str]:
    try:
        api = clusters.enter(cluster)
        seen = inventory.all_nodes(api).values()
    except SpotkeeperError as error:
        # Its pools have no open records, and a cluster that is gone or never let us in must not block.
        log.warning("cluster_not_cleared", cluster=cluster, reason=explain(cluster, error))
        return []
    headroom.remove(api, lambda _: True)
    marked = {nodes.name_of(node): request for node in seen if (request := marks.request_of(node))}
    left = [f"the node {name} is being drained" for name, each in marked.items() if each.origin in _OURS]
    if left:
        context.wake_drain(cluster)  # which lifts a cordon that no departure holds
    for node in seen:
        with nodes.unless_deleted():  # a stopped instance may be started when nobody is left to do this
            out_of_service.revive(api, node)
            deferrals.erase_if_forgotten(api, node, inf)
    return [f"{cluster}: {each}" for each in (*left, *_give_back(api, set(marked)))]


def _give_back(api: Api, draining: set[str]) -> list[str]:
    """Pods that were released to keep a share. They count as left, so that the next round looks again."""
    strays = [pod for pod in pods.released_pods(api) if pod.node not in draining]
    return [f"the pod {pod} was released" for pod in pods.give_back_all(api, strays)]
