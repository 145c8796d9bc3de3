from collections import Counter

import pytest

from spotkeeper_sandbox.cloud import Ending
from tests.sandbox.cloud_kit import SUBNETS, A, buy, hearing, refused

G = {"AutoScalingGroupName": "g"}
HOOK = {"LifecycleHookName": "h"}


@pytest.fixture
def asg(cloud):
    return cloud.client("autoscaling")


def markets(cloud):
    return Counter(each.market.value for each in cloud.instances("g"))


def states(cloud):
    return {each["InstanceId"]: each["LifecycleState"] for each in cloud.group("g")["Instances"]}


def endings(cloud):
    return [each.ending for each in cloud.instances() if each.ending]


def hook(asg, transition, **more):
    transition = f"autoscaling:EC2_INSTANCE_{transition}"
    asg.put_lifecycle_hook(**G, **HOOK, LifecycleTransition=transition, HeartbeatTimeout=30, **more)


@pytest.mark.parametrize(
    ("size", "base", "percent", "on_demand"), [(5, 0, 50, 3), (1, 0, 50, 1), (10, 2, 25, 4), (2, 3, 0, 2)]
)
def test_fractions_round_up_to_on_demand(cloud, size, base, percent, on_demand):
    cloud.add_group("g", size, on_demand_base=base, on_demand_percent=percent)
    assert markets(cloud) == Counter({"on-demand": on_demand, "spot": size - on_demand})


def test_a_group_made_with_boto3_launches_evenly_and_can_be_edited_and_deleted(cloud, asg):
    data = {"ImageId": "ami-1", "InstanceType": "c5.large"}
    cloud.client("ec2").create_launch_template(LaunchTemplateName="own", LaunchTemplateData=data)
    policy = {"LaunchTemplate": {"LaunchTemplateSpecification": {"LaunchTemplateName": "own"}}}
    subnets = ",".join(SUBNETS.values())
    asg.create_auto_scaling_group(
        **G, MinSize=3, MaxSize=6, MixedInstancesPolicy=policy, VPCZoneIdentifier=subnets
    )
    asg.create_or_update_tags(Tags=[{"ResourceId": "g", "Key": "k", "Value": "v", "PropagateAtLaunch": True}])
    cloud.advance(4)
    [group] = asg.describe_auto_scaling_groups(Filters=[{"Name": "tag:k", "Values": ["v"]}])[
        "AutoScalingGroups"
    ]
    assert sorted(each["AvailabilityZone"] for each in group["Instances"]) == sorted(SUBNETS)
    assert markets(cloud) == {"on-demand": 3}

    all_spot = {"InstancesDistribution": {"OnDemandPercentageAboveBaseCapacity": 0}}
    asg.update_auto_scaling_group(**G, MixedInstancesPolicy=all_spot)
    cloud.advance(10)
    assert markets(cloud) == {"spot": 3}

    with refused("ResourceInUse"):
        asg.delete_auto_scaling_group(**G)
    asg.delete_auto_scaling_group(**G, ForceDelete=True)
    cloud.advance(2)
    assert asg.describe_auto_scaling_groups()["AutoScalingGroups"] == []
    assert not any(each.alive for each in cloud.instances())


def test_a_reclaimed_member_is_replaced_only_after_it_is_dead(cloud):
    doomed = cloud.add_group("g", 3, on_demand_percent=0)[0].id
    cloud.interrupt([doomed])
    cloud.advance(125)
    assert (len(cloud.instances()), states(cloud)[doomed]) == (3, "InService")
    cloud.advance(15)
    assert [each.state for each in cloud.instances("g")] == ["running"] * 3


def test_a_group_without_spot_stays_short_and_says_why(cloud, asg):
    cloud.add_group("g", 1, on_demand_percent=0)
    cloud.set_capacity("spot", False)
    with hearing(cloud, "Launch Unsuccessful") as heard:
        asg.set_desired_capacity(**G, DesiredCapacity=2)
        cloud.advance(15)
    assert (markets(cloud), len(heard)) == ({"spot": 1}, 2)
    newest = asg.describe_scaling_activities(**G)["Activities"][0]
    assert newest["StatusCode"] == "Failed"
    assert "InsufficientInstanceCapacity" in newest["StatusMessage"]
    cloud.set_capacity("spot", True)
    cloud.advance(10)
    assert markets(cloud) == {"spot": 2}


def test_a_swap_moves_the_group_tag_and_leaves_the_size_as_it_was(cloud, asg):
    old = cloud.add_group("g", 3, tags={"team": "x"})[0].id
    [new] = buy(cloud)
    asg.attach_instances(**G, InstanceIds=[new])
    asg.detach_instances(**G, InstanceIds=[old], ShouldDecrementDesiredCapacity=True)
    assert (states(cloud)[new], states(cloud)[old]) == ("Pending", "Detaching")
    cloud.advance(60)
    assert (cloud.group("g")["DesiredCapacity"], len(cloud.instances()), endings(cloud)) == (3, 4, [])
    assert (cloud.instance(new).group, cloud.instance(new).tags["team"]) == ("g", "x")
    assert (cloud.instance(old).group, cloud.instance(old).tags["team"]) == (None, "x")


