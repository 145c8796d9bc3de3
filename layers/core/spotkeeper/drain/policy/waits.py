"""Whether a pod goes on waiting. No wait is unbounded, or outlives its purpose."""

from math import inf

from spotkeeper.drain.model.decisions import Decision
from spotkeeper.drain.model.requests import ReplacementStatus
from spotkeeper.drain.policy import grace, queues, turns
from spotkeeper.drain.policy.hand_over import Tally
from spotkeeper.drain.policy.last_calls import (
    BOOT_SECONDS,
    awaits_replacement,
    keeps_unplaced,
    latest_stop,
    would_preempt,
)
from spotkeeper.drain.policy.outlook import SLOW_START_SECONDS, Outlook, patience_for

LONGEST_PATIENCE = 300
PROGRESS_SECONDS = 600  # after which Kubernetes by default calls a rollout failed
UNHEARD_SECONDS = 30  # for room to appear by itself, before a Pending pod is left to ask for it
RELEASE_SECONDS = 3  # for a successor to be created and scheduled


def for_obstacle(decision: Decision, now: float) -> bool:
    """Half of a pod's time may go on waiting for a hand-over. The rest is kept for its eviction."""
    end = min(decision.last_call, decision.request.give_up_at or inf)
    patient = now < decision.since + min((end - decision.since) / 2, LONGEST_PATIENCE)
    return patient and now < max(decision.turn_at, decision.since + decision.request.notice / 8)


def part_of_timeout(decision: Decision, began: float, part: float) -> float:
    """When a drain that was asked for ends a wait for a load balancer. A move by choice is undone instead."""
    if decision.request.by_choice or (end := decision.request.give_up_at) is None:
        return inf
    return min(began + (end - began) * part, end_of_balancing(decision))


def end_of_balancing(decision: Decision) -> float:
    """When a pod that waits for a load balancer must stop, to have its SIGTERM and to be gone in time."""
    pod, request = decision.pod, decision.request
    if request.deadline is not None:
        end, reserve = request.deadline, float(pod.pre_stop + grace.LEAST_GRACE)
    elif request.give_up_at is None or request.by_choice:
        return inf
    else:
        end, reserve = request.give_up_at, max(pod.pre_stop, (request.give_up_at - decision.since) / 2)
    return end - grace.MARGIN_SECONDS - min(grace.grace_of(pod, request), reserve)


def for_replacement(decision: Decision, outlook: Outlook, backlog: int, now: float) -> bool:
    """Whether a release waits for the node that is on its way, so that no autoscaler buys a second.

    `backlog` counts the successors, of all workloads, that have yet to be given a node.
    """
    if not awaits_replacement(decision):
        return False
    if would_preempt(decision) and decision.budget and decision.budget.allowed < 1:
        return True  # `kubectl drain` would leave it, and so the pod that it would preempt
    # Any later, only room that we cannot see would be in time.
    created_at = now + RELEASE_SECONDS + queues.seconds_to_create(backlog)
    return created_at + outlook.fastest < latest_stop(decision)


def for_room(decision: Decision, now: float) -> bool:
    """Whether a pod that can only be evicted serves on while no node could take it."""
    pod, request = decision.pod, decision.request
    if pod.owner is None:
        return False
    if keeps_unplaced(decision):
        return True
    if now >= min(decision.turn_at, decision.due):
        return False
    if request.replacement is not ReplacementStatus.NONE:
        return True
    # No node is on its way, and no autoscaler buys one for a pod that it cannot see.
    if not pod.serving or decision.turn_at < inf:
        return False
    left = min(decision.due, request.give_up_at or inf) - decision.since
    too_short = left < (BOOT_SECONDS if request.forced else UNHEARD_SECONDS + SLOW_START_SECONDS)
    return too_short or now < decision.since + UNHEARD_SECONDS


def for_sibling(decision: Decision, tally: Tally, unused: int) -> bool:
    """Whether an eviction waits for replicas that are down. An overdue one holds up only a move by choice."""
    pod, request = decision.pod, decision.request
    if tally.replicas <= 1 or not pod.serving:
        return False
    down = tally.replicas - tally.available + unused
    hopeless = 0 if request.by_choice else tally.outlook.overdue + tally.starved
    return down - hopeless >= turns.most_down(pod, request, tally.replicas, decision.budget)


def for_successor(decision: Decision, tally: Tally, now: float) -> bool:
    """Whether a released pod serves on for a successor that is overdue, and may need a lock that it holds."""
    request, deployment, outlook = decision.request, tally.workload.deployment, tally.outlook
    if request.by_choice or deployment is None or tally.unscheduled > 0:
        return True
    waited = min(outlook.shortest_start, now - decision.since)  # the cluster's clock may differ from ours
    time = (request.deadline or request.give_up_at or inf) - decision.since
    available = tally.available + decision.draining.withdrawn
    if available > tally.replicas - deployment.max_unavailable:  # a rollout would go on
        return waited <= patience_for(outlook.slowest, min(SLOW_START_SECONDS, time / 2))
    return not request.forced or waited <= patience_for(outlook.slowest, PROGRESS_SECONDS)
