"""What the cloud's tests share."""

from contextlib import contextmanager

import pytest
from botocore.exceptions import ClientError

ZONES = A, B, C = "us-east-1a", "us-east-1b", "us-east-1c"
SUBNETS = {zone: f"subnet-0{zone[-1] * 16}" for zone in ZONES}


@contextmanager
def refused(code, text=""):
    with pytest.raises(ClientError) as caught:
        yield
    assert caught.value.response["Error"]["Code"] == code
    assert text in caught.value.response["Error"]["Message"]


@contextmanager
def hearing(cloud, kind):
    heard = []
    stop = cloud.subscribe(lambda event: kind in event["detail-type"] and heard.append(event))
    try:
        yield heard
    finally:
        stop()


def fleet_request(market="spot", count=1, overrides=None, template="g-nodes", **more):
    config = {
        "LaunchTemplateSpecification": {"LaunchTemplateName": template, "Version": "$Latest"},
        "Overrides": overrides or [{"InstanceType": "m5.large", "SubnetId": SUBNETS[A]}],
    }
    target = {"TotalTargetCapacity": count, "DefaultTargetCapacityType": market}
    return {
        "Type": "instant",
        "LaunchTemplateConfigs": [config],
        "TargetCapacitySpecification": target,
        **more,
    }


def ids_in(reply):
    return [each for bought in reply["Instances"] for each in bought["InstanceIds"]]


def buy(cloud, count=1, zone=A):
    """Running spot instances, outside any group."""
    overrides = [{"InstanceType": "m5.large", "SubnetId": SUBNETS[zone]}]
    ids = ids_in(cloud.client("ec2").create_fleet(**fleet_request(count=count, overrides=overrides)))
    cloud.advance(1)
    return ids
