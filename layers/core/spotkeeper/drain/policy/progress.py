"""How far one node's drain has come, judged from the decisions about its pods."""

from collections.abc import Sequence
from dataclasses import replace

from spotkeeper.drain.model.decisions import HOLDING, Act, Decision, Verdict
from spotkeeper.drain.model.requests import DrainRequest, Override, Phase, PodReport, Progress
from spotkeeper.drain.policy.grace import stop_by
from spotkeeper.drain.policy.routing import Routing, keeps_node_in
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.pods import DRAIN_TAINT

MAX_REPORTS = 50  # with MAX_REASON, keeps the annotation far below the 256 KiB that a Node's may take
MAX_REASON = 300
NAMED = 3
DETACH_SECONDS = 60

STAYING = (Verdict.RETURNED, Verdict.ABANDONED)  # on a node that counts as drained


def remaining(decisions: Sequence[Decision]) -> list[Decision]:
    return [each for each in decisions if each.verdict in HOLDING and not _is_gone(each)]


def _is_gone(decision: Decision) -> bool:
    """A StatefulSet makes the successor only now, and a move by choice must see whether it comes back."""
    may_return = decision.request.by_choice and decision.pod.constraints.tolerates(DRAIN_TAINT)
    return decision.draining.gone_at is not None and not may_return


def summary(reasons: Sequence[str]) -> str:
    more = f"; and {len(reasons) - NAMED} more" if len(reasons) > NAMED else ""
    return "; ".join(reason[:MAX_REASON] for reason in reasons[:NAMED]) + more


def _overrides(left: Sequence[Decision]) -> tuple[Override, ...]:
    """The budgets that could not let their pods go now, whatever those are waiting for."""
    staying = (d for d in left if d.request.forced and not d.draining.leaving)
    counted = (d for d in staying if d.pod.serving or d.draining.failures)
    found = []
    for pods in grouped(counted, lambda d: d.budget and (d.pod.namespace, d.budget.name)).values():
        if (budget := pods[0].budget) and len(pods) > budget.allowed:
            at = round(min(each.last_call for each in pods))
            found.append(Override(namespace=pods[0].pod.namespace, budget=budget.name, at=at))
    return tuple(sorted(found, key=lambda each: (each.namespace, each.budget))[:MAX_REPORTS])


def advance(
    before: Progress,
    request: DrainRequest,
    decisions: Sequence[Decision],
    now: float,
    routing: Routing,
    *,
    called: bool,
    detaching: bool,
) -> Progress:
    """`called`: a last call was made on the node. `detaching`: its pods' volumes are worth waiting for."""
    left = sorted(remaining(decisions), key=lambda each: each.verdict is Verdict.STOPPING)
    returned = [each for each in decisions if each.verdict in STAYING]
    depended_on = keeps_node_in(left, routing, called=called)
    if request.guarded:  # the node is its drainer's to take out, unless a hand-over cannot end without that
        kept = [each for each in decisions if each.verdict is Verdict.KEPT]
        depended_on = not any(d.unroutes for d in left) or keeps_node_in(left + kept, routing, called=False)
    ending = now >= stop_by(request, 0)
    reports = (
        PodReport(namespace=d.pod.namespace, name=d.pod.name, verdict=d.verdict, reason=d.reason[:MAX_REASON])
        for d in (returned + left)[:MAX_REPORTS]
    )
    unrouted_at = before.unrouted_at or (now if ending or not depended_on else None)
    progress = Progress(
        unrouted_at=unrouted_at, pods=tuple(reports), overrides=_overrides(left), cut_off=before.cut_off
    )
    if request.guarded:  # `guarded.is_over` ends it
        return progress
    out_of_time = now >= (request.deadline or request.give_up_at or float("inf"))
    if not left:
        if detaching and not out_of_time:
            return replace(progress, reason="waiting for volumes to detach")
        if routing.lingers and not (out_of_time or before.drained_at):
            return replace(progress, reason="waiting for load balancers to let go of it")
        return replace(progress, phase=Phase.DRAINED, drained_at=before.drained_at or now)
    if not out_of_time or any(
        each.act is not None and each.act is not Act.ASK for each in left if request.forced
    ):
        return progress
    stuck = summary([f"{each.pod}: {each.reason}" for each in left])
    if request.forced:
        return replace(progress, phase=Phase.OVERDUE, reason=f"the deadline passed: {stuck}")
    # The machine may be on its way out by now, so a late pod is evicted rather than the drain undone.
    if before.drained_at:
        return replace(progress, drained_at=before.drained_at)
    return replace(progress, phase=Phase.REFUSED, reason=f"timed out: {stuck}")
