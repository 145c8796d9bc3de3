"""A notice gets one replacement, in every kind of group, and the group's sizes stay its owner's."""

import json

import pytest

from spotkeeper.jobs.reconcile import resume
from spotkeeper_sandbox.cloud import AwsError, Dropped

SOLD_OUT = "InsufficientInstanceCapacity"


@pytest.mark.parametrize(
    ("sizes", "changes"),
    [
        ((1, 3, 12), ["DetachInstances", "AttachInstances"]),
        ((3, 3, 12), ["AttachInstances", "DetachInstances"]),
        ((1, 3, 3), ["DetachInstances", "AttachInstances"]),
        (
            (3, 3, 3),
            ["UpdateAutoScalingGroup", "AttachInstances", "DetachInstances", "UpdateAutoScalingGroup"],
        ),
    ],
    ids=["ordinary", "at its minimum", "at its maximum", "min == max"],
)
def test_a_notice_is_answered_by_one_swap_at_net_zero(world, sizes, changes):
    old, *rest = world.add(min_size=sizes[0], max_size=sizes[2], tags={"team": "web"})
    world.interrupt(old)
    [new] = world.bought()
    assert world.ids() == {new.id, *rest}
    assert (new.market, new.zone, new.tags["team"]) == ("spot", world.cloud.instance(old).zone, "web")
    assert new.instance_type != world.cloud.instance(old).instance_type
    assert [call for call in world.writes() if call in changes] == changes
    assert (world.sizes(), world.protected()) == (sizes, set())
    assert world.cloud.instance(old).tags["spotkeeper.io/pool"] == "pool"


def test_on_demand_replaces_spot_that_is_sold_out_and_in_the_same_zone(world):
    old, *_ = world.add()
    world.cloud.set_capacity("spot", False)
    world.interrupt(old)
    assert world.markets() == {"spot": 2, "on-demand": 1}
    assert world.zones() == {"a": 1, "b": 1, "c": 1}
    assert len({call.params["ClientToken"] for call in world.calls("CreateFleet")}) == 2


def test_the_replacement_takes_the_market_that_the_ratio_lacks(world):
    old, *_ = world.add(settings={"on-demand-percent": " 30% "})
    world.interrupt(old)
    assert world.markets() == {"spot": 2, "on-demand": 1}


def test_with_compensate_off_nothing_is_bought(world):
    ids = world.add(settings={"compensate": "False"})
    world.interrupt(ids[0])
    assert (world.bought(), world.ids()) == ([], set(ids))


@pytest.mark.parametrize("fallback", ["true", "false"])
def test_a_failure_is_counted_once_and_capacity_is_bought_as_soon_as_it_returns(world, fallback):
    old, *_ = world.add(settings={"on-demand-fallback": fallback})
    world.cloud.set_capacity("spot", False)
    world.cloud.set_capacity("on-demand", fallback == "false")
    world.interrupt(old, seconds=8)
    [failure] = world.said("compensation_failed")
    assert (failure["pool"], failure["instance_id"]) == ("pool", old)
    assert SOLD_OUT in failure["reason"]
    assert ("on-demand-fallback is off" in failure["reason"]) == (fallback == "false")
    assert world.bought() == []

    world.cloud.set_capacity("spot", True)
    world.reconcile(after=4)
    assert old not in world.ids()
    assert (world.markets(), world.sizes()) == ({"spot": 3}, (1, 3, 12))
    assert world.store.state("pool").failure is None


def test_an_autoscalers_write_during_the_purchase_stands(world):
    old, *_ = world.add(size=5)

    def scale_up(call):
        if call.operation == "CreateFleet":
            world.scaling.set_desired_capacity(AutoScalingGroupName="pool", DesiredCapacity=6)

    world.cloud.timings.group_lag = 2
    world.wait(3)
    with world.cloud.intercept(after=scale_up):
        world.interrupt(old)
    world.wait(30)
    assert (len(world.bought()), len(world.ids()), world.sizes()) == (1, 6, (1, 6, 12))


def test_a_lost_fleet_answer_buys_nothing_twice(world):
    old, *_ = world.add()
    world.cloud.timings.ec2_lag = 3
    world.wait(4)
    lost = []

    def lose_the_first(call):
        if call.operation == "CreateFleet" and not lost:
            lost.append(call)
            raise Dropped

    with world.cloud.intercept(after=lose_the_first):
        world.interrupt(old)
    [new] = world.bought()
    assert new.id in world.ids()