def test_attaching_is_refused_as_aws_refuses_it(cloud, asg):
    member = cloud.add_group("g", 1, max_size=2, zones=1)[0].id
    first, second = buy(cloud, 2)
    for ids, text in [
        ([member], "is already part of AutoScalingGroup"),
        ([first, second], "min-size=1, max-size=2, and desired-size=1. To attach 2 instances"),
        (buy(cloud, zone="us-east-1b"), "not a zone"),
        (buy(cloud, 21), "limited to 20"),
    ]:
        with refused("ValidationError", text):
            asg.attach_instances(**G, InstanceIds=ids)
    cloud.crash([second])
    with refused("ValidationError", "running"):
        asg.attach_instances(**G, InstanceIds=[second])
    asg.suspend_processes(**G, ScalingProcesses=["Launch"])
    with refused("ValidationError", "suspended"):
        asg.attach_instances(**G, InstanceIds=[first])
    assert (list(states(cloud)), cloud.group("g")["DesiredCapacity"]) == ([member], 1)


def test_a_member_detaches_once_and_never_below_the_minimum(cloud, asg):
    first, second = (each.id for each in cloud.add_group("g", 2))

    def detach(instance_id):
        asg.detach_instances(**G, InstanceIds=[instance_id], ShouldDecrementDesiredCapacity=True)

    detach(first)
    with refused("ValidationError", "is not in InService or Standby"):
        detach(first)
    cloud.advance(1)
    with refused("ValidationError", "is not part of Auto Scaling group"):
        detach(first)
    with refused("ValidationError", "min-size=1"):
        detach(second)
    with refused("ValidationError", "min size constraint"):
        asg.terminate_instance_in_auto_scaling_group(InstanceId=second, ShouldDecrementDesiredCapacity=True)


def test_a_lower_maximum_drags_the_size_down_by_market_and_spares_the_protected(cloud, asg):
    spot = [each.id for each in cloud.add_group("g", 6, on_demand_percent=50) if each.market == "spot"]
    asg.set_instance_protection(**G, InstanceIds=spot[:1], ProtectedFromScaleIn=True)
    with refused("ValidationError", "above max value 12"):
        asg.set_desired_capacity(**G, DesiredCapacity=13)
    asg.update_auto_scaling_group(**G, MaxSize=2)
    cloud.advance(4)
    assert (markets(cloud), endings(cloud)) == ({"spot": 1, "on-demand": 1}, [Ending.SCALE_IN] * 4)
    assert spot[0] in states(cloud)


@pytest.mark.parametrize(
    ("suspended", "ended"),
    [("Terminate", []), ("AZRebalance", []), ("AlarmNotification", [Ending.ZONE_REBALANCE])],
)
def test_uneven_zones_cost_a_healthy_member_unless_suspended(cloud, asg, suspended, ended):
    cloud.add_group("g", 3)
    asg.suspend_processes(**G, ScalingProcesses=[suspended])
    asg.attach_instances(**G, InstanceIds=buy(cloud, 2, A))
    cloud.advance(60)
    assert endings(cloud) == ended


def test_capacity_rebalance_buys_spot_at_the_notice_and_ends_the_old_member(cloud):
    doomed = cloud.add_group("g", 3, max_size=3, on_demand_percent=0, CapacityRebalance=True)[0].id
    cloud.interrupt([doomed])
    cloud.advance(6)
    assert (markets(cloud), cloud.instance(doomed).ending) == ({"spot": 3}, Ending.CAPACITY_REBALANCE)


