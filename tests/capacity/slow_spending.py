"""Nodes that die young are not bought without end."""

import math
from dataclasses import replace

import pytest

from spotkeeper.capacity.model.state import Backoff


@pytest.mark.parametrize("occasion", ["a notice", "the ratio"])
def test_nodes_that_die_young_are_bought_ever_more_seldom_and_alarm(world, occasion):
    first = world.add(size=2)
    world.sandbox.nodes.boot, world.cloud.timings.health_check = math.inf, 3600  # we are always first to buy
    if occasion == "a notice":
        world.interrupt(first[0])
    else:
        world.tag(on_demand_percent="50")
    for _ in range(60):
        young = (each for each in world.cloud.instances() if each.alive and each.id not in first)
        dying = [each.id for each in young if world.clock.now() > each.launched_at + 30]
        world.cloud.crash(dying)
        for id in dying:
            detail = {"instance-id": id, "state": "shutting-down"}
            world.compensate(world.event("aws.ec2", "EC2 Instance State-change Notification", detail), 4)
        world.reconcile(after=15, seconds=2)
    assert 2 <= len(world.bought()) <= 5
    assert any("ended soon after its launch" in line["reason"] for line in world.said("compensation_failed"))


@pytest.mark.parametrize("trouble", ["the event is late", "the first try finds nothing"])
def test_a_notice_gets_its_replacement_while_launches_back_off(world, trouble):
    old, *_ = world.add()
    now = world.clock.now()
    state = world.store.acquire("pool", "test", now)
    fourth = {"launches": Backoff(count=4, until=now + 1024)}
    world.store.save("pool", "test", replace(state, backoffs=fourth), now)
    world.store.release("pool", "test", world.clock.now())
    world.cloud.set_capacity("spot", False)
    world.cloud.set_capacity("on-demand", trouble == "the event is late")
    [event] = world.cloud.interrupt([old])
    world.wait(11 * (trouble == "the event is late"))
    world.compensate(event)
    world.cloud.set_capacity("on-demand", True)
    for _ in range(3):
        world.reconcile(after=60)
    assert len(world.ids()) == 3
