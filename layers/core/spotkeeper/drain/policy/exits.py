"""What comes before a pod's stop in a drain: its withdrawal, and the waits for its load balancers.

`withdrawal` and `balancers` say what is safe and how long it takes. This fits them to the pod's deadline.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import ceil, inf

from spotkeeper.drain.model.decisions import STOPS, Act, ClusterCache, Decision, Pause, Verdict, Wait
from spotkeeper.drain.policy import balancers, last_calls, waits, withdrawal
from spotkeeper.drain.policy.balancers import Balancing
from spotkeeper.drain.policy.hand_over import Tally
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.workloads import Namespace

READING_SECONDS = 1


def await_reading(decision: Decision, now: float) -> None:
    """A pod that is past its time when it is first seen may yet prove one that can be withdrawn."""
    new = now < decision.draining.seen_at + READING_SECONDS and not decision.draining.kubelet_gone
    if new and decision.exposed and decision.pod.template_hash and decision.pod.ready:
        last_calls.allow_withdrawal(decision)


@dataclass(frozen=True, slots=True)
class Exit:
    """One pod's, in one pass. `over_budget` always means that its budget would refuse its eviction now."""

    decision: Decision
    namespace: Namespace
    tally: Tally
    balancing: Balancing
    cache: ClusterCache
    now: float

    def unused(self) -> int:
        """The replicas that are waited for, since a load balancer does not use them yet."""
        decision = self.decision
        if not (self.balancing.routes and decision.pod.ready) or self._must_leave(inf):
            return 0
        if self.now >= waits.part_of_timeout(decision, decision.since, 1 / 2):
            return 0
        if self.balancing.is_slow and self.now >= waits.end_of_balancing(decision):
            return 0
        insist_since = decision.since if decision.request.by_choice else inf
        return self.balancing.unused(self.tally.successors, insist_since)

    def is_too_slow_in_turn(self) -> bool:
        """Whether the drain would time out if each hand-over waited for the last one's load balancers."""
        routes, tally, deployment = self.balancing.routes, self.tally, self.tally.workload.deployment
        if not (routes and deployment and deployment.max_surge):
            return False
        turns = ceil((tally.released + tally.unreleased) / deployment.max_surge)
        needed = max(turns * (tally.outlook.slowest + each.joining) + each.leaving for each in routes)
        return self.now + needed + self.decision.pod.grace > (self.decision.request.give_up_at or inf)

    def needs_release(self, over_budget: bool) -> bool:
        """Whether it is soon to stop, successor or not. Only a released pod can be withdrawn before that."""
        decision, lead = self.decision, withdrawal.LEAD_SECONDS
        in_time = (
            decision.stops_at - lead - waits.RELEASE_SECONDS
            <= self.now
            < last_calls.latest_stop(decision) - 1
        )
        if (
            not in_time
            or over_budget
            or decision.draining.kubelet_gone
            or last_calls.keeps_unplaced(decision)
        ):
            return False
        return withdrawal.would_help(decision.pod, self.namespace, self.tally.peers)

    def is_being_released(self, over_budget: bool) -> bool:
        """And for the sake of a withdrawal, which its stop must not overtake."""
        decision = self.decision
        begun = Act.RELEASE in (decision.act, decision.draining.busy)
        about_to = decision.verdict is Verdict.HAND_OVER and decision.waits_for is Wait.READING
        return (begun or about_to) and self.needs_release(over_budget)

    def precede_stop(self, over_budget: bool) -> None:
        """Put in place of the pod's stop, whatever that is for, the step that must come first."""
        decision = self.decision
        if self._waits_for_node() or not (decision.pod.ready and decision.exposed):
            return
        if decision.pod.release and decision.act is not Act.GIVE_BACK:
            self._leave_services(over_budget)
        elif self.is_being_released(over_budget):
            last_calls.allow_withdrawal(decision)

    def _must_leave(self, most: float = balancers.LONGEST_LEAD) -> bool:
        """Whether the pod's balancers have only just the time to let go of it."""
        decision = self.decision
        if not (self.balancing.routes and decision.request.forced) or last_calls.is_spared(decision):
            return False
        lead = min(self.balancing.lead(self.tally.successors), most)
        stop = last_calls.latest_stop(decision) if decision.draining.released else decision.last_call
        return lead > 0 and self.now >= stop - lead

    def _waits_for_node(self) -> bool:
        """Under the Local policy a node's last pod is stopped only once the node has left its balancers."""
        decision, tally, balancing = self.decision, self.tally, self.balancing
        draining, pod = decision.draining, decision.pod
        if not (balancing.local and pod.serving) or draining.kubelet_gone or draining.withdrawn:
            return False
        if any(each.node == pod.node and each.uid != pod.uid for each in tally.peers):
            return False
        going = decision.act is Act.EVICT or decision.dispensable
        replaced = decision.covered or balancing.are_served(tally.successors)
        decision.unroutes = (going and replaced) or self._must_leave()
        time_left = decision.last_call - (draining.unrouted_at or self.now)
        if not (going and decision.unroutes) or balancing.is_better_asleep(time_left):
            return False
        limit = waits.part_of_timeout(decision, draining.unrouted_at or decision.since, 3 / 4)
        limit = min(limit, waits.end_of_balancing(decision))
        if self.now >= min(balancing.node_quiet_at(draining.unrouted_at), limit, decision.last_call):
            return False
        decision.wait(balancers.UNROUTING)
        if draining.released:
            tally.stand_down(pod)
        return True

    def _leave_services(self, over_budget: bool) -> None:
        decision, now = self.decision, self.now
        draining, pod = decision.draining, decision.pod
        if draining.busy in (Act.WITHDRAW, Act.REJOIN):
            return decision.wait(Pause.QUEUED)
        if decision.act is Act.ASK:  # were it granted, the pod would stop in its Services
            decision.act = None
        withdrawal.read_ahead(pod, self.namespace, self.cache, now)
        soon = now >= decision.stops_at - withdrawal.LEAD_SECONDS and not last_calls.is_spared(decision)
        if not (decision.act in STOPS or decision.dispensable or soon or self._must_leave()):
            return decision.choose(Act.REJOIN, "it is needed again") if pod.withdrawn else None
        if not (pod.withdrawn or self._may_withdraw(over_budget)):
            return None
        step = self._next_step()
        decision.withdrawal, decision.advice = step.labels, step.advice
        if step.act is Act.EVICT or (step.act is Act.REJOIN and self.tally.has_shrunk(pod)):
            if pod.withdrawn and not (decision.act or decision.budget):
                decision.last_call = decision.due
            return None
        last_calls.allow_withdrawal(decision)
        overrides = step.act is Act.WITHDRAW and over_budget and decision.act is not Act.DELETE
        note = ", at its last call and against its budget" * overrides
        return decision.choose(step.act, step.reason + note if step.reason else Pause.READING)

    def _may_withdraw(self, over_budget: bool) -> bool:
        decision = self.decision
        latest = max(decision.last_call, last_calls.latest_stop(decision))
        if decision.draining.kubelet_gone or self.now >= latest:
            return False
        last = decision.covered and self.now >= decision.last_call - withdrawal.LEAD_SECONDS
        decision.overriding = last or decision.act is Act.DELETE
        # The API server evicts no pod that has several budgets.
        several = len(self.namespace.budgets.selecting(decision.pod.labels)) > 1
        return decision.overriding or not (over_budget or several)

    def _next_step(self) -> withdrawal.Step:
        decision, draining = self.decision, self.decision.draining
        if (peers := self._peers()) is None:
            return withdrawal.Step(None)
        end = decision.request.give_up_at or inf
        unrouted = self.now >= self.balancing.node_quiet_at(draining.unrouted_at)
        latest = waits.end_of_balancing(decision)
        return withdrawal.next_step(
            decision.pod, self.cache, peers, self.now, end, draining.unwithdrawable, unrouted, latest
        )

    def _peers(self) -> Collection[Pod] | None:
        """After a rollout, the pods that serve in its place are another ReplicaSet's."""
        pod = self.decision.pod
        if not self.tally.has_shrunk(pod):
            return self.tally.peers
        services = self.namespace.services.selecting(pod.labels)
        lists = [self.cache.selected(pod.namespace, each.selector) for each in services if each.selector]
        others = (other for each in lists for other in each or () if other.owner_uid != pod.owner_uid)
        return (
            None
            if None in lists
            else [*self.tally.peers, *(p for p in others if p.serving and not p.release)]
        )
