"""The part of a drain that needs no lease: each pod's last call, and who is past it."""

import functools
from collections.abc import Iterable, Sequence
from math import inf

from spotkeeper.drain.model.decisions import Act, ClusterCache, Decision, DrainingPod, Verdict
from spotkeeper.drain.model.requests import DrainRequest, ReplacementStatus
from spotkeeper.drain.policy import verdicts
from spotkeeper.kube.model.pods import DRAIN_TAINT, Pod
from spotkeeper.kube.model.selectors import Selector

ANSWER_SECONDS = 1

Requests = Iterable[tuple[str, DrainRequest]]  # by node


def schedule(pods: Sequence[DrainingPod], cache: ClusterCache, requests: Requests = ()) -> list[Decision]:
    """A first decision for each pod: its last call, and the verdict of those that are not to be moved.

    A caller that passes only some nodes' pods names the `requests` of all, lest their pods pass for safe.
    """
    servers = _Servers(pods, cache, requests)
    decisions = []
    for draining in pods:
        pod, request, decision = draining.pod, draining.request, Decision(draining)
        if reason := verdicts.reason_to_leave(pod):
            decision.verdict, decision.reason = Verdict.LEAVE, reason
        elif draining.leaving:
            decision.verdict, decision.reason = Verdict.STOPPING, "shutting down"
            if draining.evicting and pod.live and not (draining.stopped or draining.gone_at):
                # A request that hangs must not cost the pod its last call.
                decision.reason = "its eviction is not answered yet"
                decision.last_call = verdicts.last_call(pod, request, sole_server=True) + ANSWER_SECONDS
        else:
            sole = pod.serving and verdicts.may_reserve_less(pod, request) and servers.is_sole(pod)
            decision.last_call = verdicts.last_call(pod, request, sole)
            # Any pod may slip in once just after the cordon.
            if draining.generation >= (1 if pod.constraints.tolerates(DRAIN_TAINT) else 2):
                decision.verdict, decision.reason = Verdict.RETURNED, "it comes back despite the cordon"
                if draining.seen_at > decision.last_call:
                    decision.last_call = inf
        decisions.append(decision)
    return decisions


def enforce(decision: Decision, now: float) -> bool:
    """Make the pod's last call if it is due."""
    request = decision.request
    if now < decision.last_call:
        return False
    if decision.unplaced and request.keep_unplaced and request.replacement is ReplacementStatus.FAILED:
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


class _Servers:
    """For each Service whose Ready pods are all doomed, the one that is to serve the longest."""

    def __init__(self, pods: Sequence[DrainingPod], cache: ClusterCache, requests: Requests):
        self._leaving = {each.pod.uid for each in pods if each.leaving}
        self._deadlines = {node: request.deadline for node, request in requests}
        self._deadlines |= {each.pod.node: each.request.deadline for each in pods}
        self._cache = cache
        self._last_of = functools.cache(self._find_last)

    def is_sole(self, pod: Pod) -> bool:
        """True also while it is not known: a pod that was stopped too soon cannot be brought back."""
        namespace = self._cache.namespace(pod.namespace)
        if namespace is None:
            return True
        selectors = (service.selector for service in namespace.services.selecting(pod.labels))
        return any(self._last_of(pod.namespace, each) in (pod.uid, None) for each in selectors if each)

    def _find_last(self, namespace: str, selector: Selector) -> str | None:
        selected = self._cache.selected(namespace, selector) or ()
        serving = [pod for pod in selected if pod.serving and pod.uid not in self._leaving]
        return max((self._deadlines.get(pod.node) or inf, pod.uid) for pod in serving)[1] if serving else None
