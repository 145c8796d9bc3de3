"""Carrying out the decisions about pods."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain

from spotkeeper.drain.api import pods
from spotkeeper.drain.api.cache import FRESH_SECONDS, InformerCache
from spotkeeper.drain.controller.memory import STOPS, NodeMemory, PodMemory
from spotkeeper.drain.controller.workers import Call, Outcome, Workers
from spotkeeper.drain.model.decisions import Act, Decision, Verdict
from spotkeeper.drain.model.requests import EventKind
from spotkeeper.drain.policy.evictions import QUEUED, READING
from spotkeeper.drain.policy.verdicts import grace_left
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.informers import BELIEVED_AFTER, Informer
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.workloads import Deployment, ReplicaSet

WORKERS = 16
LONGEST_QUEUE = 128  # a longer queue would act on counts that are no longer true
PER_BUDGET = 16
CALL_SECONDS = 4
BUDGET_RETRY_SECONDS = 2  # only for a refusal that no change of the budget follows
LONGEST_PAUSE = 5
NOTABLE_WAIT_SECONDS = 0.3

_STEPS = {
    Act.RELEASE: EventKind.RELEASED,
    Act.GIVE_BACK: EventKind.GIVEN_BACK,
    Act.EVICT: EventKind.EVICTED,
    Act.DELETE: EventKind.EVICTED,
    Act.LAST_CALL: EventKind.LAST_CALL,
}


class Evictor:
    def __init__(self, api: Api, view: InformerCache, leading: Callable[[], bool], wake: Callable[[], None]):
        self._api = api.within(CALL_SECONDS)
        self._view = view
        self._leading = leading
        self._moves = Workers("move", WORKERS, wake)
        self._retries = Workers("retry", WORKERS // 2, wake)
        self._last_calls = Workers("last-call", WORKERS, wake)
        self._lanes = (self._moves, self._retries, self._last_calls)
        self._evicting: Counter[tuple[str, str]] = Counter()

    def collect(self) -> None:
        for lane in self._lanes:
            lane.collect()

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()

    def carry_out(self, decisions: Iterable[tuple[NodeMemory, Decision]], now: float) -> None:
        # Evictions under one budget collide in the API server, which then sleeps half a second each.
        in_turn: dict[tuple[str, str], list[Call]] = defaultdict(list)
        by_owner: dict[object, list[Call]] = defaultdict(list)
        room = LONGEST_QUEUE - self._moves.pending
        # Where calls must queue, a pod that has its successor already loses nothing by waiting.
        for ledger, decision in sorted(decisions, key=lambda each: each[1].covered):
            trace = ledger.traces[decision.tenant.pod.uid]
            if decision.act is None:
                _tell_wait(ledger, trace, decision, now)
            elif not _due(trace, decision, now):
                decision.reason = trace.trouble or decision.reason
            elif decision.act is Act.LAST_CALL:
                self._last_calls.submit(self._call(ledger, trace, decision))
            elif trace.failures and not _budget_of(decision):
                if self._retries.pending < WORKERS:
                    self._retries.submit(self._call(ledger, trace, decision))
            elif room <= 0:
                continue
            elif (budget := _budget_of(decision)) is None:
                by_owner[trace.pod.owner].append(self._call(ledger, trace, decision))
                room -= 1
            elif not self._evicting[budget] and len(in_turn[budget]) < PER_BUDGET:
                in_turn[budget].append(self._call(ledger, trace, decision))
                room -= 1
        # The ReplicaSet controller is rate-limited, and spends fewer requests on siblings that go together.
        for call in chain.from_iterable(by_owner.values()):
            self._moves.submit(call)
        for budget, calls in in_turn.items():
            self._evicting[budget] = len(calls)
            self._moves.submit(*calls)

    def _call(self, ledger: NodeMemory, trace: PodMemory, decision: Decision) -> Call:
        trace.busy = decision.act
        send: Callable[[], Outcome] = partial(self._send, ledger, decision)
        if decision.act is Act.RELEASE:
            pod = decision.tenant.pod
            workload = self._view.workload(pod)
            if workload and workload.replica_set and workload.deployment:
                feed = self._view.deployment(pod.namespace, workload.replica_set)
                send = partial(self._release, pod, workload.replica_set, workload.deployment, feed)
                ledger.released_any = True
        elif decision.act in STOPS:
            ledger.note_stopping(trace)
        return Call(send, partial(self._done, ledger, trace, decision))

    def _release(
        self, pod: Pod, replica_set: ReplicaSet, judged: Deployment, feed: Informer[Deployment]
    ) -> Outcome:
        if feed.age > FRESH_SECONDS:
            feed.read()
        if feed.error:
            return feed.error
        if not self._leading() or judged.changing or judged not in feed.items:
            return False
        return pods.release(self._api, pod, replica_set, judged)

    def _send(self, ledger: NodeMemory, decision: Decision) -> Outcome:
        """False where nothing was sent."""
        pod = decision.tenant.pod
        grace = grace_left(pod, ledger.order, time.time())
        if decision.act is Act.LAST_CALL:
            # An eviction tells a Job that its pod is not to blame, but a slow one must not use up the grace.
            # It costs the API server twice what a delete does, and a Deployment has no use for it.
            plain = decision.tenant.troubled or decision.tenant.evicting or pod.template_hash
            if decision.budget is None and not plain:
                with suppress(ClusterError):
                    pods.evict(self._api.within(1), pod, grace)
                    return True
            pods.delete(self._api, pod, grace_left(pod, ledger.order, time.time()))
        elif decision.act is Act.RELEASE or not self._leading():
            return False
        elif decision.act is Act.GIVE_BACK:
            return pods.give_back(self._api, pod, decision.reason) or False
        else:
            (pods.evict if decision.act is Act.EVICT else pods.delete)(self._api, pod, grace)
        return True

    def _done(self, ledger: NodeMemory, trace: PodMemory, decision: Decision, outcome: Outcome) -> None:
        act, pod = decision.act, decision.tenant.pod
        if trace.busy is act:
            trace.busy = None
        if budget := _budget_of(decision):
            self._evicting[budget] -= 1
        if isinstance(outcome, ClusterError):
            _note_failure(ledger, trace, decision, outcome)
        elif outcome and act:
            trace.failures, trace.trouble = 0, ""
            trace.stopped |= act in STOPS
            trace.hurried |= act is Act.LAST_CALL or not pod.live
            if isinstance(outcome, dict):
                self._view.pods_on(pod.node).update(outcome)
            if act is Act.LAST_CALL:
                ledger.called = True
                ledger.cut_off += pod.serving and not decision.covered
            ledger.tell(_STEPS[act], pod, "" if decision.reason == READING else decision.reason)


def _budget_of(decision: Decision) -> tuple[str, str] | None:
    if decision.act is Act.EVICT and decision.budget:
        return decision.tenant.pod.namespace, decision.budget.name
    return None


def _due(trace: PodMemory, decision: Decision, now: float) -> bool:
    if decision.act is Act.LAST_CALL:
        return now >= trace.failed_at + 0.25
    budget_changed = trace.refused_by and decision.budget and decision.budget.version != trace.refused_by
    return trace.busy is None and bool(now >= trace.retry_at or budget_changed)


def _note_failure(ledger: NodeMemory, trace: PodMemory, decision: Decision, error: ClusterError) -> None:
    trace.failed_at = time.time()
    trace.failures += 1
    by_budget = isinstance(error, pods.BudgetRefusal)
    trace.refused_by = decision.budget.version if by_budget and decision.budget else None
    pause = BUDGET_RETRY_SECONDS if by_budget else min(0.1 * 2 ** min(trace.failures, 10), LONGEST_PAUSE)
    trace.retry_at = trace.failed_at + pause
    if decision.act is Act.RELEASE and not error.transient and trace.failures >= BELIEVED_AFTER:
        trace.unreleasable = f"it could not be released: {error}"
    if str(error) != trace.trouble:
        trace.trouble = str(error)
        ledger.tell(EventKind.WAITING if by_budget else EventKind.ERROR, trace.pod, trace.trouble)


def _tell_wait(ledger: NodeMemory, trace: PodMemory, decision: Decision, now: float) -> None:
    if decision.verdict in (Verdict.LEAVE, Verdict.STOPPING) or decision.reason in (
        READING,
        QUEUED,
        trace.told,
        "",
    ):
        return
    if decision.tenant.released and not decision.covered:  # its release has said so
        return
    if trace.waiting[0] != decision.reason:
        trace.waiting = (decision.reason, now)
    elif now - trace.waiting[1] > NOTABLE_WAIT_SECONDS:
        trace.told = decision.reason
        ledger.tell(EventKind.WAITING, trace.pod, decision.reason)
