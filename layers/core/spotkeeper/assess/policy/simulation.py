"""Simulating one case on a virtual clock: under the drain's own planner, or under plain evictions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil, inf

from spotkeeper.assess.model.report import Effect, Verdict
from spotkeeper.assess.model.terms import AssessmentTerms
from spotkeeper.assess.policy.cases import Case
from spotkeeper.assess.policy.changes import Change
from spotkeeper.assess.policy.profiles import Profile
from spotkeeper.assess.policy.world import PodTimeline, SimulatedCluster
from spotkeeper.drain.model import decisions
from spotkeeper.drain.model.decisions import Act, Decision, DrainingPod
from spotkeeper.drain.model.requests import ARRIVED_SECONDS, ReplacementStatus
from spotkeeper.drain.policy import evictions
from spotkeeper.drain.policy.grace import grace_left
from spotkeeper.drain.policy.withdrawal import PROXY_SECONDS
from spotkeeper.kube.model.pods import Pod

GRAIN_SECONDS = 1  # to which the time of the planner's next act is found
MOMENT = 0.01
RETRY_SECONDS = 5  # of a plain drain, after a budget's refusal
REMOVED_SECONDS = 5  # from a machine's death until spotkeeper has deleted its Node


@dataclass(frozen=True, slots=True)
class Gap:
    """The longest wait from a pod's stop until its successor serves. Times count from the notice."""

    stopped_at: float
    bound_at: float | None
    ready_at: float | None
    waited: bool  # for a node
    handed_over: bool  # or was to be


@dataclass(frozen=True, slots=True)
class SimulationResult:
    """Of each workload of a group, in order."""

    effects: tuple[Effect, ...]
    gaps: tuple[Gap | None, ...]
    on_new_node: tuple[bool, ...]  # a successor of it had to wait for a replacement
    preempted_at: tuple[float, ...]
    emptied_at: float  # by when its pods have left the doomed nodes

    @property
    def is_safe(self) -> bool:
        return all(each.verdict is Verdict.SAFE for each in self.effects)


def with_spotkeeper(case: Case, terms: AssessmentTerms, changes: Collection[Change] = ()) -> SimulationResult:
    world = SimulatedCluster(case, changes, terms.notice, REMOVED_SECONDS)
    drain = _Drain(world, case)
    while not world.is_whole and drain.act():
        pass
    return _outcome(world, case, drain.handed_over)


def without_spotkeeper(case: Case, terms: AssessmentTerms) -> SimulationResult:
    world = SimulatedCluster(case, (), terms.notice, terms.forget_seconds)

    def evict() -> None:
        waiting = [pod for pod in world.on_doomed_nodes() if pod.live]
        for pod in sorted(waiting, key=lambda pod: pod.name):
            if _is_evictable(pod, world):
                world.stop(pod.uid, pod.grace)
        if any(pod.live for pod in world.on_doomed_nodes()) and world.now + RETRY_SECONDS < world.deadline:
            world.at(world.now + RETRY_SECONDS, evict)

    world.at(world.now, evict)
    while not world.is_whole and world.next_at < inf:
        world.advance()
    return _outcome(world, case, ())


def _is_evictable(pod: Pod, world: SimulatedCluster) -> bool:
    """As the API server answers."""
    budgets = world.namespace(pod.namespace).budgets.selecting(pod.labels)
    if not budgets or not pod.started or pod.withdrawn:
        return True
    return len(budgets) == 1 and (budgets[0].allowed > 0 if pod.ready else not budgets[0].keeps_unready(pod))


