"""The part of a drain that needs no lease: how long each pod may serve, and who is past it.

A pod has two times. Once it is `due` it waits for nothing but its budget. At its `last_call` it is stopped
whatever blocks it. Without a budget they are the same.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf

from spotkeeper.drain.model.decisions import Act, ClusterCache, Decision, DrainingPod, Verdict
from spotkeeper.drain.model.requests import DrainRequest, ReplacementStatus
from spotkeeper.drain.policy import annotations, balancers, grace, guarded, queues, verdicts
from spotkeeper.drain.policy.grace import DEFAULT_GRACE, LEAST_GRACE, MARGIN_SECONDS
from spotkeeper.drain.policy.outlook import Outlook
from spotkeeper.kube.model.pods import DRAIN_TAINT, Pod
from spotkeeper.kube.model.selectors import Selector
from spotkeeper.kube.model.workloads import Budget, Namespace, Workload

ANSWER_SECONDS = 1
LOOK_AHEAD_SECONDS = 5  # a budget's pods are read only this long before they matter
COUNTED_SECONDS = 3  # for a budget to count a pod that has turned Ready, whose time is in whole seconds
BOOT_SECONDS = 120  # a shorter wait is not worth a pod's grace while there is no room

Requests = Iterable[tuple[str, DrainRequest]]  # by node


def schedule(
    pods: Sequence[DrainingPod], cache: ClusterCache, now: float, requests: Requests = ()
) -> list[Decision]:
    """A first decision for each pod: its times, and the verdict of those that are not to be moved.

    A caller that passes only some nodes' pods names the `requests` of all, lest their pods pass for safe.
    """
    timetable = _Timetable(pods, cache, now, requests)
    decisions = []
    for draining in pods:
        pod, decision = draining.pod, Decision(draining)
        if reason := verdicts.reason_to_leave(pod):
            decision.verdict, decision.reason = Verdict.LEAVE, reason
        elif not draining.gone_at and (reason := verdicts.reason_to_abandon(pod, draining.kubelet_gone, now)):
            decision.verdict, decision.reason = Verdict.ABANDONED, reason
        elif draining.leaving:
            decision.verdict, decision.reason = Verdict.STOPPING, "shutting down"
            if draining.evicting and pod.live and not (draining.stopped or draining.gone_at):
                # A request that hangs must not cost the pod its last call.
                decision.reason = "its eviction is not answered yet"
                timetable.enter(decision)
                decision.last_call += ANSWER_SECONDS
        elif reason := guarded.reason_to_keep(draining, now):
            decision.verdict, decision.reason = Verdict.KEPT, reason
            timetable.enter(decision)
        else:
            timetable.enter(decision)
            # Any pod may slip in once just after the cordon.
            if draining.generation >= (1 if pod.constraints.tolerates(DRAIN_TAINT) else 2):
                decision.verdict, decision.reason = Verdict.RETURNED, "it comes back despite the cordon"
                if draining.seen_at > decision.last_call:
                    decision.last_call = inf
        decisions.append(decision)
    queues.line_up(decisions, now)
    return decisions


def expect_no_successor(decision: Decision, *, for_want_of_room: bool = False) -> None:
    """The pod no longer waits for one, and so has its declared grace back."""
    if not (for_want_of_room and _outlasts_a_boot(decision.request)):
        decision.due = min(decision.due, decision.due_alone)
        if decision.budget is None:
            decision.last_call = decision.due


def latest_stop(decision: Decision) -> float:
    """Of a pod that serves on for a successor, or waits for its Services' clients."""
    end = grace.stop_by(decision.request, decision.draining.call_seconds)
    return end - grace.least_reserve(decision.pod, decision.request)


def allow_withdrawal(decision: Decision) -> None:
    """The wait after a withdrawal may take from a pod's grace what a wait for its successor may."""
    decision.last_call = max(decision.last_call, latest_stop(decision))


def awaits_replacement(decision: Decision) -> bool:
    return decision.request.replacement is ReplacementStatus.COMING


def would_preempt(decision: Decision) -> bool:
    """Whether a successor that comes before the replacement does could take an ordinary pod's place."""
    return awaits_replacement(decision) and (decision.pod.constraints.preempts_below or 0) > 0


def keeps_unplaced(decision: Decision) -> bool:
    return decision.request.keep_unplaced and decision.request.replacement is ReplacementStatus.FAILED


def is_spared(decision: Decision) -> bool:
    return decision.unplaced and keeps_unplaced(decision)


def enforce(decision: Decision, now: float) -> bool:
    """Make the pod's last call if it is time."""
    if now < min(decision.last_call, decision.queued_at):
        return False
    if is_spared(decision):
        decision.wait("no node has room, so it runs to the end")
        return False
    decision.choose(Act.LAST_CALL, decision.reason)
    return True


