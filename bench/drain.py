"""`spotkeeper drain` beside `kubectl drain`, both as commands, on one control plane."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench._bystanders import add_bystanders
from bench._side_by_side import side_by_side
from bench.rows import Row
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.cluster.objects import budget, deployment, service
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.cluster.reset import reset

REPEATS = 2
START, STOP = 3, 0.5
DEFAULT_RATE, RAISED_RATE = 20, 200
PEER = "`kubectl drain`"
HEADLINE = f"a node of 110 pods that start in {START} s, with a spare node, at Kubernetes' default rates"
# A child's peak memory starts from its parent's, so the command is started from a small process.
MEASURED = """
import resource, subprocess, sys, time
started = time.monotonic()
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

Command = Callable[[ControlPlane], Sequence[str | Path]]


@dataclass(frozen=True)
class Scene:
    title: str
    objects: list[Json]
    rate: int = RAISED_RATE
    sooner: float | None = None  # the target: this many times sooner than the peer
    hands_over: bool = True


@dataclass(frozen=True)
class Result:
    seconds: float
    lost: float
    megabytes: float


SINGLES = [deployment(f"single-{n}") for n in range(10)]
FULL_NODE = [deployment(f"app-{n}", 5) for n in range(22)]
SERVICES = [service(f"app-{n}") for n in range(22)]
EVICTED = [deployment(f"app-{n}", 5, strategy={"type": "Recreate"}) for n in range(22)]
USUAL = Scene("110 pods, controllers at the default rate", FULL_NODE, DEFAULT_RATE, sooner=2)
FULL = Scene("110 pods", FULL_NODE, sooner=3)
FEW = Scene("10 single replicas", SINGLES)
COMPARED = [
    USUAL,
    FULL,
    Scene("110 pods that can only be evicted", EVICTED, sooner=8, hands_over=False),
    FEW,
    Scene(
        "6 replicas under a budget of 1", [deployment("web", 6), budget("web", maxUnavailable=1)], sooner=4
    ),
]
SERVED = Scene("110 pods in 22 Services", FULL_NODE + SERVICES)


def ours(cluster: ControlPlane) -> Sequence[str | Path]:
    command = Path(sys.executable).with_name("spotkeeper")
    return [command, "drain", "doomed", "--kubeconfig", cluster.kubeconfig, "--deadline", "120"]


def theirs(cluster: ControlPlane) -> Sequence[str | Path]:
    return cluster.kubectl_command(
        "drain", "doomed", "--ignore-daemonsets", "--delete-emptydir-data", "--force"
    )


def run(repeats: int) -> Iterator[Row]:
    # kubectl waits for its own rate limit, so its runs can overlap. Ours have the machine to themselves.
    peers = side_by_side({each.title: partial(_peer_runs, each, repeats) for each in COMPARED}, 1)
    results = {}
    for rate in (DEFAULT_RATE, RAISED_RATE):
        with ControlPlane(pod_stop=STOP, controller_rate=rate) as cluster:
            for scene in (each for each in (*COMPARED, SERVED) if each.rate == rate):
                results[scene.title] = [_play(cluster, scene, ours) for _ in range(repeats)]
    for scene in COMPARED:
        yield from _compare(scene, results[scene.title], peers[scene.title][0])
    few, full, served = ([each.seconds for each in results[scene.title]] for scene in (FEW, FULL, SERVED))
    for title, added, most in (
        (f"{FEW.title}, beyond the pods' own start and stop", [each - START - STOP for each in few], 1),
        (f"{SERVED.title}, beyond the same with none", [a - b for a, b in zip(served, full, strict=True)], 3),
    ):
        met = statistics.median(added) <= most
        yield Row(title, "s", added, target=f"at most {most} s", met=met, table="time added")
    yield from _by_cluster_size(repeats)


def _peer_runs(scene: Scene, repeats: int) -> list[Result]:
    with ControlPlane(pod_stop=STOP, controller_rate=scene.rate) as cluster:
        return [_play(cluster, scene, theirs) for _ in range(repeats)]


def _play(cluster: ControlPlane, scene: Scene, command: Command) -> Result:
    reset(cluster.api)
    _place(cluster, scene.objects)
    cluster.add_node("spare")
    # For the controllers to post the set-up's Events and refill their rate limiters.
    time.sleep(8 if scene.rate == DEFAULT_RATE else 2)
    return _drain(cluster, command)


def _place(cluster: ControlPlane, objects: list[Json]) -> None:
    cluster.kubelet.start_seconds = 0
    cluster.add_node("doomed")
    cluster.apply(*objects)
    cluster.settle()
    cluster.kubelet.start_seconds = START


def _drain(cluster: ControlPlane, command: Command) -> Result:
    with Meter(cluster, "default") as meter:
        argv = [sys.executable, "-S", "-c", MEASURED, *command(cluster)]
        done = subprocess.run(argv, capture_output=True, text=True)
        if done.returncode or cluster.pods(node="doomed"):
            raise RuntimeError(f"the node was not emptied: {done.stderr}")
        cluster.settle("default")
    seconds, peak = map(float, done.stdout.split())
    return Result(seconds, meter.replica_seconds_lost, peak / (2**20 if sys.platform == "darwin" else 2**10))


def _compare(scene: Scene, mine: list[Result], peer: list[Result]) -> Iterator[Row]:
    def row(table: str, field: str, unit: str) -> Row:
        ours, theirs = ([getattr(each, field) for each in side] for side in (mine, peer))
        headline = f"{HEADLINE}: {table}"
        return Row(scene.title, unit, ours, theirs, PEER, table=table, headline=headline * (scene is USUAL))

    took, lost = row("time to empty", "seconds", "s"), row("replica-seconds lost", "lost", "")
    if scene.sooner:
        met = statistics.median(took.peer) >= scene.sooner * statistics.median(took.ours)
        took = replace(took, target=f"at most {1 / scene.sooner:.3g}x", met=met)
    yield took
    yield replace(lost, target="0", met=not any(lost.ours)) if scene.hands_over else lost


def _by_cluster_size(repeats: int) -> list[Row]:
    """The bystanders share the drained pods' namespace, and fill their nodes."""
    # Half are evicted, which makes the drain look for room.
    objects = SINGLES + [deployment(f"evicted-{n}", strategy={"type": "Recreate"}) for n in range(10)]
    results: list[list[Result]] = []
    with ControlPlane(pod_stop=STOP) as cluster:
        for node_numbers in (range(1), range(1, 100)):
            add_bystanders(cluster, node_numbers)
            results.append([])
            for _ in range(repeats):
                _place(cluster, objects)
                cluster.add_node("spare")
                results[-1].append(_drain(cluster, ours))
                cluster.kubectl("delete", "deployments", "--all", "--cascade=foreground")
                cluster.kubectl("delete", "nodes", "doomed", "spare")
    rows = []
    for field, what, unit in (("seconds", "time", "s"), ("megabytes", "memory", "MB")):
        small, large = ([getattr(each, field) for each in group] for group in results)
        met = statistics.median(large) <= 1.5 * statistics.median(small)
        table = "20 pods among 10,000"
        rows.append(Row(what, unit, large, small, "among 100", "at most 1.5x", met, table=table))
    return rows