class _Drain:
    def __init__(self, world: SimulatedCluster, case: Case) -> None:
        self._world = world
        self.handed_over: set[str] = set()
        self._unrouted_at: dict[str, float] = {}
        self._request = case.scenario.request(world.began, world.deadline)
        # The other workloads' pods matter only by being there, so one that is stopping stands for them all.
        nodes = {each.demand.pod.node for each in case.assignments} if case.waits_until else ()
        self._others = [Pod("", "others", f"others/{node}", node) for node in nodes]
        if self._others:
            world.at(world.began + case.waits_until, self._others.clear)
        if self._request.replacement is ReplacementStatus.COMING:
            world.at(world.boots_at + ARRIVED_SECONDS, self._expect_no_more)

    def act(self) -> bool:
        """Go on to the planner's next acts, or else to the world's next event. False if there was neither."""
        world = self._world
        if found := self._next_acts():
            world.now, acts = found
            for decision in acts:
                self._carry_out(decision)
            world.settle()
        elif world.next_at < inf:
            world.advance()
        else:
            return False
        return True

    def _expect_no_more(self) -> None:
        self._request = replace(self._request, replacement=ReplacementStatus.NONE)

    def _next_acts(self) -> tuple[float, list[Decision]] | None:
        """While the world stands still, a planner that acts at some time would act at any later one."""
        world = self._world
        pods = world.on_doomed_nodes()
        if world.now >= world.deadline or not any(pod.live for pod in pods):
            return None
        draining = [
            DrainingPod(
                pod, self._request, world.began, hurried=True, unrouted_at=self._unrouted_at.get(pod.node)
            )
            for pod in pods
        ]
        draining += [DrainingPod(pod, self._request, stopped=True, hurried=True) for pod in self._others]

        def plan(now: float) -> tuple[list[Decision], float]:
            decided = evictions.plan(draining, world.doomed, world, now)
            times = (at for each in decided for at in (each.due, each.last_call) if at > now)
            return [each for each in decided if self._matters(each)], min(times, default=inf)

        early, end = world.now, world.next_at - MOMENT
        acts, due = plan(early)
        late = early
        while not acts:
            if late >= end:
                return None
            early, late = late, min(due, end)
            acts, due = plan(late)
        # Most acts come at a pod's last call, or a few seconds ahead of it.
        for step in (GRAIN_SECONDS, 6 * GRAIN_SECONDS, *[inf] * 8):
            if late - early <= GRAIN_SECONDS + MOMENT:
                break
            middle = max(late - step, (early + late) / 2)
            if sooner := plan(middle)[0]:
                late, acts = middle, sooner
            else:
                early = middle
        return late, acts

    def _matters(self, decision: Decision) -> bool:
        if decision.verdict is decisions.Verdict.HAND_OVER:
            self.handed_over.add(decision.pod.uid)
        if decision.unroutes and decision.pod.node not in self._unrouted_at:
            return True
        if decision.act is Act.EVICT:
            return _is_evictable(decision.pod, self._world)
        return decision.act in (Act.RELEASE, Act.WITHDRAW, Act.DELETE, Act.LAST_CALL)

    def _carry_out(self, decision: Decision) -> None:
        world, pod = self._world, decision.pod
        if decision.unroutes:
            self._unrouted_at.setdefault(pod.node, world.now)
        if decision.act is Act.RELEASE:
            world.release(pod.uid, decision.available)
        elif decision.act is Act.WITHDRAW and decision.withdrawal:
            world.withdraw(pod.uid, decision.withdrawal)
            world.at(world.now + PROXY_SECONDS + MOMENT)
        elif decision.act in decisions.STOPS:
            if decision.verdict is decisions.Verdict.EVICT:
                self.handed_over.discard(pod.uid)
            world.stop(pod.uid, grace_left(pod, self._request, world.now))


def _outcome(world: SimulatedCluster, case: Case, handed_over: Collection[str]) -> SimulationResult:
    profiles, timelines = case.group.profiles, world.timelines.values()
    stops = (world.now + PROXY_SECONDS if each.stopped_at is None else each.stopped_at for each in timelines)
    shutdown = max(each.pod.pre_stop + each.stop.seconds for each in profiles)
    return SimulationResult(
        tuple(effect_of(each, world.counts[each]) for each in profiles),
        tuple(_gap([e for e in timelines if e.profile is each], world, handed_over) for each in profiles),
        tuple(any(e.on_new_node for e in timelines if e.profile is each) for each in profiles),
        tuple(world.preempted_at),
        min(max(stops, default=world.began) + shutdown, world.deadline) - world.began,
    )


def effect_of(profile: Profile, counts: Sequence[tuple[float, int]]) -> Effect:
    """`counts` has how many replicas serve from each moment on. The last holds for ever."""
    fewest = min(serving for _, serving in counts)
    if fewest >= profile.serving:
        return Effect(fewest=fewest)
    spans = [(end - at, serving) for (at, serving), (end, _) in pairwise([*counts, (inf, 0)])]
    short = [(seconds, serving) for seconds, serving in spans if serving < profile.serving]
    # A Job serves nobody, and its work starts again.
    is_down = fewest == 0 and profile.kind != "Job"
    return Effect(
        verdict=Verdict.OUTAGE if is_down else Verdict.DEGRADED,
        seconds=_whole(sum(seconds for seconds, serving in short if not (is_down and serving))),
        replica_seconds=_whole(sum(seconds * (profile.serving - serving) for seconds, serving in short)),
        fewest=fewest,
    )


def _whole(seconds: float) -> int | None:
    return None if seconds == inf else max(1, ceil(seconds - 0.5))


def _gap(
    timelines: Sequence[PodTimeline], world: SimulatedCluster, handed_over: Collection[str]
) -> Gap | None:

    def since_notice(at: float | None) -> float | None:
        return None if at is None else at - world.began

    stopped = [
        (each, each.stopped_at) for each in timelines if each.pod.serving and each.stopped_at is not None
    ]
    if not stopped:
        return None
    worst, stopped_at = max(stopped, key=lambda each: (each[0].ready_at or inf) - each[1])
    waited = worst.bound_at is None or world.began < world.boots_at <= worst.bound_at
    waited &= stopped_at < world.boots_at or worst.pod.uid in handed_over
    times = (since_notice(each) for each in (worst.bound_at, worst.ready_at))
    return Gap(stopped_at - world.began, next(times), next(times), waited, worst.pod.uid in handed_over)
