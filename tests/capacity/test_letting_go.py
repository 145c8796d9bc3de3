"""A pool's headroom when spotkeeper is removed, and a run with more pools than threads."""

from spotkeeper.jobs import reconcile
from spotkeeper.jobs.uninstall import uninstall


def give_back(world):
    """Round after round, as `connect --undo` asks. Gives what is kept."""
    for _ in range(30):
        if not (answer := uninstall(world.context(60), world.clusters, {"headroom_only": True}))["left"]:
            return answer["kept"]
        world.reconcile(after=10)
    raise AssertionError(answer)


def add_roomy(world, declare, **group):
    world.add(size=3, **group)
    declare(size=3, headroom=2)
    world.reconcile_until(lambda: len(world.ids()) == 5, step=10)
    world.settle()


def test_headroom_that_cannot_go_is_named_and_not_waited_for(world, declare):
    add_roomy(world, declare)
    request = {"AutoScalingGroupName": "pool", "ScalingProcesses": ["Terminate"]}
    world.context(60).aws.call("autoscaling", "suspend_processes", **request)
    assert give_back(world) == ["the headroom of pool, 2 nodes: the group's Terminate process is suspended"]


def test_beside_an_autoscaler_the_size_is_left_alone(world):
    ids = world.add(settings={"headroom": "1"})
    assert (give_back(world), world.ids()) == ([], {*ids})


def test_pools_that_outnumber_the_threads_all_have_their_turn_in_one_run(world, monkeypatch):
    monkeypatch.setattr(reconcile, "POOLS_AT_ONCE", 1)
    monkeypatch.setattr(reconcile, "READERS", 1)
    for name in "abc":
        world.add(name, size=1, settings={"on-demand-percent": "100"})
    world.reconcile()
    assert [each.market for each in world.bought()] == ["on-demand"] * 3
