"""Holding `assess` to what the sandbox then measures: on drawn scenes, and on published manifests."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

from soak import manifests, plays
from soak.histories import History, serving
from soak.judge import OURS, THEIRS, Fault, Judgement
from soak.plays import Play
from soak.scenes import Kind, Scene, Workload
from soak.sites import Site, build
from soak.stage import Stage
from spotkeeper.assess.api import cluster
from spotkeeper.assess.model.report import Effect, Verdict
from spotkeeper.assess.model.snapshot import Snapshot
from spotkeeper.assess.model.terms import AssessmentTerms, Given, Scope
from spotkeeper.assess.policy.assessment import assess

AFTERMATH_SECONDS = 120
PLAIN_DRAIN_EVERY = 4  # one scene in so many is also played under `kubectl drain`
TOLERANCE_SECONDS = 5
LEAST_SHARE = 0.95

WORKLOADS, SAME_VERDICT = "workloads", "with the verdict that was measured"
IN_TIME = f"with that verdict, and its seconds within {TOLERANCE_SECONDS}"
IN_TIME_IF_TOLD = "the same, given each workload's time to stop"


@dataclass(frozen=True)
class Measure:
    verdict: Verdict
    seconds: float = 0
    unfinished: bool = False  # the count ended first

    def __str__(self) -> str:
        return f"{self.verdict} for {self.seconds:.1f} s{' or more' * self.unfinished}"

    def bears_out(self, told: Effect) -> bool:
        if told.verdict is not self.verdict or told.seconds is None:
            return told.verdict is self.verdict and self.unfinished
        late = told.seconds - self.seconds
        return late >= -TOLERANCE_SECONDS and (self.unfinished or late <= TOLERANCE_SECONDS)


def measure(
    counts: Sequence[tuple[float, int]], until: float, replicas: int, is_job: bool = False
) -> Measure:
    """`counts` has how many replicas serve from each moment on."""
    fewest = min(count for _, count in counts)
    if fewest >= replicas:
        return Measure(Verdict.SAFE)
    verdict, enough = (Verdict.OUTAGE, 1) if fewest == 0 and not is_job else (Verdict.DEGRADED, replicas)
    spans = pairwise([*counts, (max(until, counts[-1][0]), 0)])
    seconds = sum(end - at for (at, count), (end, _) in spans if count < enough)
    return Measure(verdict, seconds, unfinished=counts[-1][1] < enough)


def compare(
    judgement: Judgement, side: str, name: str, found: Measure, told: Effect, if_told: Effect
) -> None:
    counts = {
        WORKLOADS: True,
        f"measured as {found.verdict}": True,
        SAME_VERDICT: told.verdict is found.verdict,
        IN_TIME: found.bears_out(told),
        IN_TIME_IF_TOLD: found.bears_out(if_told),
    }
    judgement.counts.update({(what, side): int(count) for what, count in counts.items()})
    detail = f"{name} under {side}: told {told.verdict} for {told.seconds} s, and measured {found}"
    if told.verdict is Verdict.SAFE and found.verdict is not Verdict.SAFE:
        judgement.blame(Fault.CALLED_SAFE, detail)
    elif not found.bears_out(if_told):
        judgement.misses.append(
            f"{detail}; given its time to stop, {if_told.verdict} for {if_told.seconds} s"
        )


def shortfalls(judgements: Sequence[Judgement]) -> Iterator[str]:
    counts = sum((each.counts for each in judgements), Counter[tuple[str, str]]())
    for what in (SAME_VERDICT, IN_TIME_IF_TOLD):
        if counts[what, OURS] < LEAST_SHARE * counts[WORKLOADS, OURS]:
            yield f"under {LEAST_SHARE:.0%} of the workloads: {what}"


def play(stage: Stage, scene: Scene) -> Play:
    with ExitStack() as stack:
        sides = [OURS] if scene.seed % PLAIN_DRAIN_EVERY else [OURS, THEIRS]
        sites = {side: stack.enter_context(Site(stage, scene)) for side in sides}
        build(*sites.values())
        snapshot = _part_of(cluster.read(stage.plane.member_api), sites[OURS].name)
        histories, delay = plays.reclaim(stage, scene, sites, AFTERMATH_SECONDS)
    return Play(scene, histories, judge(scene, snapshot, histories), delay)


def _part_of(snapshot: Snapshot, site: str) -> Snapshot:
    """Other scenes share the control plane."""
    nodes = {name: node for name, node in snapshot.nodes.items() if node.labels.get(manifests.SITE) == site}
    pods = [pod for pod in snapshot.pods if pod.namespace == site]
    return replace(snapshot, nodes=nodes, pods=pods, now=time.time())


def judge(scene: Scene, snapshot: Snapshot, histories: dict[str, History]) -> Judgement:
    """`assess` is told the boot, which has not happened yet, and measures the starts for itself."""
    workloads = [each for each in scene.workloads if each.kind is not Kind.DAEMON_SET]
    terms = AssessmentTerms(
        boot=max(node.boots_at or 0 for node in scene.nodes),
        notice=scene.seconds,
        scope=Scope.NODE if len(scene.doomed) == 1 else Scope.ZONE,
        forget_seconds=plays.REMOVED_SECONDS,
    )
    stops = Given(by_name={f"{snapshot.pods[0].namespace}/{each.name}": each.stop for each in workloads})
    forecasts = [
        {each.name: each.forecast(terms.scope) for each in assess(snapshot, given).workloads}
        for given in (terms, replace(terms, stop=stops))
    ]
    judgement = Judgement()
    for side, history in histories.items():
        for each in workloads:
            told, if_told = (f[each.name] if side == OURS else f[each.name].without for f in forecasts)
            compare(judgement, side, each.name, _measured(each, history), told, if_told)
    return judgement


def _measured(workload: Workload, history: History) -> Measure:
    return measure(serving(workload, history), history.until, workload.replicas, workload.kind is Kind.JOB)
