"""Headroom is drained away before its pool is let go."""

import pytest

from spotkeeper.jobs.uninstall import uninstall
from tests.capacity.slow_headroom import add_pair
from tests.capacity.slow_twin import sizes
from tests.capacity.test_letting_go import add_roomy, give_back
from tests.chaos.weather import LAUNCH_HOOK


@pytest.mark.parametrize("group", [{}, {"LifecycleHookSpecificationList": [LAUNCH_HOOK]}], ids=["we", "it"])
def test_a_pool_shrinks_to_its_size_by_drains_whoever_buys_and_does_not_grow_again(world, declare, group):
    add_roomy(world, declare, **group)
    assert give_back(world) == []
    for _ in range(3):
        left = uninstall(world.context(60), world.clusters, {})["left"]
        world.reconcile(after=100)
    assert (left, world.sizes(), len(world.ids()), world.leaked()) == ([], (1, 3, 12), 3, [])
    assert (world.killed_by_group(), world.sandbox.nodes.killed) == ([], [])

    world.reconcile_until(lambda: world.sizes()[1] == 5, step=60)  # the removal was given up


def test_the_room_that_a_twin_holds_goes_too(world, declare):
    add_pair(world, "1", zones=1)
    declare(size=3)
    world.reconcile_until(lambda: sizes(world) == (3, 1), step=10)
    world.settle()
    assert (give_back(world), sum(sizes(world)), world.killed_by_group()) == ([], 3, [])
