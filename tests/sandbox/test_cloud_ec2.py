import json
from datetime import datetime

import pytest
import urllib3

from spotkeeper_sandbox.cloud import AwsError, Ending
from tests.sandbox.cloud_kit import (
    SUBNETS,
    ZONES,
    A,
    B,
    buy,
    fleet_request,
    hearing,
    ids_in,
    refused,
)

EVERY_ZONE = [{"InstanceType": "m5.large", "SubnetId": SUBNETS[zone]} for zone in ZONES]


@pytest.fixture
def ec2(cloud):
    cloud.add_group("g", 0, min_size=0)
    return cloud.client("ec2")


def described(ec2, **request):
    pages = ec2.get_paginator("describe_instances").paginate(**request)
    return list(pages.search("Reservations[].Instances[]"))


def test_a_fleet_launches_tagged_instances_that_are_pending_before_they_run(cloud, ec2):
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "team", "Value": "<a&b>"}]}]
    with hearing(cloud, "State-change") as heard:
        ids = ids_in(ec2.create_fleet(**fleet_request(TagSpecifications=tags)))
        [pending] = described(ec2, Filters=[{"Name": "tag:team", "Values": ["<a*"]}])
        cloud.advance(1)
    assert (pending["InstanceId"], pending["InstanceLifecycle"]) == (ids[0], "spot")
    assert pending["State"]["Name"] == "pending"
    assert [event["detail"]["state"] for event in heard] == ["pending", "running"]


def test_a_sold_out_fleet_lists_errors_and_never_tries_the_other_market(cloud, ec2):
    cloud.set_capacity("spot", False, after=2)
    reply = ec2.create_fleet(**fleet_request(count=5, overrides=EVERY_ZONE))
    assert [cloud.instance(each).market for each in ids_in(reply)] == ["spot", "spot"]
    assert [error["ErrorCode"] for error in reply["Errors"]] == ["InsufficientInstanceCapacity"] * 3
    assert {e["LaunchTemplateAndOverrides"]["Overrides"]["SubnetId"] for e in reply["Errors"]} == {
        *SUBNETS.values()
    }


def test_a_client_token_repeats_the_first_reply_and_refuses_other_parameters(cloud, ec2):
    first, again = (ec2.create_fleet(**fleet_request(ClientToken="t")) for _ in range(2))
    assert ids_in(first) == ids_in(again) == [each.id for each in cloud.instances()]
    with refused("IdempotentParameterMismatch"):
        ec2.create_fleet(**fleet_request("on-demand", ClientToken="t"))


def test_a_fleet_follows_priorities_past_a_zone_that_has_nothing(cloud, ec2):
    cloud.set_capacity("on-demand", False, zone=A, code="Unsupported")
    overrides = [each | {"Priority": float(rank)} for rank, each in enumerate(EVERY_ZONE)]
    request = fleet_request(
        "on-demand", overrides=overrides, OnDemandOptions={"AllocationStrategy": "prioritized"}
    )
    reply = ec2.create_fleet(**request)
    assert cloud.instance(*ids_in(reply)).zone == B
    assert [error["ErrorCode"] for error in reply["Errors"]] == ["Unsupported"]


def test_a_bid_below_the_spot_price_buys_nothing(cloud, ec2):
    cloud.set_spot_price("m5.large", A, 0.05)
    reply = ec2.create_fleet(**fleet_request(overrides=[EVERY_ZONE[0] | {"MaxPrice": "0.04"}]))
    assert (reply["Instances"], reply["Errors"][0]["ErrorCode"]) == ([], "SpotMaxPriceTooLow")


def test_instance_requirements_choose_a_type_that_meets_them(cloud, ec2):
    wanted = {"VCpuCount": {"Min": 8, "Max": 8}, "MemoryMiB": {"Min": 60_000}}
    reply = ec2.create_fleet(**fleet_request(overrides=[{"InstanceRequirements": wanted}]))
    bought = cloud.instance(*ids_in(reply))
    assert (bought.vcpus, bought.memory_mib) == (8, 65536)


def test_a_fleet_refuses_two_subnets_of_one_zone_and_reserved_tags(ec2):
    vpc = ec2.describe_vpcs()["Vpcs"][0]["VpcId"]
    twin = ec2.create_subnet(VpcId=vpc, AvailabilityZone=A, CidrBlock="10.0.128.0/20")["Subnet"]["SubnetId"]
    with refused("InvalidFleetConfig"):
        ec2.create_fleet(**fleet_request(overrides=[EVERY_ZONE[0], EVERY_ZONE[0] | {"SubnetId": twin}]))
    with refused("InvalidParameterValue", "reserved"):
        tags = [{"ResourceType": "instance", "Tags": [{"Key": "aws:x", "Value": ""}]}]
        ec2.create_fleet(**fleet_request(TagSpecifications=tags))


def test_a_dry_run_launches_nothing(cloud, ec2):
    with refused("DryRunOperation"):
        ec2.create_fleet(**fleet_request(DryRun=True))
    assert cloud.instances() == []


def test_an_instance_that_cannot_use_its_key_gets_an_id_but_never_runs(cloud, ec2):
    cloud.set_capacity("spot", False, code="Client.InvalidKMSKey.InvalidState")
    with hearing(cloud, "State-change") as heard:
        ids = buy(cloud)
        cloud.advance(1)
    assert [event["detail"]["state"] for event in heard] == ["pending", "shutting-down", "terminated"]
    assert "InvalidKMSKey" in described(ec2, InstanceIds=ids)[0]["StateReason"]["Message"]


