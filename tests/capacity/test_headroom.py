"""The machines' side of headroom: the size that it adds, and how it spreads a pool."""

from collections import Counter
from dataclasses import replace

import pytest

from spotkeeper.capacity.model.groups import NODEGROUP_TAG, Group, LaunchOption, Member, Template
from spotkeeper.capacity.model.state import FallbackRequest, PoolCache, PoolState
from spotkeeper.capacity.policy import desired, steps
from spotkeeper.capacity.policy.next_moves import next_moves
from spotkeeper.capacity.policy.placement import WantedNode, candidates_for
from spotkeeper.capacity.policy.status import status_of
from spotkeeper.capacity.policy.twin_share import carried_surplus
from spotkeeper.settings import Settings
from spotkeeper.values import Market
from tests.capacity.test_blocked import read
from tests.capacity.test_policy import MANAGED, OPTIONS, pool_of
from tests.capacity.test_ratio import status
from tests.chaos.weather import LAUNCH_HOOK

ONE_TYPE = {"types": ["m5.large"]}


def offerings(world, group="pool"):
    """The spot nodes in each, the fullest first."""
    spot = Counter((each.instance_type, each.zone) for each in world.members(group) if each.market == "spot")
    return sorted(spot.values(), reverse=True)


def rest(world, there):
    """Reach it, and then write nothing more."""
    world.reconcile_until(there, step=10, runs=90)
    world.settle()
    world.reconcile(after=60)
    world.cloud.clear_calls()
    world.reconcile(after=900)
    changes = [name for name in world.writes() if name != "UpdateItem"]  # a pair takes its leases at each run
    assert (there(), changes, world.leaked(), world.killed_by_group()) == (True, [], [], [])


def test_auto_covers_the_largest_offering_is_refilled_after_use_and_goes_by_drains(world, declare):
    world.add(size=4, zones=3, **ONE_TYPE)
    declare(size=4, headroom="auto")
    rest(world, lambda: offerings(world) == [2, 2, 2])
    assert (world.sizes(), len(world.bought()), status(world)["target"]) == ((1, 6, 12), 2, 6)

    world.cloud.set_capacity("spot", False, zone="us-east-1a")
    world.interrupt(*(each.id for each in world.members() if each.zone == "us-east-1a"))
    assert (world.markets(), world.zones()) == ({"spot": 4, "on-demand": 2}, {"a": 2, "b": 2, "c": 2})

    declare(size=4, headroom=0)
    world.wait(130)
    world.reconcile_until(lambda: world.sizes()[1] == 4, step=10)
    assert (world.killed_by_group(), world.sandbox.nodes.killed) == ([], [])


@pytest.mark.parametrize(("most", "size", "note"), [(12, 6, ""), (5, 5, "maximum of 6"), (3, 3, "no space")])
def test_a_number_of_nodes_is_added_within_the_maximum(world, declare, most, size, note):
    world.add(size=3, max_size=most)
    declare(size=3, headroom=3)
    world.reconcile()
    world.settle()
    assert (world.sizes(), world.markets()) == ((1, size, most), {"spot": size})
    assert note in status_of(read(world)).explanation


def test_a_wave_is_replaced_in_the_emptiest_offerings(world):
    ids = world.add(
        size=4,
        zones=1,
        types=[f"m{n}.large" for n in ("5", "5a", "5d", "6a", "6i")],
        settings={"headroom": "auto"},
    )
    lost = {world.cloud.instance(id).instance_type for id in ids}
    world.interrupt(*ids)
    bought = [each.instance_type for each in world.bought()]
    assert (len(lost), len({*bought} - lost), world.markets(), world.sizes()[1]) == (1, 4, {"spot": 4}, 4)


def test_room_that_cannot_be_bought_is_reported_and_asked_for_again(world, declare):
    world.add()
    declare(size=3, headroom=1)
    for market in ("spot", "on-demand"):
        world.cloud.set_capacity(market, False)
    world.reconcile()
    assert (world.sizes()[1], world.said("compensation_failed")) == (3, [])
    assert "headroom could not be bought" in status_of(read(world)).explanation
    world.cloud.set_capacity("on-demand", True)
    world.reconcile_until(lambda: world.markets() == {"spot": 3, "on-demand": 1}, step=30)


def test_a_group_that_buys_for_itself_in_one_offering_gets_no_useless_room_and_still_shrinks(world, declare):
    world.add(size=3, zones=1, LifecycleHookSpecificationList=[LAUNCH_HOOK], **ONE_TYPE)
    declare(size=2, headroom="auto")
    world.reconcile_until(lambda: world.sizes()[1] == 2)
    assert "would be reclaimed with the rest" in status_of(read(world)).explanation


