"""One pass over the pods of all marked nodes: what to do with each now, the most urgent first."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import inf

from spotkeeper.drain.model.decisions import (
    Act,
    ClusterCache,
    Decision,
    DrainingPod,
    Pause,
    Verdict,
    Wait,
)
from spotkeeper.drain.model.deferrals import Deferral
from spotkeeper.drain.policy import (
    annotations,
    autoscalers,
    balancers,
    blockers,
    caution,
    exits,
    guarded,
    hand_over,
    last_calls,
    turns,
    verdicts,
    waits,
)
from spotkeeper.drain.policy.balancers import Balancing
from spotkeeper.drain.policy.exits import Exit
from spotkeeper.drain.policy.hand_over import Allowance, Tally
from spotkeeper.drain.policy.room import Fit, Room
from spotkeeper.drain.policy.space import read
from spotkeeper.drain.policy.webhooks import Webhooks
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import HOSTNAME, Constraints
from spotkeeper.kube.model.workloads import Claim, Namespace
from spotkeeper.values import NOTICE_SECONDS

RELEASES_PER_PASS = 128  # more could not be sent before the next, and would only have nodes read for nothing
NO_ROOM = "waiting for a node with room"

_MOVING = (Verdict.HAND_OVER, Verdict.EVICT)


def plan(
    pods: Sequence[DrainingPod],
    marked: Collection[str],
    cache: ClusterCache,
    now: float,
    held: Collection[str] = (),
) -> list[Decision]:
    """`marked` names all doomed nodes; the pods of those that are `held` are counted, but not moved."""
    decisions = last_calls.schedule(pods, cache, now)
    turns.work_back([each for each in decisions if each.verdict in _MOVING])
    decisions = _Pass(decisions, marked, cache, now).decide(held)
    for on_node in grouped((d for d in decisions if d.request.refusable), lambda d: d.pod.node).values():
        caution.hold_back(on_node, now)
    guarded.leave_time_for_budgets(decisions, now)
    return decisions


@dataclass(frozen=True, slots=True)
class _Facts:
    namespace: Namespace
    claims: Sequence[Claim]
    constraints: Constraints
    tally: Tally
    exit: Exit


class _Pass:
    def __init__(self, decisions: list[Decision], marked: Collection[str], cache: ClusterCache, now: float):
        self._decisions, self._cache, self._now = decisions, cache, now
        self._room = Room(cache, marked)
        self._webhooks = Webhooks(decisions, marked, cache)
        self._webhooks.bring_last_calls_forward()
        self._allowance = Allowance()
        self._disrupted: Counter[tuple[str, str]] = Counter()
        self._tallies: dict[str | None, Tally] = {}
        self._releases = 0
        self._backlog = 0
        self._later: list[tuple[Decision, _Facts]] = []
        doomed = [d.draining for d in decisions if d.verdict in (*_MOVING, Verdict.STOPPING)]
        self._with_apps = {
            each.pod.node for each in doomed if not (each.gone_at or self._goes_last(each.pod))
        }
        self._handing_over = {each.pod.namespace for each in doomed if each.released}
        # Another drainer evicts these at once, and their successors need the quota that is freed.
        self._contested = {
            d.pod.namespace
            for d in decisions
            if d.request.guarded and d.verdict in (Verdict.KEPT, Verdict.STOPPING) and not d.pod.template_hash
        }

        for pod in (d.pod for d in decisions if d.verdict is Verdict.STOPPING):
            if pod.owner and not pod.template_hash:
                self._room.expect(pod, verdicts.constraints_of(pod, cache.claims(pod) or ()))
        leaving = {d.pod.uid for d in decisions if d.draining.leaving or d.draining.withdrawn}
        moving = (d for d in decisions if d.verdict is not Verdict.LEAVE)
        for uid, family in grouped(moving, lambda d: d.pod.owner_uid).items():
            if workload := cache.workload(family[0].pod):
                staying = [d for d in family if d.pod.uid not in leaving]
                released = [d.pod for d in staying if d.draining.released]
                owned = [d for d in staying if not d.draining.released]
                self._tallies[uid] = Tally(workload, marked, now, released, owned, leaving)
                if family[0].pod.template_hash:
                    self._reserve_for(self._tallies[uid], family[0].pod, len(staying) < len(family))
                    awaiting = sum((d.request.deadline or inf) <= now + NOTICE_SECONDS for d in owned)
                    self._backlog += awaiting + min(len(released), max(0, self._tallies[uid].unscheduled))

    def decide(self, held: Collection[str]) -> list[Decision]:
        ordered = self._by_urgency()
        for decision in ordered:
            pod, request = decision.pod, decision.request
            facts = self._facts(decision) if decision.verdict in _MOVING else None
            if facts is None or pod.node in held:
                exits.await_reading(decision, self._now)
                decision.wait(decision.reason, Wait.READING if decision.verdict in _MOVING else None, True)
            elif self._now < (request.hold_until or 0):
                stranded = last_calls.keeps_unplaced(decision) and pod.owner is not None
                unplaced = stranded and self._find_room(decision, facts) is not Fit.YES
                decision.wait("the drain is on hold", unplaced=unplaced)
            else:
                self._move(decision, facts)
                self._evict_if_due(decision, facts)
                facts.exit.precede_stop(bool(self._budget_refusal(decision)))
            guarded.leave_stop_to_drainer(decision, self._now)
            autoscalers.keep_from_buying_twice(decision, self._now)
            last_calls.hurry(decision, self._now)
            last_calls.enforce(decision, self._now)
            if facts and decision.act:
                self._book(decision, facts)
        for decision, facts in self._later:  # last, or they would keep room from pods that can go now
            self._find_room_later(decision, facts)
        return ordered

    def _reserve_for(self, tally: Tally, pod: Pod, stopping: bool) -> None:
        self._room.count(tally.elsewhere)
        if tally.unscheduled > 0:
            self._room.expect(pod, pod.constraints, tally.unscheduled)
        if tally.uncreated > 0 and (namespace := self._cache.namespace(pod.namespace)):
            # A pod that is stopping is about to free its part of the quota.
            if tally.at_quota and not stopping and Allowance().lacking(pod, namespace):
                tally.starved = tally.uncreated
            self._allowance.spend(pod, namespace, tally.uncreated)

    def _by_urgency(self) -> list[Decision]:
        """The scheduler works through successors in turn, so each workload's first one goes ahead."""
        safe = Counter({uid: tally.safe + tally.released for uid, tally in self._tallies.items()})
        ranked = []
        for decision in sorted(self._decisions, key=lambda d: (min(d.turn_at, d.due), d.pod.name)):
            family = decision.pod.owner_uid
            needed_by_others = self._webhooks.serves(decision.pod)
            ranked.append(((not decision.request.forced, not needed_by_others, safe[family] > 0), decision))
            safe[family] += decision.verdict in _MOVING
        return [decision for _, decision in sorted(ranked, key=lambda each: each[0])]

    def _facts(self, decision: Decision) -> _Facts | None:
        pod, cache = decision.pod, self._cache
        namespace, claims = cache.namespace(pod.namespace), cache.claims(pod)
        tally = self._tallies.get(pod.owner_uid)
        if namespace is None or claims is None or tally is None or not self._webhooks.known:
            return None
        balancing = Balancing(pod, namespace, cache, self._now)
        way_out = Exit(decision, namespace, tally, balancing, cache, self._now)
        return _Facts(namespace, claims, verdicts.constraints_of(pod, claims), tally, way_out)

    def _move(self, decision: Decision, facts: _Facts) -> None:
        draining, pod, tally = decision.draining, decision.pod, facts.tally
        if not pod.template_hash:
            self._evict(decision, facts, f"a {pod.owner.kind}'s pod" if pod.owner else "it has no controller")
        elif draining.released:
            self._finish_hand_over(decision, facts)
        elif not pod.serving:
            self._evict(decision, facts, "not Ready")
        elif draining.deferral and self._is_barred(decision, draining.deferral):
            return
        elif tally.failure and decision.request.refusable and not tally.at_quota:
            decision.refusal = tally.failure
        elif obstacle := (
            draining.unreleasable
            or hand_over.obstacle(pod, tally.workload, facts.namespace, facts.claims)
            or tally.failure
        ):
            self._evict(decision, facts, obstacle)
        elif tally.workload.rolling_out:
            stalled = tally.workload.deployment and tally.workload.deployment.stalled
            self._wait_or_evict(decision, facts, hand_over.ROLLING_OUT, may_pass=not stalled)
        elif lacking := self._allowance.lacking(pod, facts.namespace):
            # Each hand-over that finishes frees its part of the quota.
            may_pass = pod.namespace in self._handing_over and pod.namespace not in self._contested
            self._wait_or_evict(decision, facts, lacking, may_pass=may_pass)
        else:
            self._start_hand_over(decision, facts)

    def _is_barred(self, decision: Decision, deferral: Deferral) -> bool:
        if (around := blockers.surroundings(decision.pod, self._cache)) is None:
            decision.wait(Pause.READING, Wait.READING, unplaced=True)
        elif why := blockers.under_guard(decision.pod, around, deferral, self._now):
            guarded.let_go(decision, why)
        return around is None or decision.act is Act.LET_GO

    def _wait_or_evict(self, decision: Decision, facts: _Facts, obstacle: str, *, may_pass: bool) -> None:
        if may_pass and waits.for_obstacle(decision, self._now):
            decision.verdict = Verdict.HAND_OVER
            return decision.wait(obstacle)
        return self._evict(decision, facts, obstacle)

    def _start_hand_over(self, decision: Decision, facts: _Facts) -> None:
        pod, request, tally = decision.pod, decision.request, facts.tally
        deployment, rules = tally.workload.deployment, facts.constraints.topology_rules
        decision.verdict, decision.available = Verdict.HAND_OVER, tally.baseline
        by_zone = any(rule.topology_key != HOSTNAME for rule in rules)
        # One that waits for its node to leave load balancers may be waiting for this one's own node.
        overlaps = facts.exit.balancing.local or facts.exit.is_too_slow_in_turn()
        surge = min(tally.released, tally.missing) if overlaps else tally.released
        if request.refusable and deployment and surge >= deployment.max_surge:
            self._later += [(decision, facts)] * request.by_choice
            return decision.wait(
                "waiting its turn within maxSurge", None if self._goes_last(pod) else Wait.SUCCESSOR
            )
        if by_zone and tally.unscheduled > 0 and waits.for_obstacle(decision, self._now):
            if tally.outlook.unschedulable:
                last_calls.expect_no_successor(decision, for_want_of_room=True)
            return decision.wait("waiting to see where another replica is scheduled", Wait.SCHEDULING)
        if self._releases >= RELEASES_PER_PASS:
            return decision.wait(Pause.QUEUED, Wait.READING, unplaced=True)
        # With no node on its way, a Pending successor is what makes an autoscaler buy one.
        eager = not waits.for_replacement(decision, tally.outlook, self._backlog, self._now)
        eager = eager and not autoscalers.awaits_purchase(decision, self._backlog, self._now)
        lone = tally.replicas == 1 and not hand_over.may_be_in_its_own_way(facts.constraints)
        eager = eager and (not rules or lone or not (request.refusable or by_zone))
        fit = Fit.YES if eager else self._find_room(decision, facts, beside=True)
        if fit is Fit.NO and not rules:
            last_calls.expect_no_successor(decision, for_want_of_room=True)
            if eager := facts.exit.needs_release(bool(self._budget_refusal(decision))):
                fit = Fit.YES
        elif fit is Fit.NO and request.guarded and (alone := self._find_room(decision, facts)) is not Fit.YES:
            # It is room that it lacks, and not a rule that forbids a second copy.
            if alone is Fit.UNKNOWN or guarded.drainer_buys(decision):
                return _wait_for_room(decision, alone)
            fit, eager = Fit.YES, True
        self._releases += fit is not Fit.NO and not decision.draining.failures
        if fit is Fit.YES:
            if eager:
                self._room.expect(pod, facts.constraints)
            decision.unplaced, decision.waits_for = eager, Wait.SCHEDULING
            return decision.choose(Act.RELEASE, "starting its successor")
        if fit is Fit.NO and rules:
            return self._evict(decision, facts, "its topology rules allow no second copy")
        return _wait_for_room(decision, fit)

    def _finish_hand_over(self, decision: Decision, facts: _Facts) -> None:
        pod, request, tally = decision.pod, decision.request, facts.tally
        decision.verdict = Verdict.HAND_OVER
        if tally.workload.unreadable:
            return self._give_back(decision, facts, tally.workload.unreadable)
        decision.covered = pod.release is not None and tally.covers(pod, request.deadline)
        if decision.covered and not tally.covers(pod, request.deadline, facts.exit.unused()):
            decision.covered = False
            return decision.wait(balancers.UNUSED, Wait.SUCCESSOR)
        if pod.release and (decision.covered or not pod.ready):
            shrunk = decision.covered and tally.has_shrunk(pod)
            if shrunk and (not tally.replicas or self._budget_refusal(decision)):
                # A budget that expects more pods than are wanted would refuse for ever.
                return decision.choose(Act.DELETE, "its ReplicaSet no longer wants it")
            return self._stop_released(
                decision, "its successor is available" if pod.ready else "no longer Ready"
            )
        if pod.release and tally.uncreated > 0 and tally.failure:
            if not request.refusable:
                return self._give_back(decision, facts, tally.failure)
            decision.refusal = tally.failure
            return decision.wait(tally.failure)
        if pod.release and not waits.for_successor(decision, tally, self._now):
            return self._stop_released(decision, "its successor does not turn Ready beside it")
        unplaced = tally.unscheduled > 0
        return decision.wait(
            "serving until its successor is available",
            Wait.SCHEDULING if unplaced else Wait.SUCCESSOR,
            unplaced,
        )

    def _give_back(self, decision: Decision, facts: _Facts, why: str) -> None:
        if decision.draining.unreleasable:
            self._evict(decision, facts, decision.draining.unreleasable)
        else:
            decision.choose(Act.GIVE_BACK, why)

    def _stop_released(self, decision: Decision, why: str) -> None:
        if decision.request.guarded and not decision.covered:
            return guarded.let_go(decision, why)
        decision.dispensable = not annotations.pod_protection(decision.pod, self._now)
        if hold := self._hold(decision):
            return decision.wait(hold)
        return self._evict_or_ask(decision, why)

    def _evict(self, decision: Decision, facts: _Facts, why: str) -> None:
        pod, tally = decision.pod, facts.tally
        if decision.request.guarded:
            return guarded.let_go(decision, why)
        decision.verdict = Verdict.EVICT
        refusal, follows = (
            self._budget_refusal(decision),
            waits.for_sibling(decision, tally, facts.exit.unused()),
        )
        if not follows or tally.outlook.unschedulable:
            last_calls.expect_no_successor(decision, for_want_of_room=follows)
        pressed = self._now >= min(decision.turn_at, decision.due)
        needs_room = waits.for_room(decision, self._now)
        if needs_room and not decision.request.by_choice and facts.constraints.self_affine:
            follows = follows and not tally.outlook.unschedulable  # they may be waiting for it to leave
        if not pressed and (hold := self._hold(decision)):
            return decision.wait(f"{why}; {hold}")
        if not pressed and (refusal or follows) and needs_room:
            self._later.append((decision, facts))
            if refusal:
                return self._wait_for_budget(decision, f"{why}; {refusal}")
        if not pressed and follows and not refusal:
            return decision.wait(f"{why}; waiting for another replica to serve again")
        if needs_room and (fit := self._find_room(decision, facts)) is not Fit.YES:
            return _wait_for_room(decision, fit, f"{why}; ")
        if not (needs_room or refusal or pod.template_hash) and pod.owner:
            self._room.expect(pod, facts.constraints)
        lone = tally.replicas == 1 and pod.serving and not annotations.is_safe_to_evict(pod)
        if decision.request.by_choice and lone:
            decision.refusal = f"{blockers.LAST_REPLICA}, and cannot be handed over ({why})"
            return decision.wait(why)
        return self._evict_or_ask(decision, why)

    def _find_room(self, decision: Decision, facts: _Facts, beside: bool = False) -> Fit:
        if decision.request.by_choice:
            return self._room.take(decision.pod, facts.constraints, beside, spared=self._is_relied_on)
        return self._room.take(decision.pod, facts.constraints, beside, together=True)

    def _is_relied_on(self, pod: Pod) -> bool:
        """Whatever its priority, such a pod does more than hold room."""
        namespace = read(self._cache.namespace(pod.namespace))
        return bool(namespace.services.selecting(pod.labels) or namespace.budgets.selecting(pod.labels))

    def _find_room_later(self, decision: Decision, facts: _Facts) -> None:
        """A pod whose turn has not come is asked for, and its drain goes on, only if it has a place."""
        if decision.act is not None or (decision.request.forced and not decision.over_budget):
            return
        fit = self._find_room(decision, facts)
        if fit is Fit.YES and decision.over_budget:
            decision.act = Act.ASK
        # A topology rule counts the siblings that will have gone by then.
        elif fit is not Fit.YES and not (decision.request.forced or facts.constraints.topology_rules):
            _wait_for_room(decision, fit)

    def _evict_if_due(self, decision: Decision, facts: _Facts) -> None:
        if not decision.budget or self._now < decision.due or last_calls.is_spared(decision):
            return
        refused = bool(self._budget_refusal(decision))
        if facts.exit.is_being_released(refused):
            return
        # A release that the budget leaves time for is worth more than asking in vain.
        if decision.act is None or (decision.act is Act.RELEASE and not refused):
            self._evict_or_ask(decision, "it needs the rest of its time to shut down")

    def _evict_or_ask(self, decision: Decision, why: str) -> None:
        if refusal := self._budget_refusal(decision):
            self._wait_for_budget(decision, f"{why}; {refusal}")
            decision.act = Act.ASK
        else:
            decision.choose(Act.EVICT, why)

    def _wait_for_budget(self, decision: Decision, reason: str) -> None:
        spent = decision.budget is not None and decision.budget.allowed <= 0
        decision.wait(reason, Wait.BUDGET if spent and not decision.covered else None)
        decision.over_budget = True

    def _hold(self, decision: Decision) -> str | None:
        pod = decision.pod
        if protected := annotations.pod_protection(pod, self._now):
            return f"{protected}, so it runs for as long as it can"
        if self._webhooks.is_needed(decision):
            return "the pods of an admission webhook go last"
        if pod.critical and pod.node in self._with_apps:
            return "system-critical pods go last"
        return None

    def _goes_last(self, pod: Pod) -> bool:
        return pod.critical or self._webhooks.serves(pod)

    def _budget_refusal(self, decision: Decision) -> str | None:
        pod, budget = decision.pod, decision.budget
        asks = pod.serving and not decision.booked
        if budget and asks and budget.allowed <= self._disrupted[pod.namespace, budget.name]:
            return f"the budget {budget.name} allows no disruption"
        return None

    def _book(self, decision: Decision, facts: _Facts) -> None:
        """Let the decisions that follow in this pass see this one's effects."""
        pod = decision.pod
        if decision.act in (Act.ASK, Act.REJOIN, Act.PROTECT):
            return
        facts.tally.note(decision)
        if decision.act is Act.RELEASE:
            self._allowance.spend(pod, facts.namespace)
            self._handing_over.add(pod.namespace)
        elif decision.act is not Act.GIVE_BACK and decision.budget:
            self._disrupted[pod.namespace, decision.budget.name] += pod.serving and not decision.booked


def _wait_for_room(decision: Decision, fit: Fit, why: str = "") -> None:
    if fit is Fit.UNKNOWN:
        decision.wait(Pause.READING, Wait.READING, unplaced=True)
    else:
        decision.wait(why + NO_ROOM, Wait.ROOM, unplaced=True)
