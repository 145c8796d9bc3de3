"""Spending is bounded, and nothing that was bought is left behind."""

import math
from dataclasses import replace

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.state import Move


def test_a_pool_with_twice_its_size_running_buys_no_more(world):
    (old,) = world.add(size=1)
    strays = world.add("other", size=3, managed=False)
    state = world.store.acquire("pool", "test", world.clock.now())
    moves = dict.fromkeys(strays, Move(cause=Cause.SURPLUS, started_at=world.clock.now()))
    world.store.save("pool", "test", replace(state, moves=moves), world.clock.now())
    world.store.release("pool", "test", world.clock.now())
    world.interrupt(old)
    assert world.bought() == []
    assert "the most for its size" in world.said("compensation_failed")[0]["reason"]


def test_what_was_bought_for_a_move_is_ended_when_its_group_and_cluster_are_deleted(world):
    world.add(size=2, settings={"on-demand-percent": "50"})
    world.sandbox.nodes.boot = math.inf
    world.reconcile_until(world.bought)
    world.scaling.delete_auto_scaling_group(AutoScalingGroupName="pool", ForceDelete=True)
    world.cut_off_cluster()
    world.reconcile_until(lambda: not world.leaked(), step=60, runs=6)
