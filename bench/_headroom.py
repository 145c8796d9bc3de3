"""Full spot nodes are reclaimed while boots are slow. The tests play these scenes too."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from spotkeeper.names import HEADROOM
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.values import Instance
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.cluster.objects import deployment, service, template
from spotkeeper_sandbox.neighbours.autoscaler import AutoscalerTimings, ClusterAutoscaler
from spotkeeper_sandbox.neighbours.karpenter import Karpenter, NodePool, Timings
from spotkeeper_sandbox.sandbox import Sandbox
from spotkeeper_sandbox.waiting import until

NODES, TYPE = 6, "m5.large"
# Of a node's 1,930 millicores, a pod of each leaves 30.
WORKLOADS = {"large": "1000m", "medium": "500m", "small": "400m"}
PATIENCE = 600

Ask = Callable[[], object]  # for the headroom, once the nodes are full


@dataclass(frozen=True)
class Outcome:
    lost: float  # replica-seconds
    killed: int  # pods that went with their machine
    spare: int  # nodes beyond those that the pods fill


def spotpool(**spec: object) -> Json:
    return {
        "apiVersion": "spotkeeper.io/v1alpha1",
        "kind": "SpotPool",
        "metadata": {"name": "pool"},
        "spec": spec,
    }


def _autoscaler(sandbox: Sandbox) -> ClusterAutoscaler:
    return ClusterAutoscaler(sandbox, replace(AutoscalerTimings(), scan=2, cache=2))


@contextmanager
def self_managed(sandbox: Sandbox, headroom: str, **options: Any) -> Iterator[Ask]:
    sandbox.add_group("pool", NODES, on_demand_percent=0, types=[TYPE], max_size=4 * NODES, **options)
    tag = {"ResourceId": "pool", "Key": "spotkeeper.io/headroom", "Value": headroom}
    with _autoscaler(sandbox):
        yield lambda: sandbox.cloud.call("autoscaling", "CreateOrUpdateTags", {"Tags": [tag]})


def node_group(sandbox: Sandbox, headroom: str) -> AbstractContextManager[Ask]:
    return self_managed(sandbox, headroom, nodegroup="workers")


@contextmanager
def fixed_size(sandbox: Sandbox, headroom: str) -> Iterator[Ask]:
    sandbox.add_group("pool", NODES, on_demand_percent=0, types=[TYPE], max_size=4 * NODES)
    yield lambda: sandbox.cluster.apply(spotpool(size=NODES, headroom=_typed(headroom)))


@contextmanager
def karpenter(sandbox: Sandbox, headroom: str) -> Iterator[Ask]:
    sandbox.connect(all_nodes=True)
    with Karpenter(sandbox, NodePool(types=[TYPE], consolidate_after=math.inf), Timings()) as model:
        model.add_nodes(NODES)

        def ask() -> None:
            sandbox.cluster.apply(spotpool(nodePool="default", headroom=_typed(headroom)))
            model.consolidate_after(NodePool().consolidate_after)

        yield ask


def _typed(headroom: str) -> int | str:
    return int(headroom) if headroom.isdecimal() else headroom


ESTATES: dict[str, Callable[[Sandbox, str], AbstractContextManager[Ask]]] = {
    "a self-managed group under cluster-autoscaler": self_managed,
    "a self-managed group with a SpotPool's size": fixed_size,
    "a managed node group under cluster-autoscaler": node_group,
    "Karpenter": karpenter,
}


def play(sandbox: Sandbox, estate: str, headroom: str, *, boot: float, start: float) -> Outcome:
    """A type and zone is reclaimed. With an endless `boot`, nodes come once it is over."""
    cluster, cloud = sandbox.cluster, sandbox.cloud
    with ESTATES[estate](sandbox, headroom) as ask:
        for name, cpu in WORKLOADS.items():
            cluster.apply(deployment(name, NODES, template(name, cpu=cpu)), service(name))
            cluster.settle()
        ask()
        _await_room(sandbox, headroom)
        before, doomed = cloud.instances(), _fullest(sandbox)
        quick, sandbox.nodes.boot, cluster.kubelet.start_seconds = sandbox.nodes.boot, boot, start
        with Meter(cluster, "default") as meter:
            cloud.interrupt([each.id for each in doomed])
            until(
                lambda: not any(_pods_on(sandbox, each) for each in doomed),
                "empty nodes",
                PATIENCE,
                every=0.5,
            )
            until(lambda: _is_whole(meter), "every replica to serve", PATIENCE, every=0.5)
            if boot == math.inf:
                sandbox.nodes.boot = quick
                cloud.crash([each.id for each in doomed if cloud.instance(each.id).alive])
            _await_room(sandbox, headroom)
    killed = sum(not each.pod.startswith(HEADROOM) for each in sandbox.nodes.killed)
    spare = sum(each.alive for each in before) - NODES
    return Outcome(meter.replica_seconds_lost, killed, spare)


def _is_whole(meter: Meter) -> bool:
    return all(len(each.serving) >= each.replicas for each in meter.workloads.values())


def _pods_on(sandbox: Sandbox, instance: Instance) -> list[Json]:
    alive = sandbox.cloud.instance(instance.id).alive
    found = sandbox.cluster.pods(node=sandbox.nodes.name_of(instance)) if alive else []
    return [each for each in found if each["metadata"]["namespace"] != HEADROOM]


def _fullest(sandbox: Sandbox) -> list[Instance]:
    """The spot nodes with pods, of the zone that has most of them."""
    working = [
        each for each in sandbox.cloud.instances() if each.market == "spot" and _pods_on(sandbox, each)
    ]
    zone = Counter(each.zone for each in working).most_common(1)[0][0]
    return [each for each in working if each.zone == zone]


def _await_room(sandbox: Sandbox, headroom: str) -> None:
    """Until a run of reconcile has had nothing to say of it."""

    def is_held() -> bool:
        said, runs = len(sandbox.logs.lines("headroom")), len(sandbox.logs.samples("HeadroomShort"))
        sandbox.lambdas.send("reconcile", sandbox.triggers.scheduled_event())
        until(lambda: len(sandbox.logs.samples("HeadroomShort")) > runs, "a run of reconcile", PATIENCE)
        return len(sandbox.logs.lines("headroom")) == said

    if headroom != "0":
        until(is_held, "the headroom to be held", PATIENCE, every=8)
