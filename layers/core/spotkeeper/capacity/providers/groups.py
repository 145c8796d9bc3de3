"""Auto Scaling groups: reading them, and the few changes that we make."""

from spotkeeper.aws.session import AwsError, call, pages
from spotkeeper.capacity.model.groups import Group, Hook, LaunchFailure, LaunchOption, Member, Template
from spotkeeper.values import Json

_REFRESHING = ("Pending", "InProgress", "Cancelling", "RollbackInProgress", "Baking")


def read_group(name: str, tries: int = 3) -> Group | None:
    found = _describe(tries=tries, AutoScalingGroupNames=[name])
    return parse_group(found[0]) if found else None


def tagged_groups(prefix: str) -> list[Group]:
    """AWS's tag filter knows one spelling only, so the groups are sifted here."""
    return [
        parse_group(raw)
        for raw in _describe(tries=8, MaxRecords=100)
        if any(tag["Key"].strip().lower().startswith(prefix) for tag in raw.get("Tags", []))
    ]


def _describe(tries: int, **request: object) -> list[Json]:
    return list(
        pages("autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups", tries=tries, **request)
    )


def group_name_of(instance_id: str) -> str:
    reply = call("autoscaling", "describe_auto_scaling_instances", tries=1, InstanceIds=[instance_id])
    return next((str(found["AutoScalingGroupName"]) for found in reply["AutoScalingInstances"]), "")


def parse_group(raw: Json) -> Group:
    policy = raw.get("MixedInstancesPolicy")
    distribution = (policy or {}).get("InstancesDistribution", {})
    launch = (
        policy["LaunchTemplate"] if policy else {"LaunchTemplateSpecification": raw.get("LaunchTemplate")}
    )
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
            if (
                spec := override.get("LaunchTemplateSpecification")
                or launch.get("LaunchTemplateSpecification")
            )
            and "LaunchTemplateId" in spec
        ),
        on_demand_base=distribution.get("OnDemandBaseCapacity", 0),
        on_demand_percent=distribution.get("OnDemandPercentageAboveBaseCapacity", 100) if policy else None,
        max_spot_price=float(distribution.get("SpotMaxPrice") or 0) or None,
        weighted=raw.get("DesiredCapacityType", "units") != "units"
        or any(int(override.get("WeightedCapacity") or 1) != 1 for override in overrides),
        capacity_rebalance=raw.get("CapacityRebalance", False),
        reserved=reservations.get("CapacityReservationPreference", "").startswith("capacity-reservations")
        or bool(distribution.get("DistributionSegments")),
        warm_pool="WarmPoolConfiguration" in raw,
        protects_all=raw.get("NewInstancesProtectedFromScaleIn", False),
        suspended=frozenset(process["ProcessName"] for process in raw.get("SuspendedProcesses", [])),
        target_groups=tuple(raw.get("TargetGroupARNs", ())),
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


def read_hooks(name: str) -> tuple[Hook, ...]:
    return tuple(
        Hook(
            name=hook["LifecycleHookName"],
            at_launch=hook["LifecycleTransition"].endswith("LAUNCHING"),
            has_listener=bool(hook.get("NotificationTargetARN")),
        )
        for hook in call("autoscaling", "describe_lifecycle_hooks", AutoScalingGroupName=name)[
            "LifecycleHooks"
        ]
    )


def last_launch_failure(name: str) -> LaunchFailure | None:
    """The newest failed launch, unless a later round of launches succeeded."""
    reply = call("autoscaling", "describe_scaling_activities", AutoScalingGroupName=name, MaxRecords=100)
    launches = [
        found for found in reply["Activities"] if found.get("Description", "").startswith("Launching")
    ]
    newest = max((launch["StartTime"].timestamp() for launch in launches), default=0)
    failures = [
        LaunchFailure(at=launch["StartTime"].timestamp(), message=launch.get("StatusMessage", ""))
        for launch in launches
        if launch["StatusCode"] == "Failed" and launch["StartTime"].timestamp() >= newest - 5
    ]
    return max(failures, key=lambda failure: failure.at, default=None)


def is_refreshing(name: str) -> bool:
    reply = call("autoscaling", "describe_instance_refreshes", AutoScalingGroupName=name, MaxRecords=1)
    return any(refresh["Status"] in _REFRESHING for refresh in reply["InstanceRefreshes"])


def _change(operation: str, name: str, **request: object) -> None:
    call("autoscaling", operation, tries=1, read_seconds=10, AutoScalingGroupName=name, **request)


def attach(name: str, instance_ids: list[str]) -> None:
    _change("attach_instances", name, InstanceIds=instance_ids)


def detach(name: str, instance_ids: list[str], decrement: bool) -> None:
    _change("detach_instances", name, InstanceIds=instance_ids, ShouldDecrementDesiredCapacity=decrement)


def terminate(instance_id: str, decrement: bool) -> None:
    request = {"InstanceId": instance_id, "ShouldDecrementDesiredCapacity": decrement}
    call("autoscaling", "terminate_instance_in_auto_scaling_group", tries=1, read_seconds=10, **request)


def set_desired(name: str, desired: int) -> None:
    _change("set_desired_capacity", name, DesiredCapacity=desired)


def set_maximum(name: str, maximum: int) -> None:
    _change("update_auto_scaling_group", name, MaxSize=maximum)


def suspend(name: str, process: str) -> None:
    _change("suspend_processes", name, ScalingProcesses=[process])


def resume(name: str, process: str) -> None:
    _change("resume_processes", name, ScalingProcesses=[process])


def hold_hook(name: str, hook: str, instance_id: str) -> None:
    _answer_hook("record_lifecycle_action_heartbeat", name, LifecycleHookName=hook, InstanceId=instance_id)


def complete_hook(name: str, hook: str, instance_id: str) -> None:
    # Never ABANDON: a group can be set to keep such an instance running.
    request = {"LifecycleHookName": hook, "InstanceId": instance_id, "LifecycleActionResult": "CONTINUE"}
    _answer_hook("complete_lifecycle_action", name, **request)


def _answer_hook(operation: str, name: str, **request: object) -> None:
    try:
        _change(operation, name, **request)
    except AwsError as error:
        if error.code != "ValidationError":  # which says that the hook is no longer waiting
            raise
