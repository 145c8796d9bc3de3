"""The other ways in which a node goes away."""

import math
from datetime import UTC, datetime
from email.utils import format_datetime

import pytest

from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.drain.api import marks
from spotkeeper.kube import nodes
from spotkeeper.nodes import out_of_service
from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.cluster.objects import budget, deployment, stateful_set, template
from spotkeeper_sandbox.waiting import until

HOOK = {
    "LifecycleHookName": "spotkeeper",
    "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
    "HeartbeatTimeout": 90,
}


def on(world, instance_id, name, **options):
    """A pod template that starts on the instance's node and may move."""
    host = {
        "key": "kubernetes.io/hostname",
        "operator": "In",
        "values": [nodes.name_of(world.node(instance_id))],
    }
    preferred = [{"weight": 100, "preference": {"matchExpressions": [host]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    return template(name, spec={"affinity": affinity}, **options)


def scale_in(world, instance_id):
    """The group's terminate hook, as its event."""
    events = []
    stop = world.cloud.subscribe(events.append)
    world.scaling.terminate_instance_in_auto_scaling_group(
        InstanceId=instance_id, ShouldDecrementDesiredCapacity=True
    )
    world.wait(1)
    stop()
    return next(event for event in events if event["detail-type"].endswith("terminate Lifecycle Action"))


def maintenance(world, ids, starts_in, **more):
    start = format_datetime(datetime.fromtimestamp(world.clock.now() + starts_in, UTC), usegmt=True)
    detail = {"startTime": start, "affectedEntities": [{"entityValue": id} for id in ids], **more}
    return world.event("aws.health", "AWS Health Event", detail)


def test_a_hook_is_held_across_invocations_while_a_budget_blocks_and_completed_once(world):
    old, *_ = world.add(LifecycleHookSpecificationList=[HOOK])
    world.cluster.apply(stateful_set("db", 1, on(world, old, "db", stop=0.5)), budget("db", maxUnavailable=0))
    world.cluster.settle()
    event = scale_in(world, old)
    world.drain(event)
    world.compensate(event, seconds=0)
    for _ in range(15):
        world.reconcile(after=80, seconds=0)
    assert world.cloud.instance(old).alive
    assert world.cordoned() == [old]

    world.cluster.apply(budget("db", maxUnavailable=1))
    world.settle(step=1)
    assert len(world.calls("CompleteLifecycleAction")) == 1
    assert (world.sandbox.nodes.killed, world.bought(), world.node(old)) == ([], [], None)
    assert len(world.said("departed")) == 1


def test_a_hook_is_completed_soon_though_a_dead_kubelet_never_removes_its_pods(world):
    old, *_ = world.add(LifecycleHookSpecificationList=[HOOK])
    world.cluster.apply(stateful_set("db", 1, on(world, old, "db", grace=1)), budget("db", minAvailable=1))
    world.cluster.settle()
    world.cluster.kill_node(nodes.name_of(world.node(old)))
    event, began = scale_in(world, old), world.clock.now()
    world.drain(event)
    world.compensate(event, seconds=0)
    world.reconcile_until(lambda: world.calls("CompleteLifecycleAction"))
    assert world.clock.now() - began < 900


def test_a_hook_whose_event_was_lost_or_whose_node_never_joined_is_completed(world):
    old, *_ = world.add(LifecycleHookSpecificationList=[HOOK])
    world.cluster.api.delete(nodes.node_path(nodes.name_of(world.node(old))))
    scale_in(world, old)
    world.reconcile_until(lambda: world.calls("CompleteLifecycleAction"), step=0, runs=6)
    assert world.calls("CompleteLifecycleAction")[0].params["LifecycleActionResult"] == "CONTINUE"


def test_an_unreachable_cluster_is_not_taken_for_a_missing_node(world):
    old, *_ = world.add(LifecycleHookSpecificationList=[HOOK])
    world.cut_off_cluster()
    event = scale_in(world, old)
    world.drain(event)
    world.compensate(event, seconds=30)
    until(lambda: world.said("cluster_unreachable"), "the error")
    assert world.calls("CompleteLifecycleAction") == []
    assert world.calls("RecordLifecycleActionHeartbeat")


@pytest.mark.parametrize("kind", ["add_target_group", "add_classic_balancer"])
def test_a_hook_waits_until_a_load_balancer_has_let_go_of_the_node(world, kind):
    old, *_ = world.add(LifecycleHookSpecificationList=[HOOK])
    balancer = getattr(world.cloud, kind)("ingress", 60)
    with world.cloud.balancers() as balancers:
        balancers.register([balancer], old)
    event = scale_in(world, old)
    world.drain(event)
    until(lambda: marks.UNROUTED_LABEL in world.node(old)["metadata"]["labels"], "the label")
    world.compensate(event, seconds=5)
    with world.cloud.balancers() as balancers:
        balancers.deregister([balancer], old)
    deregistered = world.clock.now()
    world.reconcile_until(lambda: world.calls("CompleteLifecycleAction"))
    assert world.calls("CompleteLifecycleAction")[0].time >= deregistered + 60


def test_a_node_that_registers_after_its_notice_is_cordoned_on_arrival(world):
    world.add(size=1)
    world.sandbox.nodes.boot = 30
    before = world.ids()
    world.scaling.set_desired_capacity(AutoScalingGroupName="pool", DesiredCapacity=2)
    world.wait(5)
    [late] = world.ids() - before
    world.drain(*world.cloud.interrupt([late]))
    until(lambda: late in world.store.departures(), "the notice")
    world.wait(30)
    until(lambda: world.cordoned() == [late], "the cordon")


def test_with_ec2_and_auto_scaling_throttled_our_node_is_still_cordoned(world):
    old, *_ = world.add()
    world.reconcile()

    def throttle(call):
        if call.service in ("ec2", "autoscaling"):
            raise AwsError("RequestLimitExceeded", status=503)

    with world.cloud.intercept(before=throttle):
        world.drain(*world.cloud.interrupt([old]))
        until(lambda: world.cordoned() == [old], "the cordon")


@pytest.mark.parametrize("announced", [True, False])
def test_an_instance_that_died_with_no_notice_has_its_pods_freed_and_is_replaced(world, announced):
    old, *_ = world.add()
    world.cluster.apply(stateful_set("db", 1, on(world, old, "db")))
    world.cluster.settle()
    world.reconcile()
    world.cloud.crash([old])
    world.wait(1)
    if announced:
        detail = {"instance-id": old, "state": "terminated"}
        world.drain(world.event("aws.ec2", "EC2 Instance State-change Notification", detail))
    else:
        world.reconcile()
    until(lambda: world.node(old) is None, "the Node's removal")
    world.cluster.settle()
    world.settle()
    assert (len(world.ids()), world.sizes(), world.leaked()) == (3, (1, 3, 12), [])
    assert len(world.said("departed")) == 1


def test_a_stopped_instance_is_left_to_its_owner_and_its_node_serves_again_once_it_is_started(world):
    old, *_ = world.add(on_demand_percent=100)
    world.scaling.suspend_processes(AutoScalingGroupName="pool", ScalingProcesses=["HealthCheck"])
    world.ec2.stop_instances(InstanceIds=[old])
    world.wait(2)
    world.settle()
    assert out_of_service.OUT_OF_SERVICE in world.node(old)["spec"]["taints"]
    assert (world.cloud.instance(old).state, world.bought()) == ("stopped", [])

    world.ec2.start_instances(InstanceIds=[old])
    world.reconcile_until(
        lambda: out_of_service.OUT_OF_SERVICE not in world.node(old)["spec"].get("taints", ())
    )
    assert world.cordoned() == []


def test_word_of_a_death_that_ec2_does_not_confirm_is_ignored(world):
    old, *_ = world.add()
    detail = {"instance-id": old, "state": "stopped"}
    world.drain(world.event("aws.ec2", "EC2 Instance State-change Notification", detail))
    world.drains[0][1].join()
    assert (world.cordoned(), world.writes()) == ([], [])


def test_a_hibernated_instance_is_replaced_and_does_not_lie_stopped_for_ever(world):
    old, *_ = world.add()
    [event] = world.cloud.interrupt([old], action="hibernate")
    world.compensate(event)
    assert world.store.departures()[old].deadline <= world.clock.now()
    world.settle()
    assert (world.cloud.instance(old).state, len(world.ids()), world.sizes()) == ("terminated", 3, (1, 3, 12))


def test_a_capacity_reservations_warning_is_a_notice_too(world):
    old, *_ = world.add(on_demand_percent=100)
    ends = datetime.fromtimestamp(round(world.clock.now()) + 100, UTC)
    detail = {
        "instance-id": old,
        "instance-action": "terminate",
        "instance-termination-time": ends.isoformat(),
    }
    world.compensate(world.event("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", detail))
    assert world.store.departures()[old].deadline == ends.timestamp()
    assert (old in world.ids(), world.markets()) == (False, {"on-demand": 3})


def test_rebalance_recommendations_only_steer_launches_away(world):
    ids = world.add(size=10, types=["m5.large", "m5a.large"], zones=1)
    for event in world.cloud.recommend_rebalance(ids[:8]):
        world.compensate(event)
    world.reconcile()
    assert (world.bought(), world.cordoned(), world.store.departures(), world.said("departed")) == (
        [],
        [],
        {},
        [],
    )
    assert (
        f"spot/{world.cloud.instance(ids[0]).instance_type}/us-east-1a" in world.store.state("pool").backoffs
    )


def test_on_rebalance_replace_makes_it_a_move_to_another_offering(world):
    old, *_ = world.add(settings={"on-rebalance": "replace"})
    world.compensate(*world.cloud.recommend_rebalance([old]))
    world.settle()
    [new] = world.bought()
    assert (old in world.ids(), new.id in world.ids(), new.market) == (False, True, "spot")
    assert new.instance_type != world.cloud.instance(old).instance_type


def test_maintenance_moves_each_of_our_instances_in_turn_well_ahead_of_its_window(world):
    one, two, _ = world.add()
    [foreign] = world.add("theirs", size=1, managed=False)
    world.cluster.apply(deployment("web", 3, template("web")), budget("web", maxUnavailable=1))
    world.cluster.settle()
    world.compensate(maintenance(world, [one, foreign, two, "vol-1"], starts_in=14 * 86400))
    world.settle()
    assert not {one, two} & world.ids()
    steps = [line["msg"] for line in world.lines if line["msg"] in ("replacement_bought", "drained")]
    assert steps == ["replacement_bought", "drained"] * 2
    assert (world.cloud.instance(foreign).alive, world.sandbox.nodes.killed) == (True, [])


def test_maintenance_that_a_pod_blocks_is_forced_as_its_window_nears(world):
    old, *_ = world.add()
    pinned = on(world, old, "job", annotations={"karpenter.sh/do-not-disrupt": "true"})
    world.cluster.apply(deployment("job", 1, pinned))
    world.cluster.settle()
    world.compensate(maintenance(world, [old], starts_in=2000))
    world.reconcile()
    assert (world.bought(), world.cordoned()) == ([], [])
    world.reconcile(after=300)
    until(lambda: world.cordoned() == [old], "the cordon")
    assert marks.request_of(world.node(old)).forced
    assert world.bought()[0].id in world.ids()


def test_maintenance_that_is_called_off_leaves_the_node_as_it_was(world):
    ids = world.add()
    world.compensate(maintenance(world, ids[:1], starts_in=86400))
    world.reconcile()
    world.compensate(maintenance(world, ids[:1], starts_in=86400, statusCode="closed"))
    world.settle()
    assert (world.ids(), world.cordoned(), world.leaked()) == (set(ids), [], [])


def test_a_launch_hook_that_bears_our_name_is_completed_once_the_node_is_ready(world):
    world.add(size=1)
    hook = {
        "LifecycleHookName": "spotkeeper-ready",
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING",
    }
    world.scaling.put_lifecycle_hook(AutoScalingGroupName="pool", **hook)
    world.sandbox.nodes.boot = 60
    world.scaling.set_desired_capacity(AutoScalingGroupName="pool", DesiredCapacity=2)
    world.reconcile(after=30)
    assert world.calls("CompleteLifecycleAction") == []
    world.reconcile(after=40)
    world.wait(2)
    assert [member["LifecycleState"] for member in world.cloud.group("pool")["Instances"]] == [
        "InService"
    ] * 2


def test_a_move_that_loses_its_replacement_in_mid_drain_uncordons_its_node(world):
    [old] = world.add(size=1, settings={"on-rebalance": "replace"})
    world.cluster.apply(deployment("web"))
    world.cluster.settle()
    world.cluster.kubelet.start_seconds = math.inf
    world.compensate(*world.cloud.recommend_rebalance([old]))
    world.reconcile_until(lambda: world.cordoned() == [old])
    world.cloud.set_capacity("spot", False)
    world.cloud.crash([world.bought()[0].id])
    world.reconcile_until(lambda: world.cordoned() == [])
    assert (world.ids(), world.leaked()) == ({old}, [])


def test_a_second_copy_of_a_notice_does_not_reopen_a_departure_that_ended_early(world):
    old, *_ = world.add()
    (event,) = world.cloud.interrupt([old])
    world.compensate(event)
    world.cloud.crash([old])
    world.reconcile_until(lambda: world.store.history(old))

    world.compensate(event)

    assert world.clock.now() < world.cloud.instance(old).reclaim_at
    assert (len(world.said("notice")), world.store.departures()) == (1, {})


def test_a_departure_that_a_late_event_reopens_is_not_told_of_twice(world):
    old, *_ = world.add()
    world.interrupt(old)
    world.wait(121)
    world.settle()
    now = world.clock.now()
    late = Departure(
        instance_id=old, pool="pool", cluster="demo", cause=Cause.DIED, noticed_at=now, deadline=now
    )
    world.store.amend("pool", old, lambda known: late)
    world.settle()
    assert len(world.said("departed")) == 1


def test_two_notices_cordon_their_whole_wave_but_for_a_pool_in_a_dry_run(world):
    *wave, _ = world.add(size=6)
    observed = world.add("observed", size=1, settings={"dry-run": "true"})
    world.reconcile()
    first, second, *_ = world.cloud.interrupt([*wave, *observed])
    world.drain(first)
    world.drain(second)
    until(lambda: len(world.said("cordoned")) >= len(wave), "the cordons")
    assert sorted(world.cordoned()) == sorted(wave)
    until(lambda: world.store.departures().keys() == {*wave}, "their records")
    assert len(world.said("cordoned")) == len(world.said("notice")) == len(wave)
