"""The drain loop: wait for a change, read all marked nodes, decide, and start the calls."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Self

from spotkeeper.drain.api.cache import InformerCache
from spotkeeper.drain.controller.evictor import Evictor
from spotkeeper.drain.controller.memory import MarkedNode, NodeMemory
from spotkeeper.drain.controller.recorder import Recorder
from spotkeeper.drain.model.decisions import Decision, DrainingPod
from spotkeeper.drain.model.requests import DrainEvent, EventKind, Origin, Phase, Progress
from spotkeeper.drain.policy import evictions, hand_over, last_calls, verdicts
from spotkeeper.drain.policy.progress import summary
from spotkeeper.kube import nodes
from spotkeeper.kube.client import Api
from spotkeeper.kube.election import Election
from spotkeeper.kube.informers import Follow, Informer, Informers
from spotkeeper.names import DRAINING

TICK_SECONDS = 0.2  # time alone makes last calls due and pods available
SHORTEST_REST = 0.01
LONGEST_REST = 0.5
OVERDUE_SECONDS = 1  # the holder's head start on a last call
SAME_ERROR_SECONDS = 10


class DrainController:
    def __init__(self, api: Api, report: Callable[[DrainEvent], None], own: Collection[str] = ()) -> None:
        self._report = report
        self._own = own
        self._changed = threading.Event()
        self._changed.set()
        self._rested_at = 0.0
        self._ledgers: dict[str, NodeMemory] = {}
        self._unmarked: list[NodeMemory] = []
        self._errors_told: dict[int, float] = {}
        wake = self._changed.set
        self._feeds = Informers(api, wake)
        self._view = InformerCache(self._feeds)
        self._election = Election(api, wake)
        self._mover = Evictor(api, self._view, self._election.leading, wake)
        self._recorder = Recorder(api, self._view, lambda node: self._marked().update(node), wake)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._election.stand_down()
        try:
            self._mover.close()
            self._recorder.close()
        finally:
            self._feeds.close()
            self._election.close()

    def node(self, name: str) -> Informer[MarkedNode]:
        """One node, marked or not."""
        return self._feeds.get(
            nodes.NODES, MarkedNode.parse, Follow.ALWAYS, fieldSelector=f"metadata.name={name}"
        )

    def turn(self) -> None:
        self._changed.wait(TICK_SECONDS)
        time.sleep(max(0, self._rested_at - time.monotonic()))
        self._changed.clear()
        started = time.thread_time()
        self._mover.collect()
        self._recorder.collect()
        self._pass(time.time())
        self._tell_errors()
        self._feeds.drop_unused()
        # Resting longer than it worked leaves the interpreter to the threads that watch and write.
        rest = min(max(SHORTEST_REST, 3 * (time.thread_time() - started)), LONGEST_REST)
        self._rested_at = time.monotonic() + rest

    def _marked(self) -> Informer[MarkedNode]:
        return self._feeds.get(nodes.NODES, MarkedNode.parse, Follow.ALWAYS, labelSelector=DRAINING)

    def _pass(self, now: float) -> None:
        leading = self._election.leading()
        self._follow_marks(leading)
        tenants: dict[str, list[DrainingPod]] = {}
        for name, ledger in self._ledgers.items():
            if (leading or self._is_own(name)) and (feed := self._view.pods_on(name)).loaded:
                tenants[name] = ledger.tenants(feed.items, now)
        if leading:
            self._lead(tenants, now)
        else:
            self._guard([t for each in tenants.values() for t in each if not t.order.lapsed(now)], now)

    def _follow_marks(self, leading: bool) -> None:
        marked = {node.name: (node, node.order) for node in self._marked().items if node.order}
        for name, ledger in list(self._ledgers.items()):
            if name not in marked or marked[name][1].since != ledger.order.since:
                self._unmarked.append(self._ledgers.pop(name))
        for name, (node, order) in marked.items():
            ledger = self._ledgers.get(name) or self._ledgers.setdefault(
                name, NodeMemory(node, order, self._report)
            )
            if not leading and self._election.lost and self._is_own(name):
                ledger.relay(node.progress)
            if order != ledger.order:
                ledger.ending = None
            ledger.node, ledger.order = node, order
        for ledger in [ledger for ledger in self._unmarked if ledger.quiet]:
            self._unmarked.remove(ledger)
            if ledger.released_any and ledger.emptied_at is None and ledger.node.name not in marked:
                self._recorder.restore(ledger)

    def _lead(self, tenants: dict[str, list[DrainingPod]], now: float) -> None:
        everyone = [tenant for each in tenants.values() for tenant in each]
        self._view.begin_pass(tenant.pod for tenant in everyone)
        # Without the lease, another engine may be at work: we keep to our own nodes.
        ours = [name for name in tenants if self._is_own(name) or not self._election.barred]
        objections = {name: self._objections(self._ledgers[name], tenants[name], now) for name in ours}
        held = {name for name in tenants if objections.get(name) != [] or self._ledgers[name].ending}
        decisions = evictions.plan(everyone, self._ledgers.keys(), self._view, now, held)
        self._mover.carry_out(
            ((self._ledgers[d.tenant.pod.node], d) for d in decisions if d.tenant.pod.node not in held), now
        )
        by_node: dict[str, list[Decision]] = defaultdict(list)
        for decision in decisions:
            by_node[decision.tenant.pod.node].append(decision)
        for name in ours:
            ledger = self._ledgers[name]
            if found := objections[name]:
                ledger.ending = Progress(phase=Phase.REFUSED, reason=summary(found))
            if ledger.ending:
                self._recorder.conclude(ledger, ledger.ending, now)
            elif self._view.pods_on(name).current:
                self._recorder.record(ledger, by_node[name], now, len(ours))

    def _objections(self, ledger: NodeMemory, tenants: list[DrainingPod], now: float) -> list[str] | None:
        """Why the drain must be undone; None while that is not known."""
        order, node = ledger.order, ledger.node.raw
        if order.forced and order.origin is not Origin.CLI:
            return []
        if not node["spec"].get("unschedulable"):
            return ["someone uncordoned the node"]
        if order.forced:
            return ["the machine has outlived its deadline"] if order.lapsed(now) else []
        staying = [tenant.pod for tenant in tenants if not tenant.leaving]
        return (
            verdicts.node_blockers(node["metadata"]["annotations"])
            or hand_over.pinned(staying, self._view)
            or verdicts.blockers(staying, self._view)
        )

    def _guard(self, tenants: list[DrainingPod], now: float) -> None:
        """Make the last calls that the holder of the lease has missed."""
        self._view.begin_pass(())
        overdue = []
        orders = {name: ledger.order for name, ledger in self._ledgers.items()}
        for decision in last_calls.schedule(tenants, self._view, orders.items()):
            decision.unplaced = True  # for all we know
            # A pod that we have only just seen may be about to be stopped by the holder, or by us as holder.
            if now - decision.tenant.seen_at > OVERDUE_SECONDS and last_calls.enforce(
                decision, now - OVERDUE_SECONDS
            ):
                overdue.append((self._ledgers[decision.tenant.pod.node], decision))
        self._mover.carry_out(overdue, now)

    def _is_own(self, name: str) -> bool:
        return not self._own or name in self._own

    def _tell_errors(self) -> None:
        now = time.monotonic()
        for error in self._feeds.errors():
            if error.status != 410 and now >= self._errors_told.get(error.status, 0):
                self._errors_told[error.status] = now + SAME_ERROR_SECONDS
                self._report(DrainEvent(node="", kind=EventKind.ERROR, detail=str(error)))
