"""The sizing, beside a toy scheduler and autoscaler that a seed steers."""

import random
from collections import Counter
from itertools import count

import pytest

from spotkeeper.headroom.manifest import name_of
from spotkeeper.headroom.model import Footprint, HeadroomRequest, Layout, Load, Placeholder, spot_offering
from spotkeeper.headroom.policy.sizing import plan
from spotkeeper.kube.model.scheduling import Constraints, Node
from spotkeeper.kube.model.selectors import Selector
from spotkeeper.names import CAPACITY_TYPE_LABEL, DRAINING, INSTANCE_TYPE_LABEL, ZONE_LABEL

ROOM = {"cpu": 4000, "memory": 16_000, "pods": 28_000}


def need(cpu, memory=100, more=(), **options):
    return Footprint(
        Constraints(requests=(("pods", 1000), ("cpu", cpu), ("memory", memory), *more)), **options
    )


class Estate:
    def __init__(self, headroom="auto", zones="abc", seed=0):
        self.headroom, self.zones, self.draw = headroom, zones, random.Random(seed)
        self.nodes, self.loads, self.held, self.numbers = {}, {}, [], count()

    def add(self, *needs, zone=None, room=ROOM, **labels):
        """By default as a group does: in the emptiest zone."""
        counts = Counter(node.labels[ZONE_LABEL] for node in self.nodes.values())
        name = f"n{next(self.numbers):03}"
        labels = {
            ZONE_LABEL: zone or min(self.zones, key=counts.__getitem__),
            INSTANCE_TYPE_LABEL: "m",
            **labels,
        }
        self.nodes[name], self.loads[name] = Node(name, labels, room), Load(Counter(needs))
        return name

    def free(self, name, of=None):
        left = Counter(self.nodes[name].allocatable)
        for each in self.loads[name].needs.elements():
            left.subtract(each.amounts)
        for each in self.held if of is None else of:
            left.subtract({**each.amounts, "pods": 1000} if each.node == name else {})
        return left

    def plan(self, sized=False):
        target = HeadroomRequest("pool", self.headroom, frozenset(self.nodes), Selector(), sized=sized)
        return plan(target, Layout(self.nodes, self.loads, tuple(self.held)))

    def settle(self):
        for _ in range(25):
            found = self.plan()
            if not (found.added or found.dropped):
                return found
            self.held = list(found.kept)
            for shape in Counter(found.added).elements():
                self._schedule(shape)
        raise AssertionError("it never comes to rest")

    def _schedule(self, shape):
        asked = dict(shape.requests) | {"pods": 1000}
        roomy = [name for name in self.nodes if all(self.free(name)[key] >= asked[key] for key in asked)]
        away = [name for name in roomy if spot_offering(self.nodes[name]) != shape.away]
        node = self.draw.choice(away or roomy) if roomy else self.add()
        name = f"p{next(self.numbers)}"
        self.held.append(Placeholder(name, name_of(shape), "pool", node, dict(shape.requests)))

    def homeless(self, zone):
        """The zone's pods that fit nowhere else, the largest first, with every placeholder preempted."""
        lost = [name for name, node in self.nodes.items() if node.labels[ZONE_LABEL] == zone]
        free = [self.free(name, of=()) for name in self.nodes if name not in lost]
        pods = sorted(
            (n for name in lost for n in self.loads[name].needs.elements()), key=lambda n: -n.amounts["cpu"]
        )
        left = 0
        for pod in pods:
            if fits := [each for each in free if all(each[key] >= pod.amounts[key] for key in pod.amounts)]:
                min(fits, key=lambda each: each["cpu"]).subtract(pod.amounts)
            left += not fits
        return left


def drawn(seed, headroom):
    estate = Estate(headroom, seed=seed)
    draw = estate.draw
    kinds = [
        need(draw.choice([0, 50, 300, 900, 1300, 2100, 3900]) + 1, draw.choice([100, 3000])) for _ in "abcd"
    ]
    for _ in range(draw.randint(3, 14)):
        name = estate.add()
        for each in draw.choices(kinds, k=draw.choice([3, 40])):
            if all(estate.free(name)[key] >= amount for key, amount in each.amounts.items()):
                estate.loads[name].needs[each] += 1
    return estate