@pytest.mark.parametrize(("action", "state"), [("terminate", "terminated"), ("stop", "stopped")])
def test_a_short_notice_is_back_dated_and_the_instance_ends_at_its_deadline(cloud, ec2, action, state):
    ids = buy(cloud)
    [event] = cloud.interrupt(ids, notice=30, action=action)
    assert datetime.fromisoformat(event["time"]).timestamp() + 120 == cloud.clock.now() + 30
    cloud.advance(29)
    assert cloud.instance(*ids).state == "running"
    cloud.advance(2)
    assert (cloud.instance(*ids).state, cloud.instance(*ids).ending) == (state, Ending.RECLAIM)


def test_a_lost_warning_still_shows_on_the_spot_request(cloud, ec2):
    doomed, _ = buy(cloud, 2)
    with hearing(cloud, "Warning") as heard:
        cloud.interrupt([doomed], announce=False)
    marked = [{"Name": "status-code", "Values": ["instance-terminated-no-capacity"]}]
    [request] = ec2.describe_spot_instance_requests(Filters=marked)["SpotInstanceRequests"]
    assert (heard, request["InstanceId"]) == ([], doomed)
    assert request["Status"]["UpdateTime"].timestamp() == cloud.clock.now()


def test_only_spot_can_be_interrupted(cloud, ec2):
    with pytest.raises(AwsError, match="on-demand"):
        cloud.interrupt(ids_in(ec2.create_fleet(**fleet_request("on-demand"))))


def test_a_new_id_is_unknown_while_reads_lag(cloud, ec2):
    cloud.timings.ec2_lag = 5
    ids = buy(cloud)
    assert described(ec2, Filters=[{"Name": "instance-id", "Values": ids}]) == []
    with refused("InvalidInstanceID.NotFound"):
        ec2.terminate_instances(InstanceIds=ids)
    cloud.advance(4)
    assert described(ec2, InstanceIds=ids)[0]["State"]["Name"] == "pending"


def test_instances_are_paged_and_one_unknown_id_fails_the_call(cloud, ec2):
    ids = buy(cloud, 12)
    assert len(ec2.describe_instances(MaxResults=5)["Reservations"]) == 5
    assert [each["InstanceId"] for each in described(ec2, MaxResults=5)] == ids
    with refused("InvalidInstanceID.NotFound"):
        ec2.describe_instances(InstanceIds=[*ids, "i-00000000000000000"])
    with refused("FilterLimitExceeded"):
        ec2.describe_instances(Filters=[{"Name": "instance-id", "Values": [f"i-{n}" for n in range(201)]}])


def test_an_instance_is_run_retagged_stopped_started_and_terminated(cloud, ec2):
    reply = ec2.run_instances(ImageId="ami-1", InstanceType="c5.large", MinCount=1, MaxCount=1)
    ids = [reply["Instances"][0]["InstanceId"]]
    ec2.create_tags(Resources=ids, Tags=[{"Key": "a", "Value": "1"}, {"Key": "b", "Value": "2"}])
    ec2.delete_tags(Resources=ids, Tags=[{"Key": "a"}])
    states = []
    for change in (ec2.stop_instances, ec2.start_instances, ec2.terminate_instances):
        change(InstanceIds=ids)
        cloud.advance(1)
        states.append(cloud.instance(*ids).state)
    assert states == ["stopped", "running", "terminated"]
    assert (cloud.instance(*ids).tags, cloud.instance(*ids).ended_by) == ({"b": "2"}, "admin")


def test_launch_template_versions_inherit_and_resolve(ec2):
    ec2.create_launch_template_version(
        LaunchTemplateName="g-nodes", SourceVersion="1", LaunchTemplateData={"InstanceType": "r5.large"}
    )
    reply = ec2.describe_launch_template_versions(
        LaunchTemplateName="g-nodes", Versions=["$Default", "$Latest"]
    )
    old, new = (each["LaunchTemplateData"] for each in reply["LaunchTemplateVersions"])
    assert new == old | {"InstanceType": "r5.large"} != old


def test_spot_is_priced_below_on_demand_in_every_zone(cloud, ec2):
    spot = ec2.describe_spot_price_history(InstanceTypes=["m5.large"])["SpotPriceHistory"]
    wanted = [{"Type": "TERM_MATCH", "Field": "instanceType", "Value": "m5.large"}]
    [product] = cloud.client("pricing").get_products(ServiceCode="AmazonEC2", Filters=wanted)["PriceList"]
    [term] = json.loads(product)["terms"]["OnDemand"].values()
    [rate] = term["priceDimensions"].values()
    assert [0 < float(each["SpotPrice"]) < float(rate["pricePerUnit"]["USD"]) for each in spot] == [True] * 3


def test_the_control_routes_interrupt_switch_capacity_and_name_bad_input(cloud, ec2):
    def post(route, **body):
        return urllib3.request("POST", f"{cloud.endpoint}/_sandbox/{route}", json=body)

    ids = buy(cloud)
    assert post("interrupt", ids=ids, notice=5).json()["events"][0]["detail"]["instance-id"] == ids[0]
    assert post("capacity", market="spot", available=False).status == 200
    assert buy(cloud) == []
    assert "i-nope" in post("interrupt", ids=["i-nope"]).json()["message"]
    assert "market" in post("capacity", market="cheap", available=False).json()["message"]
