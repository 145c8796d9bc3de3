"""The sizing on real machines' shapes: GPUs, mixed families, and the nodes that Karpenter cuts to fit."""

from collections import Counter

import pytest

from spotkeeper.headroom import manifest
from spotkeeper.headroom.model import Footprint, HeadroomRequest, Layout, Placeholder, spot_offering
from spotkeeper.headroom.policy import targets
from spotkeeper.headroom.policy.sizing import plan
from spotkeeper.kube.model.scheduling import Constraints, Node
from spotkeeper.kube.model.selectors import Selector
from spotkeeper.names import HEADROOM, INSTANCE_TYPE_LABEL, ZONE_LABEL
from tests.headroom.test_sizing import Estate

GIB, GPU = 2**30 * 1000, "nvidia.com/gpu"


def machine(cores, gib, pods=58, gpus=0):
    room = {"cpu": cores * 1000 - 200, "memory": (gib - 1) * GIB, "pods": pods * 1000}
    return room | ({GPU: gpus * 1000} if gpus else {})


def pod(requests, **spec):
    containers = [{"name": "app", "resources": {"requests": requests}}]
    return Footprint(Constraints.parse({"containers": containers, **spec}, "default", {}))


class Cluster(Estate):
    """Its placeholders are scheduled and read back as their manifest has them."""

    def __init__(self, headroom, buys, zones="abc", karpenter=False):
        super().__init__(headroom, zones)
        self.buys, self.karpenter = buys, karpenter

    def plan(self):
        target = HeadroomRequest("pool", self.headroom, frozenset(self.nodes), Selector(), self.karpenter)
        return plan(target, Layout(self.nodes, self.loads, tuple(self.held)))

    def run(self, minutes):
        for _ in range(minutes):
            found = self.plan()
            self.held = list(found.kept)
            pending = [each for each in Counter(found.added).elements() if not self._bind(each)]
            while pending:
                self.buy(pending)
                before, pending = len(pending), [each for each in pending if not self._bind(each)]
                if len(pending) == before:
                    break
        return self.plan()

    def buy(self, pending):
        self.add(room=self.buys)

    def _bind(self, shape):
        wants = Constraints.parse(manifest.deployment(shape, 1)["spec"]["template"]["spec"], HEADROOM, {})
        roomy = [
            name
            for name, node in self.nodes.items()
            if wants.selects(node) and all(self.free(name)[key] >= asked for key, asked in wants.requests)
        ]
        if not roomy:
            return False
        node = min(roomy, key=lambda name: spot_offering(self.nodes[name]) == shape.away)
        amounts = dict(wants.requests) | {"pods": dict(shape.requests)["pods"]}
        self.held.append(
            Placeholder(f"p{next(self.numbers)}", manifest.name_of(shape), "pool", node, amounts)
        )
        return True


class Karpenter(Cluster):
    """It packs all pending pods onto one node, the smallest that takes them."""

    def buy(self, pending):
        asked = sum((Counter(dict(each.requests)) for each in pending), Counter())
        sizes = [machine(cores, 4 * cores, 234) for cores in (2, 4, 8, 16, 32, 48, 64, 96)]
        fitting = (each for each in sizes if all(each[key] >= asked[key] for key in ("cpu", "memory")))
        room = next(fitting, sizes[-1])
        self.add(room=room, zone="c", **{INSTANCE_TYPE_LABEL: f"m{room['cpu']}"})


G5 = machine(8, 32, gpus=1)


@pytest.mark.parametrize("more", [{}, {"cpu": "500m", "memory": "2Gi"}], ids=["gpu alone", "little cpu"])
def test_auto_at_most_doubles_a_pool_of_gpus_in_one_zone(more):
    cluster = Cluster("auto", G5, zones="a")
    for _ in range(3):
        cluster.add(pod({GPU: "1", **more}), room=G5)
    cluster.run(30)
    assert len(cluster.nodes) <= 6