def test_capacity_rebalance_calls_the_hook_at_the_notice_even_if_its_launch_fails(cloud):
    hook = {"LifecycleHookName": "drain", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
    [doomed] = cloud.add_group(
        "g", 1, on_demand_percent=0, CapacityRebalance=True, LifecycleHookSpecificationList=[hook]
    )
    cloud.set_capacity("spot", False)
    cloud.interrupt([doomed.id])
    cloud.advance(1)
    assert [member["LifecycleState"] for member in cloud.group("g")["Instances"]] == ["Terminating:Wait"]


def test_sizes_count_weights_or_vcpus(cloud):
    assert len(cloud.add_group("g", 8, types={"m5.xlarge": 2})) == 4
    assert len(cloud.add_group("v", 8, types=["m5.xlarge"], DesiredCapacityType="vcpu")) == 2
    assert cloud.group("v")["Instances"][0]["WeightedCapacity"] == "4"


def test_a_terminate_hook_fires_after_deregistration_and_completes_once(cloud, asg):
    arn = cloud.add_target_group("web", deregistration_delay=20)
    leaving = cloud.add_group("g", 2, TargetGroupARNs=[arn])[0].id
    hook(asg, "TERMINATING")
    with hearing(cloud, "terminate Lifecycle Action") as heard:
        asg.terminate_instance_in_auto_scaling_group(InstanceId=leaving, ShouldDecrementDesiredCapacity=True)
        cloud.advance(19)
        health = cloud.client("elbv2").describe_target_health(TargetGroupArn=arn, Targets=[{"Id": leaving}])
        assert (heard, health["TargetHealthDescriptions"][0]["TargetHealth"]["State"]) == ([], "draining")
        for _ in range(3):
            cloud.advance(25)
            asg.record_lifecycle_action_heartbeat(**G, **HOOK, InstanceId=leaving)
    assert [event["detail"]["EC2InstanceId"] for event in heard] == [leaving]
    assert cloud.instance(leaving).state == "running"
    asg.complete_lifecycle_action(**G, **HOOK, InstanceId=leaving, LifecycleActionResult="CONTINUE")
    assert cloud.instance(leaving).state == "shutting-down"
    with refused("ValidationError", "No active Lifecycle Action"):
        asg.complete_lifecycle_action(**G, **HOOK, InstanceId=leaving, LifecycleActionResult="CONTINUE")


def test_a_launch_hook_skips_attached_instances_and_abandons_at_its_timeout(cloud, asg):
    cloud.add_group("g", 1)
    hook(asg, "LAUNCHING")
    asg.attach_instances(**G, InstanceIds=buy(cloud, zone="us-east-1b"))
    asg.set_desired_capacity(**G, DesiredCapacity=3)
    cloud.advance(10)
    assert list(states(cloud).values()) == ["InService", "InService", "Pending:Wait"]
    cloud.advance(25)
    assert endings(cloud) == [Ending.FAILED_LAUNCH]


def test_a_member_on_standby_is_replaced_but_stays_listed(cloud, asg):
    resting = cloud.add_group("g", 1)[0].id
    asg.enter_standby(**G, InstanceIds=[resting], ShouldDecrementDesiredCapacity=False)
    cloud.advance(4)
    assert list(states(cloud).values()) == ["Standby", "InService"]


def test_a_warm_pool_is_no_member_until_the_group_grows(cloud, asg):
    cloud.add_group("g", 1, max_size=2, on_demand_percent=None)
    asg.put_warm_pool(**G)
    cloud.advance(5)
    [warm] = asg.describe_warm_pool(**G)["Instances"]
    assert (warm["LifecycleState"], len(states(cloud))) == ("Warmed:Stopped", 1)
    asg.set_desired_capacity(**G, DesiredCapacity=2)
    cloud.advance(5)
    assert states(cloud)[warm["InstanceId"]] == "InService"


def test_an_instance_refresh_replaces_every_member(cloud, asg):
    cloud.add_group("g", 3)
    asg.start_instance_refresh(**G)
    assert asg.describe_instance_refreshes(**G)["InstanceRefreshes"][0]["Status"] == "InProgress"
    cloud.advance(10)
    assert asg.describe_instance_refreshes(**G)["InstanceRefreshes"][0]["Status"] == "Successful"
    assert (endings(cloud), len(states(cloud))) == ([Ending.REFRESH] * 3, 3)


def test_a_launch_configuration_with_a_price_launches_spot(cloud, asg):
    name = {"LaunchConfigurationName": "old"}
    asg.create_launch_configuration(**name, ImageId="ami-1", InstanceType="m4.large", SpotPrice="0.1")
    assert [(each.instance_type, each.market) for each in cloud.add_group("g", 1, **name)] == [
        ("m4.large", "spot")
    ]


def test_group_reads_can_lag(cloud, asg):
    cloud.add_group("g", 1)
    cloud.timings.group_lag = 3
    asg.set_desired_capacity(**G, DesiredCapacity=2)
    seen = []
    for _ in range(2):
        seen.append(asg.describe_auto_scaling_groups()["AutoScalingGroups"][0]["DesiredCapacity"])
        cloud.advance(3)
    assert seen == [1, 2]


def test_a_node_groups_update_that_names_one_size_writes_back_ekss_old_copy_of_the_others(cloud, asg):
    cloud.timings.nodegroup_sync = 300
    cloud.add_cluster("demo", "https://127.0.0.1:1", "PEM")
    cloud.add_group("g", size=1, nodegroup="workers")
    eks, named = cloud.client("eks"), {"clusterName": "demo", "nodegroupName": "workers"}

    def known():
        return eks.describe_nodegroup(**named)["nodegroup"]["scalingConfig"]["desiredSize"]

    asg.set_desired_capacity(**G, DesiredCapacity=3)
    eks.update_nodegroup_config(**named, labels={"addOrUpdateLabels": {"team": "shop"}})
    assert (known(), cloud.group("g")["DesiredCapacity"]) == (1, 3)
    eks.update_nodegroup_config(**named, scalingConfig={"maxSize": 20})
    assert cloud.group("g")["DesiredCapacity"] == 1
    asg.set_desired_capacity(**G, DesiredCapacity=2)
    cloud.advance(300)
    assert known() == 2
