"""Reading Auto Scaling groups."""

import re
from collections.abc import Collection
from itertools import islice
from typing import Any

from spotkeeper.aws.session import Aws
from spotkeeper.capacity.model.groups import (
    NODEGROUP_TAG,
    Group,
    Hook,
    LaunchFailure,
    LaunchOption,
    Member,
    Template,
    cluster_of_other_nodes,
)
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json, some

_REFRESHING = ("Pending", "InProgress", "Cancelling", "RollbackInProgress", "Baking")
_ACTIVITIES = 300  # how far to look back in the six weeks that AWS keeps
_UNIQUE_ID = re.compile(r"\d{18}[0-9a-f]{8}$")  # what Terraform adds to a `name_prefix`


def read_group(aws: Aws, name: str, tries: int = 0) -> Group | None:
    if cluster_of_other_nodes(name):
        return None
    found = _describe(aws, tries=tries, AutoScalingGroupNames=[name])
    return parse_group(found[0]) if found else None


def find_group(aws: Aws, name: str, cluster: str = "") -> Group | None:
    """By its own name, or by its node group's."""
    if group := read_group(aws, name):
        return group
    named = map(parse_group, _describe(aws, Filters=[{"Name": f"tag:{NODEGROUP_TAG}", "Values": [name]}]))
    found = [each for each in named if cluster in ("", each.cluster) and not each.deleting]
    if len({each.cluster for each in found}) > 1:
        raise SpotkeeperError(
            f"several clusters have a node group {name}: name {some(g.name for g in found)}"
        )
    return next(iter(found), None)


def find_successor(aws: Aws, nodegroup: str, cluster: str) -> Group | None:
    """The group of the node group that has taken this one's place."""
    if not _UNIQUE_ID.search(nodegroup):
        return find_group(aws, nodegroup, cluster)
    others = map(parse_group, _describe(aws, Filters=[{"Name": "tag-key", "Values": [NODEGROUP_TAG]}]))
    alive = (each for each in others if each.cluster == cluster and not each.deleting)
    prefix = _UNIQUE_ID.sub("", nodegroup)
    return next((each for each in alive if _UNIQUE_ID.sub("", each.nodegroup) == prefix), None)


def tagged_groups(aws: Aws, prefix: str) -> list[Group]:
    """AWS's tag filter knows one spelling only, so the groups are sifted here."""
    return [
        parse_group(raw)
        for raw in _describe(aws, tries=8, MaxRecords=100)
        if any(tag["Key"].strip().lower().startswith(prefix) for tag in raw.get("Tags", []))
    ]


def _describe(aws: Aws, **request: Any) -> list[Json]:
    return [*aws.pages("autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups", **request)]


def group_name_of(aws: Aws, instance_id: str) -> str | None:
    reply = aws.call("autoscaling", "describe_auto_scaling_instances", tries=1, InstanceIds=[instance_id])
    return next((str(found["AutoScalingGroupName"]) for found in reply["AutoScalingInstances"]), None)


