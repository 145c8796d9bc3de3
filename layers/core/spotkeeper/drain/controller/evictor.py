"""Carrying out the decisions about pods. This is where a pod is released or stopped."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from math import inf

from spotkeeper.clock import Clock
from spotkeeper.drain.api import deferrals, pods
from spotkeeper.drain.api.advice import advise
from spotkeeper.drain.api.budgets import BudgetRefusal
from spotkeeper.drain.api.cache import InformerCache
from spotkeeper.drain.api.surveys import FRESH_SECONDS
from spotkeeper.drain.controller.dry_runs import DryRuns
from spotkeeper.drain.controller.memory import NodeMemory, PodMemory
from spotkeeper.drain.controller.workers import Call, Queue, Send, Workers, either
from spotkeeper.drain.model.decisions import STOPS, Act, Decision, Pause, Verdict
from spotkeeper.drain.model.requests import EventKind
from spotkeeper.drain.policy import guarded, parting
from spotkeeper.drain.policy.balancers import UNUSED
from spotkeeper.drain.policy.grace import grace_left
from spotkeeper.drain.policy.withdrawal import WAITING
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.informers import BELIEVED_AFTER, Informer
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.workloads import Budget

LONGEST_QUEUE = 128  # a longer queue would act on counts that are no longer true
MOST_RETRIES = 16
PER_BUDGET = 16
BUDGET_RETRY_SECONDS = 2  # only for a refusal that no change of the budget follows
LONGEST_PAUSE = 5
ASK_AFTER_SECONDS = 1  # most budgets allow again sooner, and a request under way would delay the eviction
ASK_SECONDS = 5  # as often as kubectl asks
NOTABLE_WAIT_SECONDS = 0.3
PATCH_SECONDS = 3  # a patch that has erred for so long gives way to an eviction

_PATCHES = {Act.RELEASE: "it could not be released", Act.GIVE_BACK: "it could not be given back"}
_EVENTS = {
    Act.RELEASE: EventKind.RELEASED,
    Act.GIVE_BACK: EventKind.GIVEN_BACK,
    Act.WITHDRAW: EventKind.WITHDRAWN,
    Act.REJOIN: EventKind.REJOINED,
    Act.EVICT: EventKind.EVICTED,
    Act.ASK: EventKind.EVICTED,
    Act.DELETE: EventKind.EVICTED,
    Act.LAST_CALL: EventKind.LAST_CALL,
    Act.LET_GO: EventKind.LET_GO,
}


class _Unpatchable(ClusterError):
    """The pod can be evicted, but not changed."""


class Evictor:
    def __init__(
        self, api: Api, cache: InformerCache, workers: Workers, clock: Clock, leading: Callable[[], bool]
    ) -> None:
        self._api, self._dry_runs = api, DryRuns(api, workers)
        self._cache, self._workers, self._clock, self._leading = cache, workers, clock, leading
        self._evicting: Counter[tuple[str, str]] = Counter()

    def carry_out(self, decisions: Iterable[Decision], nodes: Mapping[str, NodeMemory], now: float) -> None:
        # Evictions under one budget collide in the API server, which then sleeps half a second each.
        in_turn: dict[tuple[str, str], list[Call]] = defaultdict(list)
        by_owner: dict[object, list[list[Call]]] = defaultdict(list)
        room = LONGEST_QUEUE - self._workers.backlog(Queue.FIRST_TRIES)
        retries = MOST_RETRIES - self._workers.backlog(Queue.RETRIES)
        slow = self._workers.hanging(Queue.FIRST_TRIES)  # then taking turns costs more than colliding
        retries += LONGEST_QUEUE * bool(self._workers.hanging(Queue.RETRIES))
        # Where calls must queue, a pod that has its successor already loses nothing by waiting.
        for decision in sorted(decisions, key=lambda each: each.covered):
            known = nodes[decision.pod.node].pods[decision.pod.uid]
            if decision.act in (None, Act.ASK):
                _tell_wait(known, decision, now)
                self._ask(known, decision, now)
            elif not _due(known, decision, now):
                decision.reason = known.trouble or decision.reason
            elif decision.act is Act.LAST_CALL:
                self._workers.submit(Queue.LAST_CALLS, *self._calls(known, decision, now))
            elif decision.draining.failures and not _budget_of(decision):
                if retries > 0:
                    self._workers.submit(Queue.RETRIES, *self._calls(known, decision, now))
                    retries -= 1
            elif room <= 0:
                continue
            elif (budget := _budget_of(decision)) is None:
                by_owner[decision.pod.owner].append(self._calls(known, decision, now))
                room -= 1
            elif slow or (not self._evicting[budget] and len(in_turn[budget]) < PER_BUDGET):
                in_turn[budget] += self._calls(known, decision, now)
                room -= 1
        # The ReplicaSet controller is rate-limited, and spends fewer requests on siblings that go together.
        for calls in chain.from_iterable(by_owner.values()):
            self._workers.submit(Queue.FIRST_TRIES, *calls)
        for budget, calls in in_turn.items():
            self._evicting[budget] += len(calls)
            self._workers.submit(Queue.FIRST_TRIES, *calls)

    def _ask(self, known: PodMemory, decision: Decision, now: float) -> None:
        if (
            decision.act is None
            or known.draining.busy
            or self._workers.backlog(Queue.RETRIES) >= MOST_RETRIES
        ):
            return
        known.ask_at = known.ask_at or now + ASK_AFTER_SECONDS
        if now >= known.ask_at:
            known.ask_at = now + ASK_SECONDS
            self._workers.submit(Queue.RETRIES, *self._calls(known, decision, now))

    def time_last_calls(
        self, decisions: Iterable[Decision], nodes: Mapping[str, NodeMemory], now: float
    ) -> None:
        """Also of the pods that another controller moves, or the two would put them in different orders."""
        for decision in decisions:
            draining = decision.draining
            waiting = not (decision.act in STOPS or draining.leaving) and now - draining.seen_at > 1
            if waiting and decision.last_call < inf:
                seconds = self._dry_runs.call_seconds(decision, now)
                if seconds != draining.call_seconds:
                    known = nodes[decision.pod.node].pods[decision.pod.uid]
                    known.draining = replace(known.draining, call_seconds=seconds)

    def _calls(self, known: PodMemory, decision: Decision, now: float) -> list[Call]:
        known.draining = replace(known.draining, busy=decision.act)
        known.tried_at = known.tried_at if decision.draining.failures else now
        pod = decision.pod
        if decision.act is Act.RELEASE:
            ways = [self._release(known, decision)]
        elif decision.act is Act.GIVE_BACK:
            ways = [partial(self._give_back, known, decision, self._cache.pods_on(pod.node))]
        elif decision.act in (Act.WITHDRAW, Act.REJOIN):
            namespace = self._cache.namespace(pod.namespace)
            budgets = namespace.budgets.selecting(pod.labels) if namespace else []
            ways = [partial(self._relabel, decision, budgets, self._cache.pods_on(pod.node))]
        elif decision.act in (Act.LET_GO, Act.PROTECT):
            ways = [partial(self._annotate, decision, self._cache.pods_on(pod.node))]
        else:
            ways = [partial(self._stop, way, known.node, decision) for way in _ways_to_stop(decision)]
            if pod.owner and decision.act is not Act.ASK:
                known.node.stopped_generation[pod.owner.uid] = decision.draining.generation
        return either(f"{decision.act} {pod}", ways, partial(self._done, known, decision))

    def _release(self, known: PodMemory, decision: Decision) -> Send:
        pod = decision.pod
        workload, namespace = self._cache.workload(pod), self._cache.namespace(pod.namespace)
        if not (workload and workload.replica_set and workload.deployment and namespace):
            return lambda: False
        if workload.deployment.busy or isinstance(way := parting.choose(pod, workload, namespace), str):
            return lambda: False
        replica_set, judged, known.node.released_any = workload.replica_set, workload.deployment, True
        on_node, current = self._cache.pods_on(pod.node), self._cache.deployment(pod.namespace, replica_set)

        def send() -> bool:
            if current.age > FRESH_SECONDS:
                current.read()
            if current.error:
                raise current.error
            if not self._leading() or judged.changing or judged not in current.items:
                return False
            with self._patching(known):
                reply = pods.release(
                    self._api,
                    pod,
                    replica_set,
                    judged,
                    available=decision.available,
                    parting=way,
                    protected_until=decision.protected_until,
                    as_daemon=decision.as_daemon,
                )
            on_node.update(reply)
            return True

        return send

    def _give_back(self, known: PodMemory, decision: Decision, on_node: Informer[Pod]) -> bool:
        with self._patching(known):
            reply = pods.give_back(self._api, decision.pod, decision.reason) if self._leading() else None
        if reply:
            on_node.update(reply)
        return reply is not None

    def _relabel(self, decision: Decision, budgets: list[Budget], on_node: Informer[Pod]) -> bool:
        if not self._leading():
            return False
        pod, now = decision.pod, self._clock.now()
        if decision.withdrawal:
            on_node.update(
                pods.withdraw(self._api, pod, decision.withdrawal, now, budgets, decision.overriding)
            )
        else:
            on_node.update(pods.rejoin(self._api, pod))
        return True

    def _annotate(self, decision: Decision, on_node: Informer[Pod]) -> bool:
        if not self._leading():
            return False
        if decision.act is Act.PROTECT:
            on_node.update(pods.protect(self._api, decision.pod, decision.protected_until))
        elif note := guarded.note_letting_go(decision, self._clock.now()):
            on_node.update(deferrals.write_note(self._api, decision.pod, note))
        return True

    @contextmanager
    def _patching(self, known: PodMemory) -> Iterator[None]:
        """While an eviction would fail as well, the whole API server may be at fault: the patch goes on."""
        try:
            yield
        except ClusterError as error:
            erred = error.unreachable or error.status >= 500
            if not erred or self._clock.now() - known.tried_at < PATCH_SECONDS:
                raise
            try:
                pods.evict(self._api, known.draining.pod, dry_run=True)
            except BudgetRefusal:
                pass
            except ClusterError:
                raise error from None
            raise _Unpatchable(str(error), error.status) from error

    def _stop(self, way: pods.Stop, memory: NodeMemory, decision: Decision) -> bool:
        if decision.act is not Act.LAST_CALL and not self._leading():
            return False
        way(self._api, decision.pod, grace_left(decision.pod, memory.request, self._clock.now()))
        return True

    def _done(self, known: PodMemory, decision: Decision, wrote: bool, error: ClusterError | None) -> None:
        act, pod, memory = decision.act, decision.pod, known.node
        if known.draining.busy is act:
            known.draining = replace(known.draining, busy=None)
        if budget := _budget_of(decision):
            self._evicting[budget] -= 1
        if act is Act.ASK and not wrote:
            return
        if error and not wrote:
            _note_failure(known, decision, error, self._clock.now())
        elif wrote and act:
            if error and not isinstance(error, BudgetRefusal):
                memory.tell(EventKind.ERROR, pod, str(error))
            stopped = known.draining.stopped or act in (*STOPS, Act.ASK)
            hurried = known.draining.hurried or act is Act.LAST_CALL or not pod.live
            known.draining = replace(known.draining, failures=0, stopped=stopped, hurried=hurried)
            known.trouble = None
            if act is Act.LAST_CALL:
                memory.called = True
                memory.cut_off += pod.ready and not decision.covered
            silent = decision.reason is Pause.READING or act is Act.ASK
            if act in _EVENTS:
                memory.tell(_EVENTS[act], pod, "" if silent else decision.reason)
            if decision.advice and pod.release and pod.owner_uid not in memory.advised:
                memory.advised.add(pod.owner_uid)
                memory.tell(EventKind.ADVICE, pod, str(decision.advice))
                call = partial(advise, self._api, pod, decision.advice)
                self._workers.submit(Queue.PROGRESS, Call(call, lambda *_: None, f"advise {pod}"))


def _ways_to_stop(decision: Decision) -> list[pods.Stop]:
    if decision.act in (Act.EVICT, Act.ASK):
        return [pods.evict_booked if decision.booked and decision.pod.release else pods.evict]
    # An eviction tells a Job that its pod is not to blame. It costs the API server twice what a delete
    # does, and a Deployment has no use for it.
    plain = decision.draining.failures or decision.draining.evicting or decision.pod.template_hash
    if decision.act is Act.LAST_CALL and decision.budget is None and not plain:
        return [pods.evict, pods.delete]
    return [pods.delete, pods.evict]


def _budget_of(decision: Decision) -> tuple[str, str] | None:
    if decision.act in (Act.EVICT, Act.WITHDRAW) and decision.budget and not decision.pod.withdrawn:
        return decision.pod.namespace, decision.budget.name
    return None


def _due(known: PodMemory, decision: Decision, now: float) -> bool:
    if decision.act is Act.LAST_CALL:
        return now >= known.failed_at + 0.25
    if decision.act is Act.LET_GO and guarded.is_let_go(decision.draining):
        return False
    if decision.act is Act.WITHDRAW and decision.overriding:  # whatever its evictions were answered
        return known.draining.busy is None and now >= known.failed_at + 0.25
    budget_changed = known.refused_by and decision.budget and decision.budget.version != known.refused_by
    return known.draining.busy is None and bool(now >= known.retry_at or budget_changed)


def _note_failure(known: PodMemory, decision: Decision, error: ClusterError, now: float) -> None:
    failures, by_budget = known.draining.failures + 1, isinstance(error, BudgetRefusal)
    pause = BUDGET_RETRY_SECONDS if by_budget else min(0.1 * 2 ** min(failures, 10), LONGEST_PAUSE)
    known.draining = replace(known.draining, failures=failures)
    known.failed_at, known.retry_at = now, now + pause
    known.refused_by = decision.budget.version if by_budget and decision.budget else None
    refused = isinstance(error, _Unpatchable) or (not error.transient and failures >= BELIEVED_AFTER)
    if refused and decision.act in _PATCHES:
        known.draining = replace(known.draining, unreleasable=f"{_PATCHES[decision.act]}: {error}")
        known.retry_at = now
    # A pod that is stopped in its Services fails a few requests. One that is not stopped in time fails more.
    if decision.act is Act.WITHDRAW and not by_budget and (refused or now > known.tried_at + PATCH_SECONDS):
        known.draining, known.retry_at = replace(known.draining, unwithdrawable=str(error)), now
    if str(error) != known.trouble:
        known.trouble = str(error)
        known.node.tell(EventKind.WAITING if by_budget else EventKind.ERROR, decision.pod, known.trouble)


def _tell_wait(known: PodMemory, decision: Decision, now: float) -> None:
    reason = decision.reason
    if decision.verdict in (Verdict.LEAVE, Verdict.KEPT, Verdict.STOPPING) or isinstance(reason, Pause):
        return
    news = decision.covered or decision.over_budget or reason == UNUSED
    if reason in (known.told_wait, WAITING) or (decision.draining.released and not news):  # told already
        return
    if known.waiting is None or known.waiting[0] != reason:
        known.waiting = (reason, now)
    elif now - known.waiting[1] > NOTABLE_WAIT_SECONDS:
        known.told_wait = reason
        known.node.tell(EventKind.WAITING, decision.pod, reason)
