"""What an Auto Scaling group is. `members.py` and `scaling.py` say what it does."""

import math
from collections import deque
from dataclasses import dataclass, field

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.agenda import moment
from spotkeeper_sandbox.cloud.templates import Version
from spotkeeper_sandbox.cloud.values import Ending

ACTIVE = ("Pending", "Pending:Wait", "InService")  # the states that count toward desired capacity
LAUNCHING, TERMINATING = "autoscaling:EC2_INSTANCE_LAUNCHING", "autoscaling:EC2_INSTANCE_TERMINATING"
EKS_HOOK = "Terminate-LC-Hook"


@dataclass
class Wait:
    """A lifecycle hook that holds a member."""

    hook: Json
    token: str
    started: float
    heartbeat: float

    @property
    def expires(self) -> float:
        limit = self.hook["GlobalTimeout"]
        return float(min(self.heartbeat + self.hook["HeartbeatTimeout"], self.started + limit))


@dataclass
class Member:
    id: str
    instance_type: str
    zone: str
    weight: int
    protected: bool
    version: Version | None  # an attached instance has none
    state: str = "Pending"
    until: float = 0  # the state lasts at least so long
    warm: bool = False  # in the warm pool
    from_warm_pool: bool = False
    healthy: bool = True
    waits: dict[str, Wait] = field(default_factory=dict)
    replaces: tuple[str, Ending] | None = None  # launched beyond desired capacity, to let that member go
    replaced_by: str | None = None  # under Capacity Rebalance
    warned: bool = False  # Capacity Rebalance has acted on its notice
    ending: Ending = Ending.SCALE_IN
    ended_by: str = ""
    activity: Json = field(default_factory=dict)

    @property
    def active(self) -> bool:
        return self.state in ACTIVE and not self.warm


@dataclass
class Group:
    name: str
    arn: str
    created: float
    config: Json  # the parameters that DescribeAutoScalingGroups echoes
    min: int = 0
    max: int = 0
    desired: int = 0
    tags: dict[str, Json] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    hooks: dict[str, Json] = field(default_factory=dict)
    suspended: set[str] = field(default_factory=set)
    activities: deque[Json] = field(default_factory=lambda: deque(maxlen=1000))
    warm_pool: Json | None = None
    refreshes: list[Json] = field(default_factory=list)
    outdated: list[str] = field(default_factory=list)  # members that a refresh has yet to replace
    redistributing: bool = False
    deleting: bool = False
    retry_at: float = 0
    synced_sizes: Json = field(default_factory=dict)  # as EKS last copied them
    synced_at: float = -math.inf
    troubled_since: dict[str, float] = field(default_factory=dict)

    @property
    def tag_values(self) -> dict[str, str]:
        return {key: tag["Value"] for key, tag in self.tags.items()}

    @property
    def propagated_tags(self) -> dict[str, str]:
        return {key: tag["Value"] for key, tag in self.tags.items() if tag["PropagateAtLaunch"]}

    @property
    def distribution(self) -> Json:
        return dict(self.config.get("MixedInstancesPolicy", {}).get("InstancesDistribution", {}))

    @property
    def balancers(self) -> list[str]:
        return [*self.config["TargetGroupARNs"], *self.config["LoadBalancerNames"]]

    @property
    def sizes(self) -> Json:
        return {"minSize": self.min, "maxSize": self.max, "desiredSize": self.desired}

    def active(self) -> list[Member]:
        return [member for member in self.members.values() if member.active]

    def on_demand_target(self, size: int) -> int:
        base = self.distribution["OnDemandBaseCapacity"]
        percent = self.distribution["OnDemandPercentageAboveBaseCapacity"]
        return int(min(size, base) + math.ceil(max(0, size - base) * percent / 100))

    def describe_member(self, member: Member) -> Json:
        described: Json = {
            "InstanceId": member.id,
            "InstanceType": member.instance_type,
            "AvailabilityZone": member.zone,
            "LifecycleState": "Warmed:" * member.warm + member.state,
            "HealthStatus": "Healthy" if member.healthy else "Unhealthy",
            "ProtectedFromScaleIn": member.protected,
        }
        if member.version and member.version.template_id:
            described["LaunchTemplate"] = member.version.specification
        elif member.version:
            described["LaunchConfigurationName"] = member.version.name
        overrides = self.config.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides", [])
        if any("WeightedCapacity" in each for each in overrides) or member.weight != 1:
            described["WeightedCapacity"] = str(member.weight)
        return described

    def describe(self) -> Json:
        warm = sum(member.warm for member in self.members.values())
        return {
            **self.config,
            "AutoScalingGroupName": self.name,
            "AutoScalingGroupARN": self.arn,
            "CreatedTime": moment(self.created),
            "MinSize": self.min,
            "MaxSize": self.max,
            "DesiredCapacity": self.desired,
            "Instances": [self.describe_member(each) for each in self.members.values() if not each.warm],
            "SuspendedProcesses": [
                {"ProcessName": name, "SuspensionReason": "User suspended"} for name in sorted(self.suspended)
            ],
            "Tags": list(self.tags.values()),
            **({"WarmPoolConfiguration": self.warm_pool, "WarmPoolSize": warm} if self.warm_pool else {}),
            **({"Status": "Delete in progress"} if self.deleting else {}),
        }
