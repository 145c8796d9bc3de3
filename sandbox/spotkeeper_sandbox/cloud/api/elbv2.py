"""Elastic Load Balancing: target groups of instances."""

import math

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.balancers import TargetGroup
from spotkeeper_sandbox.cloud.calls import Call
from spotkeeper_sandbox.cloud.world import World

DELAY = "deregistration_delay.timeout_seconds"


def _described(group: TargetGroup) -> Json:
    return {"TargetGroupArn": group.arn, "TargetGroupName": group.name, "TargetType": "instance", "Port": 80}


def create_target_group(world: World, call: Call) -> Json:
    return {"TargetGroups": [_described(world.balancers.add(call.params["Name"], 300))]}


def describe_target_groups(world: World, call: Call) -> Json:
    groups = map(world.balancers.get, call.params.get("TargetGroupArns") or world.balancers.all)
    return {
        "TargetGroups": [
            _described(each) for each in groups if each.name in call.params.get("Names", [each.name])
        ]
    }


def describe_target_group_attributes(world: World, call: Call) -> Json:
    return {
        "Attributes": [
            {"Key": DELAY, "Value": f"{world.balancers.get(call.params['TargetGroupArn']).delay:g}"}
        ]
    }


def modify_target_group_attributes(world: World, call: Call) -> Json:
    for attribute in call.params["Attributes"]:
        if attribute["Key"] == DELAY:
            world.balancers.get(call.params["TargetGroupArn"]).delay = int(attribute["Value"])
    return describe_target_group_attributes(world, call)


def register_targets(world: World, call: Call) -> None:
    for target in call.params["Targets"]:
        world.balancers.register([call.params["TargetGroupArn"]], target["Id"])


def deregister_targets(world: World, call: Call) -> None:
    for target in call.params["Targets"]:
        world.balancers.deregister([call.params["TargetGroupArn"]], target["Id"])


def describe_target_health(world: World, call: Call) -> Json:
    gone_at = world.balancers.get(call.params["TargetGroupArn"]).gone_at

    def health(target: str) -> Json:
        if gone_at.get(target, 0) <= world.now:
            return {"State": "unused", "Reason": "Target.NotRegistered"}
        if gone_at[target] < math.inf:
            return {"State": "draining", "Reason": "Target.DeregistrationInProgress"}
        running = target in world.machines.all and world.machines.all[target].state == "running"
        return {"State": "healthy"} if running else {"State": "unused", "Reason": "Target.InvalidState"}

    asked = [each["Id"] for each in call.params.get("Targets", [])]
    targets = asked or [target for target, time in gone_at.items() if time > world.now]
    described = [{"Target": {"Id": each, "Port": 80}, "TargetHealth": health(each)} for each in targets]
    return {"TargetHealthDescriptions": described}
