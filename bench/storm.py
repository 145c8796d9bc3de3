"""Waves of notices through the real handlers, under AWS's rate limits, with no spare room.

Each storm lasts a whole notice in real time, so it is run once for every three repeats.
"""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from statistics import median

from bench.rows import Row
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.values import Instance
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.cluster.objects import deployment, template
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.sandbox import Sandbox
from spotkeeper_sandbox.waiting import WaitError, until

BOOT, START, STOP, GRACE, NOTICE = 70, 3, 0.5, 30, 120
REPLICAS = 10
NODE_MILLICPU = 1930
PEER = "kubectl drain"


@dataclass(frozen=True)
class Storm:
    groups: dict[str, str]  # each with its cluster
    nodes: int  # in each group
    pods: int  # on each node
    foreign: int = 0
    concurrency: int = 1000


@dataclass(frozen=True)
class Result:
    cordoned: float  # seconds to the last node
    requested: float
    emptied: float
    fleet_calls: int
    lost: float
    killed: int
    unreplaced: int


FIFTY = Storm({"pool": "demo"}, nodes=50, pods=30)
THROTTLED = Storm({"pool": "demo"}, nodes=50, pods=10, concurrency=10)
WIDE = Storm({f"pool-{n}": "demo" if n < 3 else "second" for n in range(5)}, nodes=40, pods=10, foreign=200)