@pytest.mark.parametrize("race", ["detach_instances", "terminate_instance_in_auto_scaling_group"])
def test_an_instance_that_someone_else_removed_meanwhile_is_not_replaced_twice(world, race):
    old, *_ = world.add()
    request = {"InstanceId": old}
    if race == "detach_instances":
        request = {"AutoScalingGroupName": "pool", "InstanceIds": [old]}
    raced = []

    def remove(call):
        if call.operation == "DetachInstances" and call.principal != "admin" and not raced:
            raced.append(getattr(world.scaling, race)(**request, ShouldDecrementDesiredCapacity=False))

    with world.cloud.intercept(before=remove):
        world.interrupt(old, seconds=30)
    world.wait(130)
    world.settle()
    assert (len(world.ids()), world.sizes(), len(world.bought())) == (3, (1, 3, 12), 1)
    assert (world.leaked(), world.killed_by_group(), world.suspended()) == ([], [], [])


def test_a_replacement_that_is_interrupted_in_turn_is_replaced(world):
    old, *_ = world.add()
    world.interrupt(old)
    world.interrupt(world.bought()[0].id)
    assert len(world.bought()) == 2
    assert world.bought()[1].id in world.ids()
    assert (len(world.ids()), world.sizes()) == (3, (1, 3, 12))


