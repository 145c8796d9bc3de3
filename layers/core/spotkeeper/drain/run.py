"""Draining nodes, with nothing but a Kubernetes API server.

One engine at a time, elected through a Lease, drains every marked node of a cluster. So a ReplicaSet's
count needs no lock between processes, and hand-overs are ordered across all nodes.
"""

import threading
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from math import inf

from tenacity import retry, retry_if_exception, stop_before_delay, wait_exponential

from spotkeeper.drain.api import marks, pods
from spotkeeper.drain.api.cache import InformerCache
from spotkeeper.drain.controller.loop import DrainController
from spotkeeper.drain.model.requests import DrainEvent, DrainRequest, EventKind, Phase, Progress
from spotkeeper.drain.policy import verdicts
from spotkeeper.drain.policy.progress import summary
from spotkeeper.kube import nodes
from spotkeeper.kube.client import CACHED, Api, ClusterError
from spotkeeper.kube.informers import Informers
from spotkeeper.kube.lease import SECONDS as LEASE_SECONDS
from spotkeeper.values import Json

Report = Callable[[DrainEvent], None]

_patiently = retry(
    retry=retry_if_exception(lambda error: isinstance(error, ClusterError) and error.transient),
    wait=wait_exponential(0.1),
    stop=stop_before_delay(3),
    reraise=True,
)


def run_drains(api: Api, *, stop: threading.Event, report: Report, own: Collection[str] = ()) -> None:
    """Drain every marked node until `stop` is set.

    While another process holds the lease, make the overdue last calls of the `own` nodes (empty for all).
    """
    with DrainController(api, report, own) as engine:
        while not stop.is_set():
            engine.turn()


def drain_node(
    api: Api, name: str, order: DrainRequest, report: Report, stop: threading.Event | None = None
) -> Progress:
    """Mark one node, and return once it is drained, refused or overdue. `stop` undoes a voluntary drain."""
    if found := _order(api, name, order):
        report(DrainEvent(node=name, kind=EventKind.REFUSED, detail=summary(found)))
        return Progress(phase=Phase.REFUSED, reason=summary(found))
    told: set[EventKind] = set()

    def relay(step: DrainEvent) -> None:
        if step.node == name:
            told.add(step.kind)
        report(step)

    # By then an engine has ended the drain, unless the cluster or the lease's holder is out of order.
    limit = max(order.deadline or order.give_up_at or inf, time.time()) + LEASE_SECONDS + 2
    outcome = None
    try:
        report(DrainEvent(node=name, kind=EventKind.CORDONED, detail=order.cause))
        with DrainController(api, relay, own={name}) as engine:
            while outcome is None and time.time() < limit and not (stop and stop.is_set()):
                engine.turn()
                outcome = _outcome(engine, name)
    finally:  # also when `report` fails, as it does on a closed pipe
        outcome = outcome or _abandon(
            api, name, order, "timed out" if time.time() >= limit else "interrupted"
        )
        # The order is lifted before the pods are given back, and whoever lifted it may fail or be slow.
        if outcome.phase is Phase.REFUSED:
            _patiently(pods.restore_pods)(api, name)
    if outcome.phase is not Phase.DRAINING and EventKind(outcome.phase) not in told:
        report(DrainEvent(node=name, kind=EventKind(outcome.phase), detail=outcome.reason))
    return outcome


def existing_node(api: Api, name: str) -> Json:
    node = nodes.node_named(api, name)
    if node is None:
        raise ClusterError(f"the cluster at {api.server} has no node named {name!r}", 404)
    return node


def blockers(api: Api, node_name: str) -> list[str]:
    """What forbids a voluntary drain of the node. Writes nothing."""
    return _blockers(api, existing_node(api, node_name))


def is_empty(api: Api, node_name: str) -> bool:
    """Whether the node holds only pods that a drain leaves."""
    return all(map(verdicts.reason_to_leave, pods.pods_on(api, node_name)))


@_patiently
def _order(api: Api, name: str, order: DrainRequest) -> list[str]:
    """Mark the node, unless something forbids the drain."""
    node = existing_node(api, name)
    found = [] if order.forced or marks.request_of(node) else _blockers(api, node)
    if not found:
        marks.mark(api, node, order)
    return found


def _blockers(api: Api, node: Json) -> list[str]:
    found = (
        verdicts.blockers(pods.pods_on(api, nodes.name_of(node), **CACHED), InformerCache(Informers(api)))
        or []
    )
    return [*verdicts.node_blockers(node["metadata"].get("annotations", {})), *found]


def _outcome(engine: DrainController, name: str) -> Progress | None:
    feed = engine.node(name)
    if not feed.loaded:
        return None
    if not feed.items:
        return Progress(phase=Phase.DRAINED, reason="the node was deleted", drained_at=time.time())
    order, progress = feed.items[0].order, feed.items[0].progress
    if progress and progress.phase is not Phase.DRAINING:
        return progress
    return None if order else Progress(phase=Phase.REFUSED, reason="someone undid the drain")


@_patiently
def _abandon(api: Api, name: str, order: DrainRequest, why: str) -> Progress:
    node = existing_node(api, name)
    standing, refusal = marks.request_of(node), Progress(phase=Phase.REFUSED, reason=why)
    ours = standing and not standing.forced and standing.origin is order.origin
    if ours and marks.conclude(api, node, refusal):
        return refusal
    progress = marks.progress_of(node) or Progress()
    return replace(progress, reason=progress.reason or why)
