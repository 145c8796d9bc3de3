"""A wave of notices through the real handlers, under AWS's rate limits, with no spare room."""

import math
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from pathlib import Path

from spotkeeper.names import HEADROOM
from spotkeeper.values import NOTICE_SECONDS, Json
from spotkeeper_sandbox.cloud.values import Instance
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.cluster.objects import deployment, template
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.neighbours.karpenter import Karpenter, NodePool
from spotkeeper_sandbox.sandbox import CLUSTER, Sandbox
from spotkeeper_sandbox.waiting import WaitError, until

BOOT, START, STOP, GRACE = 70, 3, 0.5, 30
REPLICAS = 10
TYPE, NODE_MILLICPU = "m5.large", 1930
DEFAULT_RATE, HIGH_RATE = 20, 200  # requests a second, of each of Kubernetes' controllers
RECOVERY_SECONDS = 60  # after the reclaim. Pods that take longer count as lost only until then


class Estate(Enum):
    SELF_MANAGED = auto()
    NODE_GROUP = auto()
    KARPENTER = auto()


@dataclass(frozen=True)
class Storm:
    nodes: int  # in each group
    pods: int  # on each node
    groups: dict[str, str] = field(default_factory=lambda: {"pool": CLUSTER})  # each with its cluster
    estate: Estate = Estate.SELF_MANAGED
    alone: bool = False  # the estate's own drainer, with no spotkeeper; `kubectl drain` where it has none
    rate: int = HIGH_RATE
    headroom: bool = False
    foreign: int = 0
    concurrency: int = 1000
    busy: bool = False  # another program keeps a core to itself


FIFTY = Storm(nodes=50, pods=30)


@dataclass(frozen=True)
class Result:
    cordoned: float  # seconds to the last node
    requested: float
    launched: int
    lost: float  # replica-seconds
    at_zero: int  # workloads
    killed: int


def play(storm: Storm) -> Result:
    with_functions = not storm.alone or storm.estate is Estate.SELF_MANAGED
    stack: Json = {"functions": with_functions, "parameters": {"EnableGuard": str(not storm.alone).lower()}}
    with Sandbox(concurrency=storm.concurrency, **stack) as sandbox, ExitStack() as exits:
        for name in set(storm.groups.values()) - sandbox.clusters.keys():
            sandbox.add_cluster(name)
        if with_functions:
            _warm_up(sandbox, min(storm.concurrency, 20))
        doomed = _add_nodes(sandbox, storm, exits)
        _fill(sandbox, storm)
        return _reclaim(sandbox, storm, doomed, exits)


def plays(storm: Storm, repeats: int) -> dict[str, list[float]]:
    """Each of a result's fields, with a sample for each run."""
    results = [asdict(play(storm)) for _ in range(repeats)]
    return {name: [each[name] for each in results] for name in results[0]}


