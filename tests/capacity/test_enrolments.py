"""Protection is never lost in silence."""

from spotkeeper.capacity.enrolments import lapses
from spotkeeper.names import HOOK
from spotkeeper.operate.enrolment import TERMINATING

GROUP = {"AutoScalingGroupName": "pool"}


def lost(world):
    listings = world.context(10).reader.listings()
    return [
        each.lost
        for each in lapses(world.aws, world.store, listings, world.clock.now(), hooks=True, keep=True)
    ]


def test_a_pool_that_loses_its_hook_or_tag_is_told_of_until_it_is_opted_out_on_purpose(world):
    world.add()
    world.scaling.put_lifecycle_hook(**GROUP, LifecycleHookName=HOOK, LifecycleTransition=TERMINATING)
    world.reconcile()
    assert lost(world) == []
    world.scaling.delete_lifecycle_hook(**GROUP, LifecycleHookName=HOOK)
    assert lost(world) == lost(world) == [f"its terminate hook {HOOK}"]

    tag = {"ResourceId": "pool", "ResourceType": "auto-scaling-group", "Key": "spotkeeper.io/managed"}
    world.scaling.delete_tags(Tags=[tag])
    for _ in range(3):
        world.reconcile(after=600)
    assert [line["pool"] for line in world.said("protection_lost")] == ["pool"] * 3

    world.tag(managed="False ")
    assert lost(world) == [] and world.store.enrolments() == {}
