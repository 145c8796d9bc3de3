"""Draining nodes, with nothing but a Kubernetes API server.

One controller at a time, elected through a Lease, drains every marked node of a cluster. So a ReplicaSet's
count needs no lock between processes, and hand-overs are ordered across all nodes.
"""

import threading
from collections.abc import Collection
from dataclasses import replace
from math import inf

from spotkeeper.clock import Clock
from spotkeeper.drain.api import marks, pods
from spotkeeper.drain.controller.books import Books
from spotkeeper.drain.controller.loop import DrainController
from spotkeeper.drain.examination import examine, existing_node
from spotkeeper.drain.model.requests import (
    DrainEvent,
    DrainRequest,
    EventKind,
    Phase,
    Progress,
    Reporter,
)
from spotkeeper.drain.model.targets import ReadTargets
from spotkeeper.drain.policy import blockers as rules
from spotkeeper.drain.policy.progress import summary
from spotkeeper.kube.client import Api
from spotkeeper.kube.election import SECONDS as LEASE_SECONDS
from spotkeeper.values import Json

RETRY_SECONDS = 3
RECOVERY_SECONDS = 3  # how long a command stays, after its drain, to see the workloads whole again


def run_drains(
    api: Api,
    *,
    stop: threading.Event,
    report: Reporter,
    own: Collection[str] = (),
    clock: Clock = Clock(),
    books: Books | None = None,
    stand_ins: dict[str, Json] | None = None,
    read_targets: ReadTargets | None = None,
) -> None:
    """Drain every marked node until `stop` is set.

    While another process holds the lease, make the overdue last calls of the `own` nodes (empty for all).
    """
    with DrainController(api, report, own, clock, books, stand_ins, read_targets) as controller:
        while not stop.is_set():
            controller.turn()


def drain_node(
    api: Api,
    name: str,
    request: DrainRequest,
    report: Reporter,
    stop: threading.Event | None = None,
    clock: Clock = Clock(),
) -> Progress:
    """Mark one node, and return once it is drained, refused or overdue. `stop` undoes a voluntary drain."""
    stand_ins, stop = {}, stop or threading.Event()
    try:
        found = clock.retry(lambda: _mark(api, name, request, report, stop, clock.now()), RETRY_SECONDS)
    except marks.UnwritableNode as error:
        found, stand_ins[name] = [], error.stand_in
        report(DrainEvent(node=name, kind=EventKind.ERROR, detail=str(error)))
    if found:
        report(DrainEvent(node=name, kind=EventKind.REFUSED, detail=summary(found)))
        return Progress(phase=Phase.REFUSED, reason=summary(found))
    told: set[EventKind] = set()

    def relay(event: DrainEvent) -> None:
        if event.node == name:
            told.add(event.kind)
        report(event)

    # By then a controller has ended the drain, unless the cluster or the lease's holder is out of order.
    limit = max(request.deadline or request.give_up_at or inf, clock.now()) + LEASE_SECONDS + 2
    outcome = None
    try:
        report(DrainEvent(node=name, kind=EventKind.CORDONED, detail=request.cause))
        with DrainController(api, relay, {name}, clock, stand_ins=stand_ins) as controller:
            while outcome is None and clock.now() < limit and not stop.is_set():
                controller.turn()
                outcome = _outcome(controller, name, clock.now())
            outcome = outcome and _with_accounts(controller, name, outcome, clock)
    finally:  # also when `report` fails, as it does on a closed pipe
        why = "timed out" if clock.now() >= limit else "interrupted"
        if stand_ins:  # nobody else knows of this drain, so nobody would finish it
            outcome = outcome or Progress(phase=Phase.REFUSED, reason=why)
        outcome = outcome or clock.retry(lambda: _abandon(api, name, request, why), RETRY_SECONDS)
        # The request is lifted before the pods are given back, and whoever lifted it may fail or be slow.
        if outcome.phase is Phase.REFUSED:
            clock.retry(lambda: pods.restore_pods(api, name), RETRY_SECONDS)
    if outcome.phase is not Phase.DRAINING and EventKind(outcome.phase) not in told:
        report(DrainEvent(node=name, kind=EventKind(outcome.phase), detail=outcome.reason))
    return outcome


def _mark(
    api: Api, name: str, request: DrainRequest, report: Reporter, stop: threading.Event, now: float
) -> list[str]:
    """Mark the node, unless something forbids the drain."""
    node = existing_node(api, name)
    found = [] if request.forced or marks.own_request_of(node) else examine(api, node, request, now)
    if forbidding := rules.forbidding(found, request.by_choice):
        return forbidding
    for cost in rules.costs(found):
        report(DrainEvent(node=name, kind=EventKind.WARNING, detail=cost))
    if stop.is_set():  # perhaps by someone who has just read which cluster this is
        return ["interrupted"]
    marks.mark(api, node, request, now)
    return []


def _outcome(controller: DrainController, name: str, now: float) -> Progress | None:
    if (unrecorded := controller.unrecorded(name)) or name in controller.stand_ins:
        return unrecorded
    informer = controller.node(name)
    if not informer.loaded:
        return None
    if not informer.items:
        return Progress(phase=Phase.DRAINED, reason="the node was deleted", drained_at=now)
    request, progress = marks.own_request_of(informer.items[0].raw), informer.items[0].progress
    if progress and progress.phase is not Phase.DRAINING:
        return progress
    return None if request else Progress(phase=Phase.REFUSED, reason="someone undid the drain")


def _with_accounts(controller: DrainController, name: str, outcome: Progress, clock: Clock) -> Progress:
    until = clock.now() + RECOVERY_SECONDS
    while (book := controller.books.get(name)) and book.open and clock.now() < until:
        controller.turn()
    return replace(outcome, accounts=tuple(book.read())) if book else outcome


def _abandon(api: Api, name: str, request: DrainRequest, why: str) -> Progress:
    node = existing_node(api, name)
    standing, refusal = marks.request_of(node), Progress(phase=Phase.REFUSED, reason=why)
    ours = standing and not standing.forced and standing.origin is request.origin
    if ours and marks.conclude(api, node, refusal):
        return refusal
    progress = marks.progress_of(node) or Progress()
    return replace(progress, reason=progress.reason or why)