def workloads(pods: int, on_each_node: int) -> list[Json]:
    cpu = f"{NODE_MILLICPU // on_each_node}m"
    names = (f"app-{n}" for n in range(pods // REPLICAS))
    return [deployment(name, REPLICAS, template(name, cpu=cpu, grace=GRACE)) for name in names]


def _warm_up(sandbox: Sandbox, count: int) -> None:
    """An earlier wave, in a group that is then deleted, leaves environments that have run before."""
    sandbox.nodes.boot = math.inf
    members = sandbox.add_group("earlier", count, max_size=count, on_demand_percent=0)
    sandbox.cloud.interrupt([member.id for member in members], notice=6)
    until(lambda: not any(sandbox.cloud.instance(each.id).alive for each in members), "the earlier wave")
    sandbox.cloud.client("autoscaling").delete_auto_scaling_group(
        AutoScalingGroupName="earlier", ForceDelete=True
    )
    sandbox.lambdas.wait_idle()


def _add_nodes(sandbox: Sandbox, storm: Storm, exits: ExitStack) -> list[Instance]:
    if storm.estate is Estate.KARPENTER:
        sandbox.connect(all_nodes=True)
        model = Karpenter(sandbox, NodePool(types=[TYPE], consolidate_after=math.inf))
        return exits.enter_context(model).add_nodes(storm.nodes)
    options: Json = {"max_size": 3 * storm.nodes, "on_demand_percent": 0, "types": [TYPE]}
    options |= {"nodegroup": "workers"} if storm.estate is Estate.NODE_GROUP else {}
    return [
        member
        for name, cluster in storm.groups.items()
        for member in sandbox.add_group(name, storm.nodes, cluster=cluster, **options)
    ]


def _fill(sandbox: Sandbox, storm: Storm) -> None:
    for name, plane in sandbox.clusters.items():
        nodes = storm.nodes * list(storm.groups.values()).count(name)
        plane.apply(*workloads(storm.pods * nodes, storm.pods))
    for plane in sandbox.clusters.values():
        plane.settle(timeout=600)
    if storm.headroom:
        _hold_room(sandbox, storm.nodes)
    for plane in sandbox.clusters.values():
        plane.kubelet.start_seconds, plane.kubelet.stop_seconds = START, STOP
        if storm.rate != HIGH_RATE:
            plane.restart_controllers(storm.rate)
    sandbox.nodes.boot = BOOT
    if sandbox.lambdas.functions:
        sandbox.run_schedule()
    time.sleep(3)  # the control plane's queues empty


def _hold_room(sandbox: Sandbox, nodes: int) -> None:
    sandbox.nodes.boot = 0
    spec = {"size": nodes, "headroom": nodes}
    about = {"apiVersion": "spotkeeper.io/v1alpha1", "kind": "SpotPool", "metadata": {"name": "pool"}}
    sandbox.cluster.apply(about | {"spec": spec})

    def is_held() -> bool:
        sandbox.run_schedule()
        return len({pod["spec"]["nodeName"] for pod in sandbox.cluster.serving(namespace=HEADROOM)}) >= nodes

    until(is_held, "the headroom", 600, every=3)


def _reclaim(sandbox: Sandbox, storm: Storm, doomed: list[Instance], exits: ExitStack) -> Result:
    cloud, planes = sandbox.cloud, sandbox.clusters.values()
    unmanaged: Json = {"max_size": storm.foreign, "on_demand_percent": 0, "cluster": None, "managed": False}
    foreign = cloud.add_group("foreign", storm.foreign, **unmanaged) if storm.foreign else []
    cordons: dict[str, float] = {}
    for plane in planes:
        exits.enter_context(_timing_cordons(plane, cordons))
    meters = [exits.enter_context(Meter(plane, "default")) for plane in planes]
    if storm.busy:
        _start(exits, ["sh", "-c", "while :; do :; done"])
    cloud.limit_rates()
    if sandbox.lambdas.functions:
        sandbox.triggers.start_schedules(60)

    started, before = time.time(), {each.id for each in cloud.instances()}
    with_kubectl = storm.alone and storm.estate is Estate.SELF_MANAGED
    events = cloud.interrupt([each.id for each in (*doomed, *foreign)], announce=not with_kubectl)
    if with_kubectl:
        _drain_with_kubectl(sandbox, events, doomed, exits)
    until(lambda: _are_over(sandbox, doomed), "empty nodes, or their reclaim", 2 * NOTICE_SECONDS, every=2)
    sandbox.nodes.tick()
    counts = [each for meter in meters for each in meter.workloads.values()]
    with suppress(WaitError):
        until(lambda: all(len(each.serving) >= REPLICAS for each in counts), "every pod", RECOVERY_SECONDS)
    launches = sorted(
        each.launched_at
        for each in cloud.instances()
        if each.id not in before and each.tags.get("aws:autoscaling:groupName") != "foreign"
    )
    return Result(
        cordoned=max(cordons.get(sandbox.nodes.name_of(each), math.inf) for each in doomed) - started,
        requested=(launches[len(doomed) - 1] if len(launches) >= len(doomed) else math.inf) - started,
        launched=len(launches),
        lost=sum(meter.replica_seconds_lost for meter in meters),
        at_zero=sum(len(meter.outages) for meter in meters),
        killed=sum(not each.pod.startswith(HEADROOM) for each in sandbox.nodes.killed),
    )


def _are_over(sandbox: Sandbox, doomed: Sequence[Instance]) -> bool:
    alive = (sandbox.nodes.name_of(each) for each in doomed if sandbox.cloud.instance(each.id).alive)
    return not any(plane.pods(node=name) for name in alive for plane in sandbox.clusters.values())


@contextmanager
def _timing_cordons(plane: ControlPlane, cordons: dict[str, float]) -> Iterator[None]:
    def changed(before: Json | None, node: Json | None) -> None:
        if node and (node["spec"].get("unschedulable") or node["spec"].get("taints")):
            cordons.setdefault(node["metadata"]["name"], time.time())

    mirror = plane.mirror("/api/v1/nodes", changed)
    mirror.start()
    try:
        yield
    finally:
        mirror.close()


def _drain_with_kubectl(
    sandbox: Sandbox, events: list[Json], doomed: list[Instance], exits: ExitStack
) -> None:
    """Only compensate hears the notices, so both sides get the same replacements."""
    sandbox.triggers.rules.clear()
    sandbox.lambdas.functions.pop("drain").close()
    sandbox.cloud.serve("lambda", "Invoke", lambda call: {"StatusCode": 202})
    for event in events:
        sandbox.lambdas.send("compensate", event)
    flags = ("--ignore-daemonsets", "--delete-emptydir-data", "--force", f"--timeout={NOTICE_SECONDS}s")
    for instance in doomed:
        _start(exits, sandbox.cluster.kubectl_command("drain", instance.private_dns, *flags))


def _start(exits: ExitStack, command: Sequence[str | Path]) -> None:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    exits.enter_context(process)
    exits.callback(process.kill)