def run(repeats: int) -> list[Row]:
    runs = range(max(1, repeats // 3))
    ours, peer = [play(FIFTY) for _ in runs], [play(FIFTY, with_kubectl=True) for _ in runs]
    wide, throttled = [play(WIDE) for _ in runs], [play(THROTTLED) for _ in runs]
    lost, peer_lost = [each.lost for each in ours], [each.lost for each in peer]
    fifty, many, ten = (
        "50 notices, 1,500 pods",
        "200 notices and 200 foreign ones",
        "50 notices, 10 executions",
    )
    return [
        _row(f"{fifty}: all cordoned", "s", ours, "cordoned", 3, peer),
        _row(f"{fifty}: all replacements requested", "s", ours, "requested", 5),
        _row(f"{fifty}: fleet calls", "calls", ours, "fleet_calls"),
        _row(f"{fifty}: killed by the reclaim", "pods", ours, "killed", 0),
        Row(
            f"{fifty}: capacity lost",
            "replica-s",
            lost,
            peer_lost,
            PEER,
            "a tenth",
            median(lost) <= median(peer_lost) / 10,
        ),
        *(
            row
            for title, results in ((many, wide), (ten, throttled))
            for row in (
                _row(f"{title}: all cordoned", "s", results, "cordoned", NOTICE),
                _row(f"{title}: all replacements requested", "s", results, "requested", NOTICE),
                _row(f"{title}: all emptied", "s", results, "emptied", NOTICE),
                _row(f"{title}: not replaced in time", "nodes", results, "unreplaced", 0),
                _row(f"{title}: killed by the reclaim", "pods", results, "killed", 0),
                _row(f"{title}: capacity lost", "replica-s", results, "lost"),
            )
        ),
    ]


def _row(
    title: str,
    unit: str,
    results: list[Result],
    field: str,
    most: float | None = None,
    peer: list[Result] | None = None,
) -> Row:
    ours, theirs = ([getattr(each, field) for each in group] for group in (results, peer or []))
    target, met = ("", None) if most is None else (f"at most {most}", median(ours) <= most)
    return Row(title, unit, ours, theirs, PEER if theirs else "", target, met)


def play(
    storm: Storm, with_kubectl: bool = False, inspect: Callable[[Sandbox, float], None] | None = None
) -> Result:
    """With kubectl, only compensate hears the notices, so both sides get the same replacements."""
    with Sandbox(boot=BOOT, concurrency=storm.concurrency) as sandbox, ExitStack() as exits:
        doomed, foreign = _build(sandbox, storm)
        cordons, last_pods = dict[str, float](), dict[str, float]()
        for plane in sandbox.clusters.values():
            exits.enter_context(_timing(plane, cordons, last_pods))
        meters = [exits.enter_context(Meter(plane)) for plane in sandbox.clusters.values()]
        sandbox.cloud.limit_rates()
        sandbox.cloud.clear_calls()
        sandbox.triggers.start_schedules(60)

        started = time.time()
        events = sandbox.cloud.interrupt([each.id for each in (*doomed, *foreign)], announce=not with_kubectl)
        if with_kubectl:
            _drain_with_kubectl(sandbox, events, doomed, exits)
        time.sleep(max(0, started + NOTICE - 1 - time.time()))
        members = {member.id for name in storm.groups for member in sandbox.cloud.instances(name)}
        until(lambda: not any(sandbox.cloud.instance(each.id).alive for each in doomed), "the reclaim")
        with suppress(WaitError):  # pods that never come back count as lost until then
            for plane in sandbox.clusters.values():
                plane.settle(timeout=60)
        if inspect:
            inspect(sandbox, started)
        fleets = [call for call in sandbox.cloud.calls if call.operation == "CreateFleet"]
        bought = [
            each.launched_at
            for each in sandbox.cloud.instances()
            if each.client_token and each.launched_at >= started
        ]
        names = [each.private_dns for each in doomed]
        return Result(
            cordoned=max(cordons.get(name, float("inf")) for name in names) - started,
            requested=max(bought, default=float("inf")) - started,
            emptied=max(last_pods.get(name, started) for name in names) - started,
            fleet_calls=len(fleets),
            lost=sum(meter.replica_seconds_lost for meter in meters),
            killed=len(sandbox.nodes.killed),
            unreplaced=len(doomed) - len(members - {each.id for each in doomed}),
        )


def _build(sandbox: Sandbox, storm: Storm) -> tuple[list[Instance], list[Instance]]:
    for name in set(storm.groups.values()) - sandbox.clusters.keys():
        sandbox.add_cluster(name)
    sizes: Json = {"max_size": 2 * storm.nodes, "on_demand_percent": 0}
    doomed = [
        member
        for name, cluster in storm.groups.items()
        for member in sandbox.add_group(name, storm.nodes, cluster=cluster, **sizes)
    ]
    foreign = []
    if storm.foreign:
        unmanaged: Json = {
            "max_size": storm.foreign,
            "on_demand_percent": 0,
            "cluster": None,
            "managed": False,
        }
        foreign = sandbox.cloud.add_group("foreign", storm.foreign, **unmanaged)
    _warm_up(sandbox, min(storm.concurrency, len(doomed), 50))
    for name, plane in sandbox.clusters.items():
        count = storm.pods * storm.nodes * list(storm.groups.values()).count(name) // REPLICAS
        pods = (
            template(f"app-{n}", cpu=f"{NODE_MILLICPU // storm.pods}m", grace=GRACE) for n in range(count)
        )
        plane.apply(*(deployment(f"app-{n}", REPLICAS, pod) for n, pod in enumerate(pods)))
    for plane in sandbox.clusters.values():
        plane.settle(timeout=600)
        plane.kubelet.start_seconds, plane.kubelet.stop_seconds = START, STOP
    sandbox.run_schedule()
    time.sleep(5)  # the control plane's queues empty
    return doomed, foreign


def _warm_up(sandbox: Sandbox, count: int) -> None:
    """An earlier wave, in a group that is then deleted, leaves environments that have run before."""
    members = sandbox.add_group("earlier", count, max_size=count, on_demand_percent=0)
    sandbox.cloud.interrupt([member.id for member in members], notice=15)
    until(lambda: not any(sandbox.cloud.instance(each.id).alive for each in members), "the earlier wave")
    sandbox.cloud.client("autoscaling").delete_auto_scaling_group(
        AutoScalingGroupName="earlier", ForceDelete=True
    )
    sandbox.lambdas.wait_idle()


@contextmanager
def _timing(plane: ControlPlane, cordons: dict[str, float], last_pods: dict[str, float]) -> Iterator[None]:
    def node_changed(before: Json | None, node: Json | None) -> None:
        if node and node["spec"].get("unschedulable"):
            cordons.setdefault(node["metadata"]["name"], time.time())

    def pod_changed(before: Json | None, pod: Json | None) -> None:
        if before and not pod:
            last_pods[before["spec"].get("nodeName", "")] = time.time()

    mirrors = [plane.mirror("/api/v1/nodes", node_changed), plane.mirror("/api/v1/pods", pod_changed)]
    for mirror in mirrors:
        mirror.start()
    try:
        yield
    finally:
        for mirror in mirrors:
            mirror.close()


def _drain_with_kubectl(
    sandbox: Sandbox, events: list[Json], doomed: list[Instance], exits: ExitStack
) -> None:
    sandbox.triggers.rules.clear()
    sandbox.lambdas.functions.pop("drain").close()
    sandbox.cloud.serve("lambda", "Invoke", lambda call: {"StatusCode": 202})
    for event in events:
        sandbox.lambdas.send("compensate", event)
    for instance in doomed:
        flags = ("--ignore-daemonsets", "--delete-emptydir-data", "--force", f"--timeout={NOTICE}s")
        command = sandbox.cluster.kubectl_command("drain", instance.private_dns, *flags)
        process = exits.enter_context(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        exits.callback(process.kill)