def test_a_scheduled_run_replaces_neither_a_warned_nor_a_terminating_member_again(world):
    hook = {"LifecycleHookName": "spotkeeper", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
    warned, leaving, *_ = world.add(size=4, LifecycleHookSpecificationList=[hook])
    world.interrupt(warned)
    world.scaling.terminate_instance_in_auto_scaling_group(
        InstanceId=leaving, ShouldDecrementDesiredCapacity=False
    )
    world.reconcile(after=30)
    world.wait(100)
    world.settle()
    assert (len(world.bought()), len(world.ids()), world.leaked()) == (1, 4, [])


def test_a_lost_notice_is_found_by_the_scheduled_run(world):
    old, *_ = world.add()
    world.cloud.interrupt([old], announce=False)
    world.reconcile(after=20)
    assert old not in world.ids()
    assert len(world.bought()) == 1


def test_with_a_table_that_takes_no_write_the_group_is_made_to_buy(world):
    old, *_ = world.add()

    def table_down(call):
        if call.service == "dynamodb" and call.write:
            raise AwsError("ResourceNotFoundException")

    with world.cloud.intercept(before=table_down):
        world.interrupt(old)
    world.wait(5)
    assert old not in world.ids()
    assert (len(world.ids()), world.bought(), world.sizes()) == (3, [], (1, 3, 12))


@pytest.mark.parametrize("propagated", [True, False])
def test_an_instance_that_outlives_its_deadline_is_terminated(world, propagated):
    world.expects_denials = not propagated
    old, *_ = world.add()
    if not propagated:
        world.ec2.delete_tags(Resources=[old], Tags=[{"Key": "spotkeeper.io/managed"}])
    detail = {"instance-id": old, "instance-action": "terminate"}
    world.compensate(world.event("aws.ec2", "EC2 Spot Instance Interruption Warning", detail))
    world.reconcile(after=100)
    assert world.cloud.instance(old).alive
    world.wait(50)
    world.settle()
    assert not world.cloud.instance(old).alive
    assert (world.sizes(), world.leaked(), world.node(old)) == ((1, 3, 12), [], None)
    assert world.bought()[0].id in world.ids()


def test_a_shortfall_on_a_plain_scale_up_is_filled_on_demand(world):
    world.add(max_size=5)
    world.cloud.set_capacity("spot", False)
    events = []
    world.cloud.subscribe(events.append)
    world.scaling.set_desired_capacity(AutoScalingGroupName="pool", DesiredCapacity=5)
    world.wait(3)
    failed = next(event for event in events if event["detail-type"] == "EC2 Instance Launch Unsuccessful")
    world.compensate(failed, seconds=30)
    assert (world.markets(), world.sizes()) == ({"spot": 3, "on-demand": 2}, (1, 5, 5))
    assert (world.suspended(), world.killed_by_group()) == ([], [])


def test_a_launch_that_lands_as_capacity_is_given_back_costs_only_a_drained_node(world):
    world.add()
    world.cloud.set_capacity("spot", False)
    world.scaling.set_desired_capacity(AutoScalingGroupName="pool", DesiredCapacity=4)
    raced = []

    def the_group_launches(call):
        if call.operation == "SetDesiredCapacity" and not raced:
            raced.append(world.cloud.set_capacity("spot", True))
            world.cloud.advance(11)

    with world.cloud.intercept(before=the_group_launches):
        world.reconcile(after=3)
    assert len(world.ids()) == 5
    world.settle()
    assert (len(world.ids()), world.sizes(), world.suspended()) == (4, (1, 4, 12), [])
    assert world.killed_by_group() == []
    assert world.said("drained")


def test_notices_that_come_together_share_fleet_calls(world):
    ids = world.add(size=30, max_size=30)
    world.reconcile()
    events = world.cloud.interrupt(ids[:24])
    world.store.acquire("pool", "a function that is about to end", world.clock.now())
    for event in events[1:]:
        world.compensate(event)
    world.store.release("pool", "a function that is about to end", world.clock.now())
    world.compensate(events[0])
    assert len(world.calls("CreateFleet")) <= 6
    assert (len(world.bought()), len(world.ids() - set(ids)), world.sizes()) == (24, 24, (1, 30, 30))
    assert world.suspended() == []


def test_dry_run_reports_and_changes_nothing(world):
    old, *_ = world.add(settings={"dry-run": "true", "on-demand-percent": "50"})
    world.reconcile()
    world.interrupt(old)
    assert len(world.writes()) == len(world.store.enrolments()) + len(world.store.caches()) == 2
    assert world.store.departures() == world.store.states() == {}
    reasons = " ".join(line["reason"] for line in world.said("dry_run"))
    assert "with on-demand (ratio)" in reasons
    assert "would drain and replace it" in reasons
    assert "alpha.eksctl.io/instance-id" not in world.node(old)["metadata"]["labels"]


def test_throttling_inside_a_fleets_answer_is_not_taken_for_a_shortage(world):
    old, *_ = world.add()
    world.cloud.set_capacity("spot", False, code="RequestLimitExceeded")
    with world.cloud.intercept(
        after=lambda c: c.operation == "CreateFleet" and world.cloud.set_capacity("spot", True)
    ):
        world.interrupt(old)
    assert [(new.market, new.zone) for new in world.bought()] == [("spot", world.cloud.instance(old).zone)]


def test_a_request_of_ours_that_ec2_will_not_take_leaves_the_buying_to_the_group(world):
    old, *_ = world.add()

    def refuse(call):
        if call.operation == "CreateFleet":
            raise AwsError("TagLimitExceeded")

    with world.cloud.intercept(before=refuse):
        world.interrupt(old)
    assert (old in world.ids(), len(world.ids())) == (False, 3)


def test_a_function_that_runs_out_of_time_with_urgent_work_starts_its_successor(world):
    old, *_ = world.add()
    for market in ("spot", "on-demand"):
        world.cloud.set_capacity(market, False)
    world.interrupt(old, seconds=2)
    wake, relay = world.calls("Invoke")
    assert wake.params["FunctionName"] == world.environment.drain_function
    world.cloud.set_capacity("on-demand", True)
    assert relay.params["FunctionName"] == "spotkeeper-reconcile"
    context = world.context(12)
    resume(context, world.clusters, json.loads(relay.params["Payload"])["pool"])
    assert world.markets() == {"spot": 2, "on-demand": 1}


@pytest.mark.parametrize("tag", [{"dry_run": "true"}, {"managed": "false"}])
def test_a_tag_set_since_the_last_scheduled_run_already_holds(world, tag):
    old, *_ = world.add()
    world.reconcile()
    world.tag(**tag)
    world.cloud.clear_calls()
    world.interrupt(old)
    assert world.writes() == []


def test_a_member_that_is_still_pending_is_replaced_once_and_detached_when_it_can_be(world):
    before = set(world.add())
    world.cloud.timings.pending = world.cloud.timings.membership = 6
    world.scaling.set_desired_capacity(AutoScalingGroupName="pool", DesiredCapacity=4)
    world.wait(3)
    [young] = world.ids() - before
    assert {m["InstanceId"]: m["LifecycleState"] for m in world.cloud.group("pool")["Instances"]}[
        young
    ] == "Pending"
    world.cloud.timings.pending = 0.5
    world.interrupt(young, seconds=30)
    assert (young in world.ids(), len(world.bought()), world.sizes()) == (False, 1, (1, 4, 12))


def test_the_notices_of_a_wave_that_lambda_holds_back_are_fetched_from_ec2(world):
    ids = world.add(size=6)
    first, second, *_ = world.cloud.interrupt(ids)
    world.compensate(first)
    world.wait(3)
    world.compensate(second)
    assert (world.ids() & set(ids), len(world.bought()), world.sizes()) == (set(), 6, (1, 6, 12))