def test_types_chosen_by_attributes_are_spread_over_zones_and_say_so():
    by_attributes = LaunchOption(
        template=Template(id="lt-1", version="1"), requirements={"VCpuCount": {"Min": 2}}
    )
    members = {id: Member(id=id, zone="a", instance_type="m5.large") for id in ("i-1", "i-2")}
    group = Group(
        name="p", zones=("a", "b"), options=(by_attributes,), members=members, desired=4, max_size=9
    )
    pool = pool_of(replace(group, tags=MANAGED, suspended=frozenset({"AZRebalance"})), 0)
    cache = PoolCache(markets=dict.fromkeys(members, Market.SPOT))
    pool = replace(pool, cache=cache, settings=Settings(headroom="auto"))
    firsts = [
        each[0]
        for each in candidates_for(pool, [WantedNode((Market.SPOT, Market.ON_DEMAND), zone="a")] * 3, {})
    ]
    assert [(each.market, each.choices[0][1]) for each in firsts] == [
        ("spot", "b"),
        ("spot", "b"),
        ("on-demand", "a"),
    ]
    assert "name its instance-types" in status_of(pool).explanation


def made(held, settings, weight=1, **group):
    """A pool of one type in three zones. `held` has a zone for each member, in capitals if on-demand."""
    members = {
        f"i-{at}": Member(id=f"i-{at}", zone=zone.lower(), instance_type="x", weight=weight)
        for at, zone in enumerate(held)
    }
    markets = {
        id: Market.SPOT if zone.islower() else Market.ON_DEMAND
        for id, zone in zip(members, held, strict=True)
    }
    listed = Group(
        name="p",
        zones=("a", "b", "c"),
        options=OPTIONS[:1],
        members=members,
        desired=len(held) * weight,
        max_size=99,
        on_demand_percent=0,
        tags=MANAGED,
        suspended=frozenset({"AZRebalance"}),
    )
    pool = pool_of(replace(listed, **group), 1000)
    return replace(pool, cache=PoolCache(markets=markets), settings=Settings.model_construct(**settings))


@pytest.mark.parametrize("unit", [{"unit": "vcpu"}, {"weights": {"x": 4}}])
def test_a_node_of_headroom_has_a_nodes_weight_whatever_the_group_counts(unit):
    pool = made("abc", {"size": 12, "headroom": 2}, weight=4, weighted=True, **unit)
    assert steps.decide(desired.resize, pool, None).actions[0].size == 12 + 2 * 4


@pytest.mark.parametrize(
    ("held", "settings", "least"),
    [
        ("aaabbbccc", {"size": 2}, 9),
        ("AAAa", {"size": 3, "zones": ("a",)}, 4),
        ("AAAAaabb", {"size": 6, "zones": ("a",)}, 0),
    ],
)
def test_no_more_on_demand_is_due_where_the_room_that_there_is_covers_each_offering(held, settings, least):
    pool = made(held, {"headroom": "auto", **settings}, min_size=least)
    assert status_of(pool).ready and not next_moves(pool, 9)


def test_the_room_that_a_high_minimum_keeps_lets_a_replacement_be_spot():
    pool = made("aaabbbcc", {"size": 2, "headroom": "auto"}, min_size=9, desired=9)
    [[first, *_]] = candidates_for(pool, [WantedNode((Market.SPOT, Market.ON_DEMAND), zone="c")], {})
    assert (first.market, first.choices) == ("spot", ((0, "c"),))


@pytest.mark.parametrize(
    ("held", "settings", "covered"),
    [
        ("aaaa", {"size": 2, "headroom": "auto"}, False),
        ("aabb", {"size": 2, "headroom": "auto"}, True),
        ("aaab", {"headroom": "auto"}, False),
        ("aaaa", {"size": 3, "headroom": 1}, False),
        ("aaaB", {"size": 3, "headroom": 1}, True),
        ("aaaa", {"size": 4}, True),
    ],
)
def test_status_says_when_the_room_lies_in_what_it_should_insure(held, settings, covered):
    said = status_of(made(held, settings, warm_pool=True)).explanation
    assert ("its headroom does not cover the loss of x in a" not in said) == covered


@pytest.mark.parametrize(
    ("held", "carried", "settings", "least", "surplus"),
    [
        ("aaa", 2, {"size": 3, "headroom": 2}, 0, 0),
        ("aaa", 2, {"size": 3, "headroom": 1}, 0, 1),
        ("aaa", 2, {"size": 3}, 0, 2),
        ("aaa", 1, {"size": 2, "headroom": 1}, 0, 0),
        ("aa", 2, {"size": 2, "on_demand_percent": 50}, 0, 1),
        ("aa", 2, {"size": 2, "on_demand_percent": 50}, 2, 2),
        ("", 3, {"size": 0, "headroom": "auto"}, 0, 3),
        ("aaa", 2, {}, 0, 0),
    ],
)
def test_a_twin_gives_up_what_a_smaller_pool_has_no_use_for(held, carried, settings, least, surplus):
    tags = MANAGED | {NODEGROUP_TAG: "p"}
    pool = made(held, {"twin": "od", **settings}, tags=tags, zones=("a",), min_size=least)
    claim = FallbackRequest(
        group="od", twin=True, nodes=carried, granted=carried, carried=carried, size=len(held)
    )
    assert carried_surplus(replace(pool, state=PoolState(fallback_nodes=claim))) == surplus
