"""One pass over the pods of all marked nodes: what to do with each now, the most urgent first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import inf

from spotkeeper.drain.model.decisions import Act, ClusterCache, Decision, DrainingPod, Verdict
from spotkeeper.drain.model.requests import ReplacementStatus
from spotkeeper.drain.policy import hand_over, last_calls, verdicts
from spotkeeper.drain.policy.hand_over import Allowance, Tally
from spotkeeper.drain.policy.room import Fit, Room
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import HOSTNAME, Constraints
from spotkeeper.kube.model.workloads import Claim, Namespace, Workload

READING = "reading the cluster"
QUEUED = "waiting its turn"
RELEASES_PER_PASS = 128  # more could not be sent before the next, and would only have nodes read for nothing
NO_ROOM = "waiting for a node with room"
LONGEST_PATIENCE = 300  # seconds that a passing obstacle may hold back a pod's eviction

_MOVING = (Verdict.HAND_OVER, Verdict.EVICT)


def plan(
    tenants: Sequence[DrainingPod],
    marked: Collection[str],
    world: ClusterCache,
    now: float,
    held: Collection[str] = (),
) -> list[Decision]:
    """`marked` names all doomed nodes; the pods of those that are `held` are counted, but not moved."""
    return _Pass(last_calls.schedule(tenants, world), marked, world, now).decide(held)


@dataclass(frozen=True, slots=True)
class _Facts:
    namespace: Namespace
    claims: Sequence[Claim]
    needs: Constraints
    tally: Tally | None  # None unless it is a ReplicaSet's pod with a hash


class _Pass:
    def __init__(self, decisions: list[Decision], marked: Collection[str], world: ClusterCache, now: float):
        self._decisions = decisions
        self._world = world
        self._now = now
        self._room = Room(world, marked)
        self._allowance = Allowance()
        self._disrupted: Counter[tuple[str, str]] = Counter()
        self._tallies: dict[str, Tally] = {}
        self._releases = 0
        tenants = [d.tenant for d in decisions if d.verdict in (*_MOVING, Verdict.STOPPING)]
        self._with_apps = {t.pod.node for t in tenants if not (t.gone or t.pod.critical)}
        self._handing_over = {t.pod.namespace for t in tenants if t.released}

        families: dict[str, list[Decision]] = defaultdict(list)
        for decision in decisions:
            pod = decision.tenant.pod
            if pod.owner and pod.template_hash:
                families[pod.owner.uid].append(decision)
            elif pod.owner and decision.verdict is Verdict.STOPPING:
                self._room.expect(pod, verdicts.needs_with(pod, world.claims(pod) or ()))
        for uid, family in families.items():
            if workload := world.workload(family[0].tenant.pod):
                self._tallies[uid] = Tally(workload, family, marked, now)
                self._reserve_for(self._tallies[uid], family[0].tenant.pod)

    def decide(self, held: Collection[str]) -> list[Decision]:
        ordered = self._by_urgency()
        for decision in ordered:
            pod, order = decision.tenant.pod, decision.tenant.order
            facts = self._facts(pod) if decision.verdict in _MOVING else None
            if facts is None or pod.node in held:
                decision.unplaced = True
                decision.wait(decision.reason or READING)
            elif self._now < (order.hold_until or 0):
                decision.wait("the drain is on hold")
            else:
                self._move(decision, facts)
            last_calls.hurry(decision, self._now)
            last_calls.enforce(decision, self._now)
            if facts and decision.act:
                self._book(decision, facts)
        return ordered

    def _reserve_for(self, tally: Tally, pod: Pod) -> None:
        self._room.count(tally.elsewhere)
        if tally.unscheduled > 0:
            self._room.expect(pod, pod.needs, tally.unscheduled)
        if tally.uncreated > 0 and (namespace := self._world.namespace(pod.namespace)):
            self._allowance.spend(pod, namespace, tally.uncreated)

    def _by_urgency(self) -> list[Decision]:
        """The scheduler works through successors in turn, so each workload's first one goes ahead."""
        safe = Counter({uid: tally.safe + tally.released for uid, tally in self._tallies.items()})
        ranked = []
        for decision in sorted(self._decisions, key=lambda each: (each.last_call, each.tenant.pod.name)):
            tenant = decision.tenant
            family = tenant.pod.owner.uid if tenant.pod.owner else ""
            ranked.append(((not tenant.order.forced, safe[family] > 0), decision))
            safe[family] += decision.verdict in _MOVING
        return [decision for _, decision in sorted(ranked, key=lambda each: each[0])]

    def _facts(self, pod: Pod) -> _Facts | None:
        namespace, claims = self._world.namespace(pod.namespace), self._world.claims(pod)
        tally = self._tallies.get(pod.owner.uid) if pod.owner else None
        if namespace is None or claims is None or (pod.template_hash and tally is None):
            return None
        return _Facts(namespace, claims, verdicts.needs_with(pod, claims), tally)

    def _move(self, decision: Decision, facts: _Facts) -> None:
        tenant, pod, tally = decision.tenant, decision.tenant.pod, facts.tally
        decision.budget = next(iter(facts.namespace.budgets.selecting(pod.labels)), None)
        if tally is None:
            self._evict(decision, facts, f"a {pod.owner.kind}'s pod" if pod.owner else "it has no controller")
        elif tenant.released:
            self._finish_hand_over(decision, tally)
        elif not pod.serving:
            self._evict(decision, facts, "not Ready")
        elif obstacle := (
            tenant.unreleasable
            or hand_over.obstacle(pod, tally.workload, facts.namespace, facts.claims)
            or hand_over.creation_failure(tally.workload.replica_set, self._now)
        ):
            self._evict(decision, facts, obstacle)
        elif passing := self._passing_obstacle(decision, facts, tally.workload):
            reason, may_pass = passing
            if may_pass and self._patient(decision):
                decision.verdict = Verdict.HAND_OVER
                decision.wait(reason)
            else:
                self._evict(decision, facts, reason)
        else:
            self._start_hand_over(decision, facts, tally)

    def _passing_obstacle(
        self, decision: Decision, facts: _Facts, workload: Workload
    ) -> tuple[str, bool] | None:
        pod = decision.tenant.pod
        if hand_over.rolling_out(workload):
            return hand_over.ROLLING_OUT, not (workload.deployment and workload.deployment.stalled)
        if lacking := self._allowance.lacking(pod, facts.namespace):
            return lacking, pod.namespace in self._handing_over  # each that finishes frees its share
        return None

    def _patient(self, decision: Decision) -> bool:
        """Half of a pod's time may go on waiting for a hand-over. The rest is kept for its eviction."""
        order = decision.tenant.order
        since = order.since or decision.tenant.seen_at
        end = min(decision.last_call, order.give_up_at or inf)
        return self._now < since + min((end - since) / 2, LONGEST_PATIENCE)

    def _start_hand_over(self, decision: Decision, facts: _Facts, tally: Tally) -> None:
        pod, order, deployment = decision.tenant.pod, decision.tenant.order, tally.workload.deployment
        decision.verdict = Verdict.HAND_OVER
        rules = facts.needs.spacings
        by_zone = any(rule.topology_key != HOSTNAME for rule in rules)
        if not order.forced and deployment and tally.released >= deployment.max_surge:
            return decision.wait("waiting its turn within maxSurge")
        if by_zone and tally.unscheduled > 0 and self._patient(decision):
            return decision.wait("waiting to see where another replica is scheduled")
        if self._releases >= RELEASES_PER_PASS:
            decision.unplaced = True
            return decision.wait(QUEUED)
        # With no node on its way, a Pending successor is what makes an autoscaler buy one.
        eager = order.relief is not ReplacementStatus.COMING and (not rules or (order.forced and not by_zone))
        fit = Fit.YES if eager else self._room.take(pod, facts.needs, beside=True)
        self._releases += fit is not Fit.NO and not decision.tenant.troubled
        if fit is Fit.YES:
            if eager:
                self._room.expect(pod, facts.needs)
            decision.unplaced = eager
            return decision.choose(Act.RELEASE, "starting its successor")
        if fit is Fit.NO and rules:
            return self._evict(decision, facts, "its topology rules allow no second copy")
        decision.unplaced = True
        return decision.wait(NO_ROOM if fit is Fit.NO else READING)

    def _finish_hand_over(self, decision: Decision, tally: Tally) -> None:
        pod, replica_set = decision.tenant.pod, tally.workload.replica_set
        decision.verdict = Verdict.HAND_OVER
        if tally.workload.unreadable:
            return decision.choose(Act.GIVE_BACK, tally.workload.unreadable)
        decision.covered = pod.release is not None and tally.covers(decision)
        if pod.release and (decision.covered or not pod.serving):
            shrunk = decision.covered and tally.replicas < pod.release.replicas
            if shrunk and (not tally.replicas or self._budget_refusal(decision)):
                # A budget that expects more pods than are wanted would refuse for ever.
                return decision.choose(Act.DELETE, "its ReplicaSet no longer wants it")
            done = "its successor is available" if decision.covered else "no longer Ready"
            hindrance = self._hindrance(decision)
            return decision.wait(hindrance) if hindrance else decision.choose(Act.EVICT, done)
        if (
            pod.release
            and tally.uncreated > 0
            and (failure := hand_over.creation_failure(replica_set, self._now))
        ):
            return decision.choose(Act.GIVE_BACK, failure)
        decision.unplaced = tally.unscheduled > 0
        return decision.wait("serving until its successor is available")

    def _evict(self, decision: Decision, facts: _Facts, why: str) -> None:
        pod, order = decision.tenant.pod, decision.tenant.order
        decision.verdict = Verdict.EVICT
        hindrance = self._hindrance(decision)
        # With no node on its way, a pod that serves nobody gains nothing by waiting.
        needs_room = pod.owner is not None and (pod.serving or order.relief is not ReplacementStatus.NONE)
        if needs_room and (not hindrance or (order.keep_unplaced and self._now >= decision.last_call)):
            fit = self._room.take(pod, facts.needs)
            if fit is not Fit.YES:
                decision.unplaced = True
                return decision.wait(f"{why}; {NO_ROOM}" if fit is Fit.NO else READING)
        return decision.wait(f"{why}; {hindrance}") if hindrance else decision.choose(Act.EVICT, why)

    def _hindrance(self, decision: Decision) -> str | None:
        pod = decision.tenant.pod
        if protected := verdicts.annotated_protection(pod.annotations):
            return f"{protected}, so it runs until its last call"
        if pod.critical and pod.node in self._with_apps:
            return "system-critical pods go last"
        return self._budget_refusal(decision)

    def _budget_refusal(self, decision: Decision) -> str | None:
        pod, budget = decision.tenant.pod, decision.budget
        if budget and pod.serving and budget.allowed <= self._disrupted[pod.namespace, budget.name]:
            return f"the budget {budget.name} allows no disruption"
        return None

    def _book(self, decision: Decision, facts: _Facts) -> None:
        """Let the decisions that follow in this pass see this one's effects."""
        pod, tally = decision.tenant.pod, facts.tally
        if tally and decision.act is Act.RELEASE:
            tally.note_release(decision)
            self._allowance.spend(pod, facts.namespace)
            self._handing_over.add(pod.namespace)
        elif tally and decision.act is Act.GIVE_BACK:
            tally.note_give_back(decision)
        else:
            if tally:
                tally.note_stop(decision)
            if decision.budget:
                self._disrupted[pod.namespace, decision.budget.name] += pod.serving
