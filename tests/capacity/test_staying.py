"""When a function stays with a pool, and when it leaves it."""

from contextlib import suppress
from dataclasses import replace

from spotkeeper.capacity.policy import steps
from spotkeeper.errors import LeaseHeld
from spotkeeper.jobs.reconcile import reconcile
from spotkeeper.jobs.uninstall import uninstall
from spotkeeper_sandbox.cloud import AwsError


def test_a_dry_run_pool_whose_launches_fail_is_passed_with_no_write(world):
    world.add(settings={"dry-run": "true"})
    world.reconcile()
    world.cloud.set_capacity("spot", False)
    world.scaling.set_desired_capacity(AutoScalingGroupName="pool", DesiredCapacity=4)
    world.cloud.clear_calls()
    world.reconcile(after=10)
    assert world.said("dry_run")
    assert (world.writes(), world.calls("Invoke")) == ([], [])


def test_a_shortage_holds_up_no_uninstall_and_compensate_still_keeps_trying(world):
    old, *_ = world.add()
    for market in ("spot", "on-demand"):
        world.cloud.set_capacity(market, False)
    world.scaling.set_desired_capacity(AutoScalingGroupName="pool", DesiredCapacity=4)
    world.wait(5)
    assert uninstall(world.context(60), world.clusters, {}) == {"left": []}
    began = world.clock.now()
    world.interrupt(old, seconds=12)
    assert world.store.state("pool").failure.tried_at > began + 6


def test_a_lost_notice_is_recorded_though_the_launch_config_cannot_be_read(world):
    old, *_ = world.add(settings={"on-demand-percent": "50"})
    world.cloud.interrupt([old], announce=False)

    def refuse(call):
        if call.operation == "DescribeLifecycleHooks":
            raise AwsError("ValidationError")

    with world.cloud.intercept(before=refuse):
        world.reconcile(after=5)
    assert old in world.store.departures()
    assert old in world.store.cache("pool").markets


def test_a_group_that_is_untagged_while_short_is_forgotten_once_it_is_opted_out(world):
    old, *_ = world.add(size=6, types={"m5.large": 2, "m5a.large": 2})
    world.reconcile()
    world.cloud.set_capacity("spot", False)
    world.interrupt(old)
    tag = {"ResourceId": "pool", "ResourceType": "auto-scaling-group", "Key": "spotkeeper.io/managed"}
    world.scaling.delete_tags(Tags=[tag])
    world.wait(130)
    world.settle(step=60)
    assert [*world.store.states()] == ["pool"]
    world.tag(managed="false")
    for _ in range(2):
        world.reconcile(after=60)
    assert (world.store.states(), world.store.caches()) == ({}, {})


def test_the_lease_is_still_held_after_slow_tagging(world):
    old, *_ = world.add()

    def meddle(call):
        if call.operation == "CreateTags":
            world.cloud.advance(21)
        elif call.operation == "AttachInstances":
            with suppress(LeaseHeld):
                world.store.acquire("pool", "another", world.clock.now())

    with world.cloud.intercept(before=meddle):
        world.interrupt(old, seconds=60)
    assert (len(world.said("swapped")), world.said("lease_lost")) == (1, [])


def test_a_held_hook_is_urgent_before_its_load_balancers_are_read(world):
    hook = {"LifecycleHookName": "spotkeeper", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
    old, *_ = world.add(LifecycleHookSpecificationList=[hook])
    world.scaling.terminate_instance_in_auto_scaling_group(
        InstanceId=old, ShouldDecrementDesiredCapacity=True
    )
    detail = {"EC2InstanceId": old, "AutoScalingGroupName": "pool"}
    world.compensate(world.event("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", detail), 1)
    world.store.amend("pool", old, lambda known: replace(known, drained_at=world.clock.now()))
    reader = world.context(0).reader
    pool = reader.pool(reader.listing("pool", world.store.state("pool")))
    assert steps.is_urgent(pool, steps.preview(pool))


def test_a_move_that_cannot_reach_its_cluster_is_left_to_the_next_run(world):
    world.add(settings={"on-demand-percent": "50"})
    world.cut_off_cluster()
    reconcile(world.context(270), world.clusters)
    assert len(world.calls("DescribeInstanceRefreshes")) == 1


def test_a_node_that_is_back_in_service_after_its_hook_takes_pods_again(world):
    """As after a refresh that replaces root volumes. Left cordoned, node after node, the pool would empty."""
    hook = {"LifecycleHookName": "spotkeeper", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
    ids = world.add(LifecycleHookSpecificationList=[hook])
    detail = {"EC2InstanceId": ids[0], "AutoScalingGroupName": "pool", "Action": "ReplaceRootVolume"}
    world.compensate(world.event("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", detail), 1)
    world.reconcile_until(lambda: world.store.history(ids[0]), runs=30)
    [closed] = world.store.history(ids[0])
    assert closed.cordoned_at and closed.outcome == "back in service"
    world.reconcile_until(lambda: not world.cordoned())
    assert (world.ids(), world.bought()) == (set(ids), [])
