"""Each workload's worst loss among the scenarios of one scope."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from spotkeeper.assess.model.report import Effect, Forecast, Verdict
from spotkeeper.assess.model.terms import Scope
from spotkeeper.assess.policy import explanations, rights
from spotkeeper.assess.policy.allotment import Allotment, Supply
from spotkeeper.assess.policy.cases import Case, worst_of
from spotkeeper.assess.policy.changes import Change
from spotkeeper.assess.policy.hazards import Hazards
from spotkeeper.assess.policy.preemption import Preemption
from spotkeeper.assess.policy.profiles import Profile, WorkloadGroup
from spotkeeper.assess.policy.reuse import Simulations
from spotkeeper.assess.policy.scenarios import Scenario
from spotkeeper.assess.policy.simulation import Gap, SimulationResult
from spotkeeper.kube.model.objects import grouped
from spotkeeper.values import some

MOST_NAMED = 3  # of the missing rights, in one reason
NOT_ON_SPOT = "none of its pods is on a spot node"
UNKNOWN = Effect(verdict=Verdict.UNKNOWN, seconds=None, replica_seconds=None)


class _Worst(NamedTuple):
    effect: Effect
    gap: Gap | None
    case: Case
    waits_for_boot: bool  # it is safe by a replacement, since a rule forbids what has room

    @property
    def rank(self) -> tuple[tuple[float, ...], bool, bool]:
        return self.effect.severity, not self.case.lacks_room, not self.waits_for_boot


class Forecaster:
    def __init__(
        self, supply: Supply, groups: Sequence[WorkloadGroup], simulations: Simulations, hazards: Hazards
    ) -> None:
        self._hazards = hazards
        self._supply, self._simulations, self._preemption = supply, simulations, Preemption(supply)
        ordered = sorted(groups, key=_slowest_first)
        self._group_of = {profile: group for group in ordered for profile in group.profiles}

    def forecasts(self, scenarios: Sequence[Scenario], scope: Scope) -> dict[Profile, Forecast]:
        allotments = [Allotment(scenario, self._supply) for scenario in scenarios]
        everything = (Case(group, each) for each in allotments for group in each.assignments)
        cases = [
            self._with_victims(case)
            for own in grouped(everything, lambda case: case.group).values()
            for case in worst_of(own)
        ]
        cases.sort(key=lambda case: _slowest_first(case.group))
        self._simulations.prepare(cases)
        ours, at_risk = self._worst(cases, self._with_spotkeeper)
        theirs, _ = self._worst(cases, self._simulations.without_spotkeeper)
        spot = {name for scenario in scenarios for name in scenario.nodes}

        def foresee(profile: Profile) -> Forecast:
            worst = ours.get(profile)
            forecast = self._forecast(profile, worst, theirs.get(profile), at_risk.get(profile), scope)
            is_spared = worst and forecast.verdict is Verdict.SAFE
            if is_spared and (hazard := self._hazards.of(profile, spot, forecast.lacks_room)):
                forecast = replace(_unknown(forecast, hazard.reason), fix=hazard.fix)
            return self._as_far_as_seen(profile, worst, forecast, bool(at_risk)) if scenarios else forecast

        return self._simulations.in_halves(
            self._group_of, lambda each: each in ours and ours[each].case.key, foresee
        )

    def _as_far_as_seen(
        self, profile: Profile, worst: _Worst | None, about: Forecast, preempts: bool
    ) -> Forecast:
        """No missing right may hide a loss, nor that a loss is an outage. Budgets decide who is preempted."""
        snapshot = self._supply.snapshot
        is_concerned = worst or preempts
        boot = worst.case.scenario.boot if worst and about.lacks_room else None
        unread = rights.unread(profile, snapshot, boot) if is_concerned else rights.unseen_room(snapshot)
        if not unread:
            return about
        doomed = sum(each.demand.pod.serving for each in worst.case.assignments_of(profile)) if worst else 0
        may_be_outage = doomed >= profile.serving and profile.kind != "Job"
        if about.verdict is Verdict.SAFE or (about.verdict is Verdict.DEGRADED and may_be_outage):
            reason = f"it looks {about}, but you may not list {some(unread, MOST_NAMED)}"
            return replace(_unknown(about, reason), fix=rights.FIX)
        return about

    def _with_victims(self, case: Case) -> Case:
        victims = self._preemption.victims(case)
        return replace(case, victims=victims) if victims else case

    def _worst(
        self, cases: Sequence[Case], drain: Callable[[Case], SimulationResult]
    ) -> tuple[dict[Profile, _Worst], dict[Profile, Case]]:
        """And the workloads that a successor of some case may preempt."""
        worst: dict[Profile, _Worst] = {}
        at_risk: dict[Profile, Case] = {}

        def weigh(case: Case) -> SimulationResult:
            outcome = drain(case)
            told = zip(case.group.profiles, outcome.effects, outcome.gaps, outcome.on_new_node, strict=True)
            for profile, effect, gap, on_new_node in told:
                if effect.verdict is Verdict.SAFE and not case.assignments_of(profile):
                    continue
                waits = on_new_node and effect.verdict is Verdict.SAFE and bool(case.group.rules)
                new = _Worst(effect, gap, case, waits)
                if profile not in worst or new.rank < worst[profile].rank:
                    worst[profile] = new
            return outcome

        for case in cases:
            if hit := list(zip(case.victims, weigh(case).preempted_at, strict=False)):
                for each in self._preemption.as_likely(case, hit[-1][0]):
                    at_risk.setdefault(each.profile, case)
                for group, own in grouped(hit, lambda each: self._group_of[each[0].profile]).items():
                    weigh(Case(group, case.allotment, preempted=own))
        return worst, at_risk

    def _with_spotkeeper(self, case: Case, changes: tuple[Change, ...] = ()) -> SimulationResult:
        outcome = self._simulations.with_spotkeeper(case, changes)
        if not outcome.is_safe and self._goes_last(case.group):
            others = (
                self._simulations.with_spotkeeper(each, exactly=True) for each in self._neighbours(case)
            )
            waiting = replace(case, waits_until=round(max((each.emptied_at for each in others), default=0)))
            return self._simulations.with_spotkeeper(waiting, changes)
        return outcome

    def _goes_last(self, group: WorkloadGroup) -> bool:
        return any(each.pod.critical or each.is_webhook for each in group.profiles)

    def _neighbours(self, case: Case) -> Iterator[Case]:
        nodes = {each.demand.pod.node for each in case.assignments}
        groups = dict.fromkeys(each.group for name in nodes for each in self._supply.demands[name])
        return (Case(group, case.allotment) for group in groups if not self._goes_last(group))

    def _forecast(
        self, profile: Profile, ours: _Worst | None, theirs: _Worst | None, risk: Case | None, scope: Scope
    ) -> Forecast:
        whole = Effect(fewest=profile.serving)
        about = Forecast(
            reason=NOT_ON_SPOT, without=theirs.effect if theirs else whole, fewest=profile.serving
        )
        if ours:
            unplaced = any(each.node is None for each in ours.case.assignments_of(profile))
            lacks_room = not profile.irreplaceable and (unplaced or ours.waits_for_boot)
            about = replace(about, lost=ours.case.scenario.name, lacks_room=lacks_room, **vars(ours.effect))
            about = self._explained(profile, ours, about, scope)
        elif not any(pod.node in self._supply.snapshot.nodes for pod in profile.pods):
            return _unknown(about, "none of its pods has a node now")
        if risk and about.verdict is Verdict.SAFE:
            reason = f"a successor of {risk.group.profiles[0]} finds no room, and may preempt one of its pods"
            fix = f"set {explanations.HEADROOM[scope]}"
            return replace(_unknown(about, reason), lost=risk.scenario.name, fix=fix, needs_headroom=True)
        return about

    def _explained(self, profile: Profile, worst: _Worst, about: Forecast, scope: Scope) -> Forecast:
        effect, gap, case, _ = worst
        if profile.unknown:
            return replace(_unknown(about, profile.unknown), without=UNKNOWN)
        if effect.verdict is Verdict.SAFE and profile.apart and profile.rules:
            return _unknown(about, "its topology rules concern too many workloads to follow")
        if effect.verdict is Verdict.SAFE:
            return replace(about, reason=explanations.why_safe(about.lacks_room))
        replay = partial(self._replay, profile, case)
        if (
            not case.snapshot.sees_room
            and (eased := replay((Change.HEADROOM,))).verdict is not effect.verdict
        ):
            reason = f"no room can be seen. With none: {effect}. With enough: {eased}"
            return replace(_unknown(about, reason), fix=rights.FIX)
        fix, needs_headroom = explanations.fix_for(profile, case, effect, scope, replay)
        reason = explanations.why_not(profile, case, gap)
        return replace(about, reason=reason, fix=fix, needs_headroom=needs_headroom)

    def _replay(self, profile: Profile, case: Case, changes: tuple[Change, ...]) -> Effect:
        if (
            case.victims or case.preempted
        ) and Change.HEADROOM in changes:  # with room, no successor preempts
            case = replace(case, victims=(), preempted=())
        return self._with_spotkeeper(case, changes).effects[case.group.profiles.index(profile)]


def _slowest_first(group: WorkloadGroup) -> float:
    """In this order the most simulations are spared."""
    return -group.profiles[0].start.seconds


def _unknown(about: Forecast, reason: str) -> Forecast:
    without = UNKNOWN if about.without.verdict is Verdict.SAFE else about.without
    return replace(about, reason=reason, needs_headroom=False, without=without, **vars(UNKNOWN))


def in_unseen_zones(alone: Forecast) -> Forecast:
    """Without the Nodes, all that is known of a type and zone is that it costs no less than one node."""
    if alone.verdict in (Verdict.OUTAGE, Verdict.UNKNOWN):
        return replace(alone, needs_headroom=False)
    reason = "you may not list nodes, which tell their types and zones"
    return replace(_unknown(alone, reason), fix=rights.FIX, without=UNKNOWN)
