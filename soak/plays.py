"""Playing a scene: a notice under both drainers at once, or a move by choice."""

import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from soak.histories import History, lag_of
from soak.judge import OURS, THEIRS, Judgement, Outcome, judge_choice, judge_notice
from soak.scenes import SPOT_NOTICE, Kind, Scene
from soak.sites import Site, build
from soak.stage import Stage
from spotkeeper.capacity.model.departures import Cause
from spotkeeper.drain.api import marks
from spotkeeper.drain.examination import blockers
from spotkeeper.drain.model.requests import ARRIVED_SECONDS, DrainRequest, Origin, Phase, ReplacementStatus
from spotkeeper_sandbox.waiting import WaitError, until

KUBECTL_FLAGS = ("--ignore-daemonsets", "--delete-emptydir-data", "--force")
# As in the field. They are shortened with the notice.
FAILED_SECONDS = 6  # until the stack knows that nothing can be bought
REMOVED_SECONDS = 5  # from a machine's death until its Node is removed
AFTERMATH_SECONDS = 20  # for which losses are counted after the last death
SLACK_SECONDS = 15  # beyond what a move should need to end, and its pods to come back

_OUTCOMES = {Phase.DRAINED: Outcome.MADE, Phase.REFUSED: Outcome.UNDONE}

Cue = tuple[float, Callable[[], object]]


@dataclass(frozen=True)
class Play:
    scene: Scene
    histories: dict[str, History]
    judgement: Judgement
    delay: float  # the longest, of our own acts and of the API server

    @property
    def lag(self) -> float:
        lags = (lag_of(w, history) for w in self.scene.workloads for history in self.histories.values())
        return max(self.delay, *lags)


def play_notice(stage: Stage, scene: Scene) -> Play:
    with Site(stage, scene) as ours, Site(stage, scene) as theirs:
        build(ours, theirs)
        histories, delay = reclaim(stage, scene, {OURS: ours, THEIRS: theirs}, AFTERMATH_SECONDS)
    return Play(scene, histories, judge_notice(scene, histories[OURS], histories[THEIRS]), delay)


def reclaim(
    stage: Stage, scene: Scene, sites: dict[str, Site], aftermath: float
) -> tuple[dict[str, History], float]:
    """Warn and kill the doomed nodes of each drainer's copy. Gives what happened, and the longest delay."""
    deaths = {node: at + scene.seconds for node, at in scene.doomed.items()}
    end = max(deaths.values()) + _shortened(scene, aftermath)
    has_daemons = any(workload.kind is Kind.DAEMON_SET for workload in scene.workloads)
    with ExitStack() as commands:
        began = time.time()

        def cues_of(side: str) -> list[Cue]:
            site = sites[side]
            own = (
                _spotkeeper_cues(scene, site, began) if side == OURS else _kubectl_cues(scene, site, commands)
            )
            return [*own, *_cloud_cues(scene, site, deaths, end)]

        def is_over() -> bool:
            """Nothing is left for the reclaim to kill, or for a replacement to start."""
            stage.check()
            now = time.time() - began
            settled = now > (max(deaths.values()) if has_daemons else max(scene.doomed.values())) + 1
            return settled and all(site.is_emptied() and site.is_whole() for site in sites.values())

        with ThreadPoolExecutor() as threads:  # or one copy's machines would always die first
            late = max(threads.map(lambda side: _follow(cues_of(side), began, is_over), sites))
        histories = {side: site.history(began, deaths, end) for side, site in sites.items()}
        return histories, max(late, stage.lag(began))


def play_choice(stage: Stage, scene: Scene) -> Play:
    [node] = scene.doomed
    with Site(stage, scene) as site:
        build(site)
        began, deaths = time.time(), {}
        outcome = _move(stage, scene, site, node)
        if outcome is Outcome.MADE:
            deaths[node] = time.time() - began
            site.kill(node)
            site.remove(node)
        time.sleep(1)  # for the watch to show what was done last
        comeback = SLACK_SECONDS + max(w.replicas * w.start + w.pause + w.stop for w in scene.workloads)
        with suppress(WaitError):  # the judge sees it
            until(site.is_whole, timeout=comeback)
        history, delay = site.history(began, deaths, time.time() - began), stage.lag(began)
    return Play(scene, {OURS: history}, judge_choice(scene, history, outcome), delay)


