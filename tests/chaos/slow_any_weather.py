"""A few of the runs that `python -m soak chaos` plays by the thousand."""

import random

import pytest

from tests.chaos.weather import GROUPS, Weather, play, world_of


@pytest.mark.parametrize("group", [name for name in GROUPS if "warm" not in name])
def test_the_pool_comes_right_after_a_drought_and_a_smaller_size(stack, cluster, group):
    """One fixed story, so that a drain, a fallback, a return to spot and a hook do not depend on chance."""
    random.seed(0)  # the functions' back-off has jitter
    weather = Weather(world_of(stack, cluster, group))
    with weather.world as world:
        size = world.sizes()["DesiredCapacity"]
        weather.the_table_has_trouble("lost replies")
        weather.capacity_comes_and_goes("spot", None, available=False, pause=0)
        weather.spot_is_reclaimed(count=1, skip=0, pause=200)
        world.verify(world.wrongs)
        if world.we_buy or len(world.groups) > 1:
            world.verify([] if world.drift() else ["nothing stood in for the lost spot node"])
        weather.the_table_has_trouble("throttling")
        weather.capacity_comes_and_goes("spot", None, available=True, pause=70)
        weather.comes_right()

        weather.the_table_is_down(40, moment=None)
        weather.spot_is_reclaimed(count=1, skip=0, pause=130)
        weather.the_table_has_trouble("errors")
        weather.the_operator_edits_the_group("DesiredCapacity", size - 1, moment=None, pause=70)
        weather.the_operator_edits_the_ratio(50, pause=0)
        weather.comes_right()
        world.verify(world.workload.unrest() if world.workload else [])


RARE = {
    23: "the owner grows a group that has just won the race to replace a node",
    75: "a second copy of a notice comes after the instance was ended early",
    353: "the autoscaler takes a node while our claim on the twin is not granted yet",
    578: "the owner grows the group while the table is down, and the node that we detached dies",
    924: "we buy for a group whose launches fail, and its next one succeeds",
    1088: "in one outage of the table, a replacement joins and leaves, and the autoscaler takes a node",
}


@pytest.mark.parametrize("seed", [*range(1, len(GROUPS) + 1), *RARE])
def test_the_pool_comes_right_after_any_mix_of_troubles(stack, cluster, seed):
    play(stack, cluster, seed)
