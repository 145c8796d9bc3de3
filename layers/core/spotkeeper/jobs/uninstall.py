"""Finishing or undoing all that was begun, before the stack or its access to a cluster is removed."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from spotkeeper.aws import custom_resource
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.policy.leftovers import leftovers
from spotkeeper.capacity.reader import read_pools
from spotkeeper.capacity.reconciler import Tending, tend
from spotkeeper.drain.api import marks, pods
from spotkeeper.drain.model.requests import Origin
from spotkeeper.errors import SpotkeeperError
from spotkeeper.jobs.reconcile import all_steps
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.kube.model.pods import RELEASED, Pod
from spotkeeper.nodes import access, inventory, out_of_service
from spotkeeper.telemetry import log
from spotkeeper.values import Json, Value

ROUND_SECONDS = 10
CLOSED_SECONDS = 180  # each round renews it, so a removal that is given up leaves the pool working again
REPLY_SECONDS = 60


class Scope(Value):
    """By default, everything."""

    cluster: str = ""
    pools: tuple[str, ...] = ()

    def covers(self, pool: Pool) -> bool:
        return pool.name in self.pools if self.pools else self.cluster in ("", pool.cluster)


def uninstall(context: Context, event: object) -> Json:
    """One round. Ask again until nothing is `left`."""
    return {"left": _round(context, Scope.load(event))}


def answer_cloudformation(context: Context, request: Json) -> None:
    """With no reply a stack hangs until its timeout, so one is sent whatever happens."""
    left = ["the wind-down stopped on an error, which is in reconcile's log"]
    try:
        left = _until_clean(context) if request["RequestType"] == "Delete" else []
    finally:
        skip = f"`aws cloudformation delete-stack --retain-resources {request['LogicalResourceId']}`"
        reason = f"Delete the stack again to go on, or use {skip} to leave this unfinished: {'; '.join(left)}"
        custom_resource.reply(request, reason if left else "")


def _until_clean(context: Context) -> list[str]:
    while (left := _round(context, Scope())) and context.clock.now() < context.until - REPLY_SECONDS:
        log.info("winding_down", reason="; ".join(left))
        context.clock.sleep(1)
    return left


def _round(context: Context, scope: Scope) -> list[str]:
    try:
        pools = list(filter(scope.covers, read_pools(context.table, context.clock.now())))
    except SpotkeeperError as error:
        return [str(error)]
    tended = [pool for pool in pools if pool.managed or leftovers(pool)]
    left = _together([partial(_close_pool, context, pool.name) for pool in tended])
    if left or scope.pools:
        return left
    clusters = {scope.cluster, *(pool.cluster for pool in pools)} - {""}
    return _together([partial(_clear_cluster, context, cluster) for cluster in sorted(clusters)])


def _together(work: list[partial[list[str]]]) -> list[str]:
    def guarded(each: Callable[[], list[str]]) -> list[str]:
        try:
            return each()
        except SpotkeeperError as error:
            return [str(error)]

    with ThreadPoolExecutor(len(work) or 1) as threads:
        return [line for lines in threads.map(guarded, work) for line in lines]


def _close_pool(context: Context, name: str) -> list[str]:
    until = context.clock.now() + ROUND_SECONDS

    def close(tending: Tending) -> None:
        tending.save(replace(tending.ledger, closing_until=until + CLOSED_SECONDS))

    def stay(pool: Pool) -> bool:
        return bool(leftovers(pool)) and pool.now < until

    pool = tend(context, name, [close, *all_steps()], stay, wait=ROUND_SECONDS)
    if pool is None:
        return [f"{name}: another function is at work on it, or it cannot be read"]
    if any(departure.wants_drain for departure in pool.departures.values()):
        context.wake_drain(pool.cluster)  # the schedule, which would, may be gone already
    return leftovers(pool)


def _clear_cluster(context: Context, cluster: str) -> list[str]:
    try:
        api = access.enter(cluster)
        seen = inventory.all_nodes(api).values()
    except SpotkeeperError as error:
        # Its pools have no open records, and a cluster that is gone or never let us in must not block.
        log.warning("cluster_not_cleared", cluster=cluster, reason=access.explain(cluster, error))
        return []
    ordered = {nodes.name_of(node): order for node in seen if (order := marks.request_of(node))}
    left = [f"the node {name} is cordoned" for name, order in ordered.items() if order.origin is Origin.STACK]
    if left:
        context.wake_drain(cluster)  # which lifts a cordon that no departure holds
    for node in seen:
        with nodes.unless_deleted():
            out_of_service.revive(
                api, node
            )  # a stopped instance may be started again when nobody is left to do this
    return [f"{cluster}: {each}" for each in (*left, *_give_back(api, set(ordered)))]


def _give_back(api: Api, draining: set[str]) -> list[str]:
    """Pods that were released to keep a share. They count as left, so that the next round looks again."""
    released = map(Pod.parse, api.items(pods.PODS, labelSelector=RELEASED))
    strays = [pod for pod in released if pod.live and pod.node not in draining]
    return [f"the pod {pod} was released" for pod in strays if pods.give_back(api, pod)]