def test_a_number_of_nodes_bounds_the_gpus_that_are_held():
    cluster = Cluster(1, G5, zones="a")
    cluster.add(pod({GPU: "1"}), room=G5)
    cluster.run(30)
    assert len(cluster.nodes) <= 3


@pytest.mark.parametrize("memory", ["1200Mi", "1.2Gi"])
def test_a_copy_of_a_pods_requests_has_room_for_that_pod(memory):
    """1.2Gi is no whole number of bytes."""
    cluster = Cluster("auto", G5)
    for _ in range(3):
        cluster.add(pod({GPU: "1", "cpu": "1", "memory": memory}), room=G5)
    cluster.run(30)
    assert len(cluster.nodes) <= 6


def test_the_nodes_that_karpenter_buys_for_a_number_do_not_raise_that_number():
    node = machine(4, 16)
    cluster = Karpenter(3, node, karpenter=True)
    for zone in "aab":
        cluster.add(*[pod({"cpu": "900m", "memory": "3Gi"})] * 4, room=node, zone=zone)
    cluster.run(10)
    assert sum(each.amounts["cpu"] for each in cluster.held) // 1000 <= 3 * 4


def test_one_node_of_headroom_in_a_pool_of_c_m_and_r_is_about_one_node():
    cluster = Cluster(1, machine(4, 16))
    for gib, name in ((8, "c"), (16, "m"), (32, "r")):
        cluster.add(
            *[pod({"cpu": "900m", "memory": "1Gi"})] * 4, room=machine(4, gib), **{INSTANCE_TYPE_LABEL: name}
        )
    found = cluster.run(5)
    assert len(cluster.nodes) - 3 <= 2, f"and it says that it {found}"


def test_one_small_pod_that_selects_its_zone_does_not_double_a_group():
    def spare(*more):
        node = machine(4, 16)
        cluster = Cluster("auto", node)
        for _ in range(12):
            cluster.add(*[pod({"cpu": "900m", "memory": "1Gi"})] * 4, room=node)
        cluster.loads["n000"].needs.update(more)
        cluster.run(60)
        return len(cluster.nodes) - 12

    assert spare(pod({"cpu": "10m"}, nodeSelector={ZONE_LABEL: "a"})) <= spare() + 1


def test_a_number_of_nodes_is_reshaped_for_gpu_pods_that_come_later():
    cluster = Cluster(1, G5)
    names = [cluster.add(pod({"cpu": "100m"}), room=G5) for _ in range(3)]
    cluster.run(3)
    for name in names:
        cluster.loads[name].needs[pod({GPU: "1", "cpu": "1", "memory": "4Gi"})] += 1
    found = cluster.run(10)
    free = sum(cluster.free(name, of=())[GPU] for name in cluster.nodes)
    assert free or found.uninsured, f"no GPU is spare, and it says that it {found}"


@pytest.mark.parametrize("spec", [{"preemptionPolicy": "Never"}, {"priority": -100}], ids=str)
def test_no_room_is_bought_that_its_pods_could_not_preempt(spec):
    """With that priority they are a Job's or a StatefulSet's, since a Deployment's count as placeholders."""
    cluster = Cluster("auto", machine(4, 16))
    for _ in range(3):
        cluster.add(pod({"cpu": "3500m"}, **spec), room=cluster.buys)
    found = cluster.run(5)
    assert found.uninsured and not found.held, f"it says that it {found}"


def test_a_fallback_group_does_not_let_placeholders_go_to_any_node():
    label = "alpha.eksctl.io/nodegroup-name"
    members = [Node(name, {label: name}, {}) for name in ("spot", "fallback")]
    stranger = {label: "gpu"}
    assert not targets.of_group("pool", 1, members[:1], [""]).selector.matches(stranger)
    assert not targets.of_group("pool", 1, members, ["", ""]).selector.matches(stranger)
