"""Writing each drain's progress on its Node, and ending the drains that end by themselves."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from spotkeeper.drain.api import marks, pods
from spotkeeper.drain.api.cache import InformerCache
from spotkeeper.drain.controller.memory import NodeMemory
from spotkeeper.drain.controller.workers import Call, Outcome, Workers
from spotkeeper.drain.model.decisions import Decision, Verdict
from spotkeeper.drain.model.requests import EventKind, Origin, Phase, Progress
from spotkeeper.drain.policy import progress as judge
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.values import Json

WORKERS = 4
ROUTINE_WRITES_PER_SECOND = 5  # over all nodes: every watcher of nodes in the cluster pays for each
RETRY_SECONDS = 0.5


class Recorder:
    def __init__(
        self, api: Api, view: InformerCache, written: Callable[[Json], None], wake: Callable[[], None]
    ):
        self._api = api
        self._view = view
        self._written = written
        self._lane = Workers("record", WORKERS, wake)
        self.collect = self._lane.collect
        self.close = self._lane.close

    def record(self, ledger: NodeMemory, decisions: Sequence[Decision], now: float, drains: int) -> None:
        if ledger.writing or now < ledger.write_after:
            return
        before = ledger.node.progress or Progress()
        detaching = self._detaching(ledger, decisions, now) and before.phase is not Phase.DRAINED
        after = judge.advance(before, ledger.order, decisions, now, called=ledger.called, detaching=detaching)
        after = replace(after, cut_off=before.cut_off + ledger.cut_off)
        # Nobody removes the node after a person's drain, and its order would keep an engine running.
        if after.phase is Phase.REFUSED or (
            after.phase is not Phase.DRAINING and ledger.order.origin is Origin.CLI
        ):
            self.conclude(ledger, after, now)
            return
        news = (after.phase, after.unrouted_at) != (before.phase, before.unrouted_at)
        routine = now - ledger.written_at > max(1, drains / ROUTINE_WRITES_PER_SECOND)
        if after != ledger.node.progress and (news or routine):
            self._write(ledger, after, partial(marks.record, self._api, ledger.node.raw, after))

    def conclude(self, ledger: NodeMemory, outcome: Progress, now: float) -> None:
        ledger.ending = outcome if outcome.phase is Phase.REFUSED else None
        if ledger.quiet and now >= ledger.write_after:
            self._write(ledger, outcome, partial(marks.conclude, self._api, ledger.node.raw, outcome))

    def restore(self, ledger: NodeMemory) -> None:
        """Give back what we released while someone else was undoing the drain."""

        def done(outcome: Outcome) -> None:
            if isinstance(outcome, ClusterError):
                ledger.tell(EventKind.ERROR, detail=str(outcome))

        self._lane.submit(Call(partial(pods.restore_pods, self._api, ledger.node.name), done))

    def _write(self, ledger: NodeMemory, progress: Progress, send: Callable[[], Outcome]) -> None:
        before, counted = ledger.node.progress or Progress(), ledger.cut_off

        def done(outcome: Outcome) -> None:
            ledger.writing, ledger.written_at = False, time.time()
            if isinstance(outcome, dict):
                self._written(outcome)
            else:  # after an end, too, until the watch shows it
                ledger.write_after = ledger.written_at + RETRY_SECONDS
            if not isinstance(outcome, ClusterError):
                if outcome:
                    ledger.cut_off -= counted
                    ledger.tell_change(before, progress)
            elif outcome.status not in (404, 422):  # the node is gone, or has a new order
                ledger.tell(EventKind.ERROR, detail=str(outcome))

        ledger.writing = True
        self._lane.submit(Call(send, done))

    def _detaching(self, ledger: NodeMemory, decisions: Sequence[Decision], now: float) -> bool:
        if judge.remaining(decisions):
            ledger.emptied_at = None
            return False
        ledger.emptied_at = ledger.emptied_at or now
        had_volumes = ledger.had_volumes or ledger.node.raw.get("status", {}).get("volumesAttached")
        if not had_volumes or now - ledger.emptied_at > judge.DETACH_SECONDS:
            return False
        staying = [d.tenant.pod for d in decisions if d.verdict is not Verdict.STOPPING and d.tenant.pod.live]
        in_use = {claim.volume for pod in staying for claim in self._view.claims(pod) or ()}
        attached = self._view.attached_volumes(ledger.node.name)
        return attached is None or not in_use.issuperset(attached)