def _move(stage: Stage, scene: Scene, site: Site, node: str) -> Outcome:
    """As reconcile does it: ask what blocks the move, buy the replacement, and request the drain."""
    if found := blockers(site.plane.member_api, site.node_name(node), seconds=scene.seconds):
        site.note(f"blocked: {'; '.join(map(str, found))}")
        return Outcome.BLOCKED
    request = DrainRequest(
        cause=Cause.RATIO,
        by_choice=True,
        origin=Origin.STACK,
        give_up_at=time.time() + scene.seconds,
        replacement=ReplacementStatus.COMING,
    )
    cues: list[Cue] = [*_boots(scene, site), (0, partial(site.mark, node, request))]
    _follow(cues, time.time(), lambda: False)

    def outcome() -> Outcome | None:
        stage.check()
        progress = marks.progress_of(site.plane.node(site.node_name(node)))
        return _OUTCOMES.get(progress.phase) if progress else None

    try:
        return until(outcome, timeout=scene.seconds + SLACK_SECONDS, every=0.5)
    except WaitError:
        return Outcome.UNDECIDED


def _follow(cues: list[Cue], began: float, is_over: Callable[[], bool]) -> float:
    """Act on each cue at its time. Gives the longest that one was late."""
    late = 0.0
    for at, act in sorted(cues, key=lambda cue: cue[0]):
        while (left := began + at - time.time()) > 0:
            if is_over():
                return late
            time.sleep(min(left, 0.5))
        late = max(late, -left)
        act()
    return late


def _spotkeeper_cues(scene: Scene, site: Site, began: float) -> Iterator[Cue]:
    """The marks that the stack writes, as it learns what becomes of each replacement."""
    boots = [node.boots_at for node in scene.nodes if node.boots_at is not None]
    for n, (node, at) in enumerate(scene.doomed.items()):
        request = DrainRequest(cause=Cause.SPOT, origin=Origin.STACK, deadline=began + at + scene.seconds)
        news = {at: ReplacementStatus.COMING}
        if scene.replacement is ReplacementStatus.COMING:
            news[boots[n] + _shortened(scene, ARRIVED_SECONDS)] = ReplacementStatus.NONE
        elif scene.replacement is ReplacementStatus.FAILED:
            news[at + _shortened(scene, FAILED_SECONDS)] = ReplacementStatus.FAILED
        else:
            news[at] = ReplacementStatus.NONE
        for when, status in news.items():
            if when < at + scene.seconds:
                yield when, partial(site.mark, node, replace(request, replacement=status))


def _kubectl_cues(scene: Scene, site: Site, commands: ExitStack) -> Iterator[Cue]:
    running: dict[str, subprocess.Popen[bytes]] = {}

    def drain(node: str) -> None:
        site.note(f"{node} is given to kubectl drain")
        command = site.plane.kubectl_command("drain", site.node_name(node), *KUBECTL_FLAGS)
        running[node] = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        commands.enter_context(running[node])
        commands.callback(running[node].kill)

    def stop(node: str) -> None:
        if running[node].poll():
            raise subprocess.CalledProcessError(running[node].returncode, running[node].args)
        running[node].kill()

    # Nodes that are warned together are all cordoned first, lest one's pods land on another by a race.
    yield from ((at, partial(site.cordon, node)) for node, at in scene.doomed.items())
    yield from ((at, partial(drain, node)) for node, at in scene.doomed.items())
    yield from ((at + scene.seconds, partial(stop, node)) for node, at in scene.doomed.items())


def _cloud_cues(scene: Scene, site: Site, deaths: dict[str, float], end: float) -> Iterator[Cue]:
    yield from _boots(scene, site)
    for node, at in deaths.items():
        yield at, partial(site.kill, node)
        yield at + _shortened(scene, REMOVED_SECONDS), partial(site.remove, node)
    yield end, partial(site.note, "the count ends")


def _boots(scene: Scene, site: Site) -> list[Cue]:
    return [(node.boots_at, partial(site.boot, node)) for node in scene.nodes if node.boots_at is not None]


def _shortened(scene: Scene, seconds: float) -> float:
    return seconds * scene.seconds / SPOT_NOTICE
