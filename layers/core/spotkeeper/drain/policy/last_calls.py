"""The part of a drain that needs no lease: each pod's last call, and who is past it."""

from collections.abc import Iterable, Sequence
from math import inf

from spotkeeper.drain.model.decisions import Act, ClusterCache, Decision, DrainingPod, Verdict
from spotkeeper.drain.model.requests import DrainRequest, ReplacementStatus
from spotkeeper.drain.policy import verdicts
from spotkeeper.kube.model.pods import DRAIN_TAINT
from spotkeeper.kube.model.selectors import Selector

ANSWER_SECONDS = 1


def schedule(
    tenants: Sequence[DrainingPod], world: ClusterCache, orders: Iterable[tuple[str, DrainRequest]] = ()
) -> list[Decision]:
    """A first decision for each pod: its last call, and the verdict of those that are not to be moved.

    A caller that passes only some nodes' pods names the `orders` of all, lest their pods pass for safe.
    """
    servers = _Servers(tenants, world, orders)
    decisions = []
    for tenant in tenants:
        pod, decision = tenant.pod, Decision(tenant)
        if reason := verdicts.reason_to_leave(pod):
            decision.verdict, decision.reason = Verdict.LEAVE, reason
        elif tenant.leaving:
            decision.verdict, decision.reason = Verdict.STOPPING, "shutting down"
            if tenant.evicting and pod.live and not (tenant.stopping or tenant.gone):
                # A request that hangs must not cost the pod its last call.
                decision.reason = "its eviction is not answered yet"
                decision.last_call = verdicts.last_call(pod, tenant.order, sole_server=True) + ANSWER_SECONDS
        else:
            sole = pod.serving and verdicts.may_reserve_less(pod, tenant.order) and servers.is_sole(tenant)
            decision.last_call = verdicts.last_call(pod, tenant.order, sole)
            # Any pod may slip in once just after the cordon.
            if tenant.generation >= (1 if pod.needs.tolerates(DRAIN_TAINT) else 2):
                decision.verdict, decision.reason = Verdict.RETURNED, "it comes back despite the cordon"
                if tenant.seen_at > decision.last_call:
                    decision.last_call = inf
        decisions.append(decision)
    return decisions


def enforce(decision: Decision, now: float) -> bool:
    """Make the pod's last call if it is due."""
    order = decision.tenant.order
    if now < decision.last_call:
        return False
    if decision.unplaced and order.keep_unplaced and order.relief is ReplacementStatus.FAILED:
        decision.wait("no node has room, so it runs to the end")
        return False
    decision.choose(Act.LAST_CALL, decision.reason)
    return True


def hurry(decision: Decision, now: float) -> None:
    """Cut the grace of a pod that began to shut down before the deadline was known."""
    tenant, deadline = decision.tenant, decision.tenant.order.deadline
    if decision.verdict is not Verdict.STOPPING or tenant.hurried or tenant.evicting or tenant.gone:
        return
    if deadline is not None and (tenant.pod.deleted_by or 0) > max(deadline, now) + ANSWER_SECONDS:
        decision.choose(Act.DELETE, "its grace would outlast the deadline")


class _Servers:
    """For each Service whose Ready pods are all doomed, the one that is to serve the longest."""

    def __init__(
        self, tenants: Sequence[DrainingPod], world: ClusterCache, orders: Iterable[tuple[str, DrainRequest]]
    ):
        self._leaving = {tenant.pod.uid for tenant in tenants if tenant.leaving}
        self._deadlines = {node: order.deadline for node, order in orders}
        self._deadlines |= {tenant.pod.node: tenant.order.deadline for tenant in tenants}
        self._world = world
        self._last: dict[tuple[str, Selector], str | None] = {}

    def is_sole(self, tenant: DrainingPod) -> bool:
        """True also while it is not known: a pod that was stopped too soon cannot be brought back."""
        pod = tenant.pod
        namespace = self._world.namespace(pod.namespace)
        if namespace is None:
            return True
        selectors = (service.selector for service in namespace.services.selecting(pod.labels))
        return any(self._last_of(pod.namespace, each) in (pod.uid, None) for each in selectors if each)

    def _last_of(self, namespace: str, selector: Selector) -> str | None:
        if (key := (namespace, selector)) not in self._last:
            ranked = [
                (self._deadlines.get(pod.node) or inf, pod.uid)
                for pod in self._world.selected(namespace, selector) or ()
                if pod.serving and pod.uid not in self._leaving
            ]
            self._last[key] = max(ranked)[1] if ranked else None
        return self._last[key]