def parse_group(raw: Json) -> Group:
    policy = raw.get("MixedInstancesPolicy")
    distribution = (policy or {}).get("InstancesDistribution", {})
    launch = policy["LaunchTemplate"] if policy else {}
    template = launch.get("LaunchTemplateSpecification") or raw.get("LaunchTemplate") or {}
    overrides = launch.get("Overrides") or [{}]
    tags, reservations = raw.get("Tags", []), raw.get("CapacityReservationSpecification", {})
    return Group(
        name=raw["AutoScalingGroupName"],
        min_size=raw["MinSize"],
        max_size=raw["MaxSize"],
        desired=raw["DesiredCapacity"],
        zones=tuple(raw["AvailabilityZones"]),
        subnets=tuple(filter(None, map(str.strip, raw.get("VPCZoneIdentifier", "").split(",")))),
        tags={tag["Key"]: tag.get("Value", "") for tag in tags},
        propagated_tags={tag["Key"]: tag.get("Value", "") for tag in tags if tag.get("PropagateAtLaunch")},
        members={member["InstanceId"]: _member(member) for member in raw.get("Instances", [])},
        options=tuple(
            LaunchOption(
                template=Template(id=spec["LaunchTemplateId"], version=spec.get("Version") or "$Default"),
                instance_type=override.get("InstanceType", ""),
                requirements=override.get("InstanceRequirements"),
                image=override.get("ImageId", ""),
                placement_group=raw.get("PlacementGroup", ""),
            )
            for override in overrides
            if "LaunchTemplateId" in (spec := override.get("LaunchTemplateSpecification") or template)
        ),
        on_demand_base=distribution.get("OnDemandBaseCapacity", 0),
        on_demand_percent=distribution.get("OnDemandPercentageAboveBaseCapacity", 100) if policy else None,
        max_spot_price=float(distribution.get("SpotMaxPrice") or 0) or None,
        weighted=raw.get("DesiredCapacityType", "units") != "units"
        or any(int(override.get("WeightedCapacity") or 1) != 1 for override in overrides),
        unit=raw.get("DesiredCapacityType", "units"),
        weights={
            override["InstanceType"]: int(override["WeightedCapacity"])
            for override in overrides
            if override.get("InstanceType") and override.get("WeightedCapacity")
        },
        capacity_rebalance=raw.get("CapacityRebalance", False),
        reserved=reservations.get("CapacityReservationPreference", "").startswith("capacity-reservations")
        or bool(distribution.get("DistributionSegments")),
        warm_pool="WarmPoolConfiguration" in raw,
        protects_all=raw.get("NewInstancesProtectedFromScaleIn", False),
        suspended=frozenset(process["ProcessName"] for process in raw.get("SuspendedProcesses", [])),
        balancers=(*raw.get("TargetGroupARNs", ()), *raw.get("LoadBalancerNames", ())),
        load_balanced=any(raw.get(key) for key in ("TargetGroupARNs", "LoadBalancerNames", "TrafficSources")),
        operator=raw.get("Operator", {}).get("Principal", ""),
        deleting="Status" in raw,  # AWS sets it only while the group is being deleted
    )


def _member(raw: Json) -> Member:
    return Member(
        id=raw["InstanceId"],
        zone=raw["AvailabilityZone"],
        instance_type=raw.get("InstanceType", ""),
        lifecycle=raw["LifecycleState"],
        weight=int(raw.get("WeightedCapacity") or 1),
        protected=raw.get("ProtectedFromScaleIn", False),
    )


def remove_hook(aws: Aws, name: str, hook: str) -> bool:
    """Whether the group had it. Instances that wait on it end at once."""
    if found := any(each.name == hook for each in read_hooks(aws, name)):
        aws.call("autoscaling", "delete_lifecycle_hook", AutoScalingGroupName=name, LifecycleHookName=hook)
    return found


def read_hooks(aws: Aws, name: str) -> tuple[Hook, ...]:
    reply = aws.call("autoscaling", "describe_lifecycle_hooks", AutoScalingGroupName=name)
    return tuple(
        Hook(
            name=hook["LifecycleHookName"],
            at_launch=hook["LifecycleTransition"].endswith("LAUNCHING"),
            has_listener=bool(hook.get("NotificationTargetARN")),
            timeout=hook["HeartbeatTimeout"],
            longest=hook["GlobalTimeout"],
            abandons=hook["DefaultResult"] == "ABANDON",
        )
        for hook in reply["LifecycleHooks"]
    )


def last_launch_failure(aws: Aws, name: str) -> LaunchFailure | None:
    """The newest failed launch, unless a later round of launches succeeded."""
    reply = aws.call("autoscaling", "describe_scaling_activities", AutoScalingGroupName=name, MaxRecords=100)
    launches = [each for each in reply["Activities"] if each.get("Description", "").startswith("Launching")]
    newest = max((launch["StartTime"].timestamp() for launch in launches), default=0)
    failures = (
        LaunchFailure(group=name, at=at, message=launch.get("StatusMessage", ""))
        for launch in launches
        if launch["StatusCode"] == "Failed" and (at := launch["StartTime"].timestamp()) >= newest - 5
    )
    return max(failures, key=lambda failure: failure.at, default=None)


def read_activities(aws: Aws, name: str, ids: Collection[str]) -> dict[str, set[str]]:
    """For each, the first words of its recent activities, such as "Detaching EC2 instance: i-0123"."""
    request: Json = {"AutoScalingGroupName": name, "MaxRecords": 100}
    found = aws.pages("autoscaling", "describe_scaling_activities", "Activities", **request)
    said = [each.get("Description", "").split() for each in islice(found, _ACTIVITIES)]
    return {id: {words[0] for words in said if id in words} for id in ids}


def is_refreshing(aws: Aws, name: str) -> bool:
    reply = aws.call("autoscaling", "describe_instance_refreshes", AutoScalingGroupName=name, MaxRecords=1)
    return any(refresh["Status"] in _REFRESHING for refresh in reply["InstanceRefreshes"])
