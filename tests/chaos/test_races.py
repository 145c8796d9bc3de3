"""Sequences that the random runs once found."""

import random

import pytest

from spotkeeper_sandbox.cloud import AwsError
from tests.chaos.weather import play
from tests.chaos.world import World


def test_a_maximum_lowered_in_mid_swap_does_not_become_the_groups_size(stack, cluster):
    with World(stack, cluster, size=3, on_demand_percent=0) as world:
        world.cloud.interrupt([member.id for member in world.spot_members()])
        world.kill_at("AttachInstances")
        assert world.sizes()["DesiredCapacity"] == 6
        world.edit(MaxSize=5)
        world.sleep_through_runs(3, since=world.killed_at)
        world.verify(world.unrest())
        assert world.sizes() == {"MinSize": 1, "MaxSize": 5, "DesiredCapacity": 3}


@pytest.mark.parametrize(("first", "minimum", "size"), [("DetachInstances", 1, 4), ("AttachInstances", 3, 3)])
def test_a_size_written_between_the_calls_of_a_swap_costs_no_node(stack, cluster, first, minimum, size):
    """After the detach, it cannot be told from a size of 4 that was written after the attach."""
    with World(stack, cluster, size=3, min_size=minimum, on_demand_percent=0) as world:
        world.ambushes[first] = lambda: world.edit(DesiredCapacity=3)
        world.cloud.interrupt([world.spot_members()[0].id])
        world.sleep_through_runs(3, since=world.clock.now())
        world.verify(world.unrest())
        assert (world.ambushes, world.sizes()["DesiredCapacity"]) == ({}, size)


def test_a_replacement_that_is_scaled_in_does_not_hold_up_the_next_swap(stack, cluster):
    with World(stack, cluster, size=3, on_demand_percent=0) as world:
        world.cloud.interrupt([world.spot_members()[0].id])
        world.clock.sleep(10)
        world.edit(DesiredCapacity=2)
        world.clock.sleep(60)
        world.cloud.interrupt([old := world.spot_members()[0].id])
        world.clock.sleep(10)
        assert old not in {each.id for each in world.spot_members()}
        assert not world.alarms.ringing()


def test_the_node_of_a_member_that_was_at_risk_is_cleared_when_its_death_goes_unheard(stack, cluster):
    with World(stack, cluster, size=3, on_demand_percent=0, CapacityRebalance=True) as world:
        world.clock.sleep(10)
        world.cloud.recommend_rebalance([world.spot_members()[0].id])
        world.delays = lambda event: []
        world.sleep_through_runs(3, since=world.clock.now())
        world.verify(world.unrest())


@pytest.mark.parametrize("outage", [30, 62, 95])
def test_a_half_swapped_replacement_reclaimed_in_a_table_outage_leaves_the_size_alone(stack, cluster, outage):
    random.seed(0)

    def fail(send, writes):
        raise AwsError("InternalServerError", status=500)

    with World(stack, cluster, size=3, on_demand_percent=0) as world:
        world.cloud.interrupt([world.spot_members()[0].id])
        world.kill_at("AttachInstances")
        working, world.around_table = world.around_table, fail
        world.clock.sleep(60)
        world.cloud.interrupt([world.cloud.instances()[-1].id])
        world.clock.sleep(outage)
        world.around_table = working
        world.sleep_through_runs(6, since=world.clock.now())
        world.verify(world.unrest())


def test_a_size_lowered_just_after_a_detach_with_no_decrement_stands(stack, cluster):
    play(stack, cluster, 1091)