def hurry(decision: Decision, now: float) -> None:
    """Cut the grace of a pod that began to shut down before the deadline was known."""
    draining, deadline = decision.draining, decision.request.deadline
    if decision.verdict is not Verdict.STOPPING or draining.hurried or draining.evicting or draining.gone_at:
        return
    if deadline is not None and (draining.pod.deleted_by or 0) > max(deadline, now) + ANSWER_SECONDS:
        decision.choose(Act.DELETE, "its grace would outlast the deadline")


def _outlasts_a_boot(request: DrainRequest) -> bool:
    return request.notice / 4 >= BOOT_SECONDS


class _Timetable:
    """What is not known yet counts for the later time: a pod that was stopped too soon cannot come back."""

    def __init__(self, pods: Sequence[DrainingPod], cache: ClusterCache, now: float, requests: Requests):
        self._cache, self._now = cache, now
        self._leaving = {each.pod.uid for each in pods if each.leaving}
        self._deadlines = {node: request.deadline for node, request in requests}
        self._deadlines |= {each.pod.node: each.request.deadline for each in pods}
        self._released: dict[str | None, list[Pod]] = {}
        self._owned: Counter[str | None] = Counter()
        for each in pods:
            if each.released:
                self._released.setdefault(each.pod.owner_uid, []).append(each.pod)
            elif not each.leaving:
                self._owned[each.pod.owner_uid] += 1
        self._families: dict[str | None, tuple[Workload, Outlook, str | None] | None] = {}
        self._last_of = functools.cache(self._find_last_of)
        self._serving_of = functools.cache(self._count_serving)
        self._under = functools.cache(self._find_under)

    def enter(self, decision: Decision) -> None:
        draining, pod, request = decision.draining, decision.pod, decision.request
        namespace = self._cache.namespace(pod.namespace)
        decision.budget = next(iter(namespace.budgets.selecting(pod.labels)), None) if namespace else None
        decision.exposed = not namespace or bool(
            pod.constraints.ports or namespace.services.selecting(pod.labels)
        )
        services = namespace.services.selecting(pod.labels) if namespace and decision.exposed else ()
        decision.node_bound = bool(pod.constraints.ports) or any(each.node_bound for each in services)
        if request.deadline is None:
            return
        end = grace.stop_by(request, draining.call_seconds)
        decision.due = decision.due_alone = decision.last_call = end - grace.grace_of(pod, request)
        stranded = draining.node_broken and decision.budget and not pod.serving
        if draining.kubelet_gone or stranded:  # Services have dropped it, and no hold or budget can save it
            decision.due = decision.due_alone = decision.last_call = min(decision.due, draining.seen_at)
        elif pod.ready and grace.chosen_grace(pod, request) is None:
            self._extend(decision, namespace, end)
        elif decision.budget or not namespace:
            # Whatever the grace, a budget is heard first, and under a hook there is time for an alarm.
            heard = decision.since + request.notice / 2 if _outlasts_a_boot(request) else -inf
            decision.last_call = max(end - grace.floor_reserve(pod, request), min(heard, end - 1))
        if draining.withdrawn and not draining.kubelet_gone:
            allow_withdrawal(decision)

    def _extend(self, decision: Decision, namespace: Namespace | None, end: float) -> None:
        pod, request, budget = decision.pod, decision.request, decision.budget
        at_floor = end - grace.floor_reserve(pod, request)
        awake = pod.pre_stop < grace.floor_reserve(pod, request)  # in time for its SIGTERM
        keeps_serving = pod.grace <= DEFAULT_GRACE or (
            decision.exposed
            and (self._is_last(decision, namespace) or (awake and balancers.outlast(pod, namespace)))
        )
        if keeps_serving:
            decision.due = decision.due_alone = at_floor
        final = latest_stop(decision)
        serves_on = decision.draining.released and self._expects_successor(pod, final)
        if serves_on and keeps_serving:
            decision.due = final
        elif decision.exposed and pod.owner and self._may_get_successor(decision):
            quarter = decision.since + request.notice / 4
            decision.due = max(decision.due, min(quarter, final))
        decision.last_call = decision.due
        if budget:
            decision.last_call = max(decision.due, final if serves_on else at_floor)
            if self._now > at_floor - LOOK_AHEAD_SECONDS:
                decision.last_call = max(decision.last_call, self._next_turn(decision, budget, end))

    def _is_last(self, decision: Decision, namespace: Namespace | None) -> bool:
        """Whether it is the pod that is to serve the longest, of a workload or Service that is all doomed."""
        pod, family = decision.pod, self._family(decision.pod)
        if namespace is None or family is None or decision.draining.evicting or family[2] == pod.uid:
            return True
        selectors = [each.selector for each in namespace.services.selecting(pod.labels) if each.selector]
        if not selectors:
            return family[2] is None
        return any(self._last_of(pod.namespace, each) in (pod.uid, None) for each in selectors)

    def _expects_successor(self, pod: Pod, by: float) -> bool:
        if (family := self._family(pod)) is None:
            return True
        workload, outlook, _ = family
        ready_at = outlook.next_ready_at
        if self._has_successor(pod, workload):
            waits = workload.replica_set.min_ready_seconds if workload.replica_set else 0
            ready_at = min(ready_at or inf, outlook.readied_at + waits)
        if ready_at is None and workload.replica_set and not workload.replica_set.failure:
            elsewhere = sum(each.live and each.node not in self._deadlines for each in workload.pods)
            if elsewhere + self._owned[pod.owner_uid] < workload.replica_set.replicas:
                ready_at = self._now + outlook.fastest  # it is being created
        if ready_at is None and outlook.unschedulable and by < inf and self._is_binding:
            ready_at = self._now + outlook.fastest
        return ready_at is not None and ready_at <= by

    @functools.cached_property
    def _is_binding(self) -> bool:
        if sum(map(len, self._released.values())) <= queues.CREATION_BURST:  # it has been through so few
            return False
        families = (self._family(pods[0]) for pods in self._released.values())
        pods = (pod for family in families if family for pod in family[0].pods)
        return queues.is_binding((pod for pod in pods if pod.node not in self._deadlines), self._now)

    def _has_successor(self, pod: Pod, workload: Workload) -> bool:
        """One that is Ready. The pod may yet wait for it to be available, or to leave its own Services."""
        if pod.release is None or annotations.pod_protection(pod, self._now):
            return False
        others = self._serving_of(pod.owner_uid) - pod.serving
        return others >= min(workload.replicas, pod.release.available or workload.replicas)

    def _count_serving(self, owner: str | None) -> int:
        family = self._families[owner]
        pods = (*(family[0].pods if family else ()), *self._released.get(owner, ()))
        return len({pod.uid for pod in pods if pod.serving} - self._leaving)

    def _may_get_successor(self, decision: Decision) -> bool:
        """Its own, or an evicted sibling's. Until a pod is released, only the lease's holder knows."""
        if not decision.draining.released or _outlasts_a_boot(decision.request):
            return True
        return self._expects_successor(decision.pod, inf)

    def _next_turn(self, decision: Decision, budget: Budget, end: float) -> float:
        """Until when the budget may yet let the pod go. `kubectl drain` would keep it that long."""
        pod, request, family = decision.pod, decision.request, self._family(decision.pod)
        outlook = self._under(pod.namespace, budget.selector)
        final = end - grace.least_reserve(pod, request, min(LEAST_GRACE, request.notice / 8))
        if outlook is None or family is None:
            return final
        if outlook.overdue >= budget.tolerance(family[0].replicas):
            return final if would_preempt(decision) else -inf
        counted_at = outlook.readied_at + COUNTED_SECONDS
        latest = end + MARGIN_SECONDS / 2
        if (ready_at := outlook.next_ready_at) is not None:
            if ready_at <= latest:
                counted_at = max(counted_at, final, ready_at + COUNTED_SECONDS)
        elif not outlook.unschedulable or request.replacement is ReplacementStatus.COMING:
            counted_at = max(counted_at, min(final, latest - outlook.fastest))
        elif request.replacement is ReplacementStatus.NONE:
            counted_at = max(
                counted_at, min(end - grace.least_reserve(pod, request), latest - outlook.fastest)
            )
        return min(counted_at, latest)

    def _family(self, pod: Pod) -> tuple[Workload, Outlook, str | None] | None:
        """The pod's workload, its outlook, and its pod that may serve the longest."""
        if pod.owner_uid not in self._families:
            self._families[pod.owner_uid] = None
            if workload := self._cache.workload(pod):
                pods = [*workload.pods, *self._released.get(pod.owner_uid, ())]
                outlook = Outlook.of(pods, self._deadlines, self._now)
                self._families[pod.owner_uid] = (workload, outlook, self._last_among(pods))
        return self._families[pod.owner_uid]

    def _find_under(self, namespace: str, selector: Selector | None) -> Outlook | None:
        pods = self._cache.selected(namespace, selector) if selector else ()
        return None if pods is None else Outlook.of(pods, self._deadlines, self._now)

    def _find_last_of(self, namespace: str, selector: Selector) -> str | None:
        return self._last_among(self._cache.selected(namespace, selector) or ())

    def _last_among(self, pods: Iterable[Pod]) -> str | None:
        serving = [pod for pod in pods if pod.serving and pod.uid not in self._leaving]
        return max((self._deadlines.get(pod.node) or inf, pod.uid) for pod in serving)[1] if serving else None