@pytest.mark.parametrize("seed", range(40))
def test_auto_comes_to_rest_with_room_for_any_zone_and_at_most_doubles_the_pool(seed):
    estate = drawn(seed, "auto")
    working = len(estate.nodes)
    found = estate.settle()
    assert found.held <= working + 0.02 and not found.uninsured
    assert [estate.homeless(zone) for zone in estate.zones] == [0, 0, 0]

    for load in estate.loads.values():
        load.needs.clear()
    assert estate.settle().held == 0


@pytest.mark.parametrize("seed", range(15))
def test_a_number_of_nodes_is_held_to_within_a_quarter_as_it_changes(seed):
    estate = drawn(seed, 0)
    for estate.headroom in (2, 5, 1):
        assert estate.headroom - 0.25 < estate.settle().held <= estate.headroom


def test_three_even_zones_need_half_as_much_again():
    estate = Estate()
    for _ in range(12):
        estate.add(*[need(400)] * 10)
    assert 4 <= estate.settle().held <= 6.5


def test_on_demand_nodes_need_none_and_are_the_best_place_for_it():
    estate = Estate()
    estate.add(need(3900), **{CAPACITY_TYPE_LABEL: "on-demand"})
    assert estate.settle().held == 0
    estate.add(need(3900), zone="a")
    estate.add(zone="a", **{CAPACITY_TYPE_LABEL: "on-demand"})
    assert estate.settle().held == 1 and len(estate.nodes) == 3


def test_a_pool_of_one_offering_stops_at_twice_its_size_and_says_what_is_uninsured():
    estate = Estate(zones="a")
    for _ in range(3):
        estate.add(need(3900))
    found = estate.settle()
    assert (found.held, found.uninsured) == (3, 3)


def test_replicas_that_keep_apart_get_a_node_each():
    estate, loner = Estate(), need(10, exclusive=frozenset(["web"]))
    for _ in range(2):
        estate.add(loner, zone="a")
    ((shape, copies),) = estate.plan().added.items()
    assert (shape.apart, copies, dict(shape.requests)["cpu"]) == (True, 2, ROOM["cpu"])


def test_a_pod_with_a_gpu_or_too_large_for_the_smallest_node_gets_its_own_shape():
    estate = Estate()
    gpu, large = need(100, more=[("nvidia.com/gpu", 1000)]), need(6000)
    estate.add(gpu, large, room=ROOM | {"cpu": 8000, "nvidia.com/gpu": 1000})
    estate.add()
    assert {shape.requests for shape in estate.plan().added} == {
        (*sorted(n.amounts.items()),) for n in (gpu, large)
    }


def test_small_placeholders_make_way_when_a_pod_needs_a_large_one():
    estate = Estate(1)
    names = [estate.add(*[need(900)] * 3) for _ in range(6)]
    estate.settle()
    assert len({each.node for each in estate.held}) > 1
    estate.loads[names[0]].needs = Counter([need(2900)])
    assert estate.settle().held == 1 and max(each.amounts["cpu"] for each in estate.held) >= 2900


def test_nothing_is_dropped_while_a_node_is_drained():
    estate = Estate()
    name = estate.add(need(3900))
    estate.settle()
    estate.nodes[name] = Node(name, {**estate.nodes[name].labels, DRAINING: "true"}, ROOM, open=False)
    assert estate.plan().kept == tuple(estate.held)


@pytest.mark.parametrize("headroom", ["auto", 1])
def test_a_sized_pool_is_short_only_if_the_pieces_of_its_free_room_would_not_take_its_pods(headroom):
    estate = Estate(headroom)
    estate.add(need(2100), need(1800), zone="a")
    estate.add(need(1900), zone="b")
    estate.add(need(2150), zone="c")
    estate.add(need(1800), zone="d")
    found = estate.plan(sized=True)
    for _ in range(10):
        for shape in Counter(found.added).elements():
            estate._schedule(shape)
        found = estate.plan(sized=True)
        estate.held = list(found.kept)
    assert (len(estate.nodes), found.short, found.uninsured) == (4, 0, 0)

    estate.held = []
    for name in estate.nodes:
        estate.loads[name] = Load(Counter([need(3000)]))
    assert estate.plan(sized=True) == estate.plan() and estate.plan().short
