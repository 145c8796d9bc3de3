"""What AWS says of a group and its instances."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property

from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import CLUSTER_TAG
from spotkeeper.settings import Settings, is_managed, own_tags
from spotkeeper.values import Json, Market, Value

NODEGROUP_TAG = "eks:nodegroup-name"
OUR_HOOKS = "spotkeeper*"
OTHER_NODES = ":other-nodes"  # no group's name has a colon


def cluster_of(tags: Mapping[str, str]) -> str:
    """The cluster that a group's or an instance's tags name, or ""."""
    named = {**tags, **dict(own_tags(tags))}
    for key in (CLUSTER_TAG, "eks:cluster-name", "aws:eks:cluster-name", "KubernetesCluster"):
        if name := named.get(key, "").strip():
            return name
    prefix = "kubernetes.io/cluster/"
    claims = sorted((value != "owned", key) for key, value in tags.items() if key.startswith(prefix))
    return claims[0][1].removeprefix(prefix).strip() if claims else ""


def other_nodes(cluster: str) -> str:
    """The name under which the departures of a cluster's nodes of no pool are kept."""
    return cluster + OTHER_NODES


def cluster_of_other_nodes(name: str) -> str:
    """The reverse. "" for a group's name."""
    return name.removesuffix(OTHER_NODES) if name.endswith(OTHER_NODES) else ""


class Instance(Value):
    id: str
    instance_type: str
    zone: str
    market: Market
    state: str = "pending"
    address: str = ""
    state_reason: str = ""
    launched_at: float = 0
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def alive(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def down(self) -> bool:
        """Nothing runs on it any more. An instance that is only shutting down may still write to a volume."""
        return self.state in ("stopped", "terminated")

    @property
    def ending(self) -> bool:
        return self.state in ("shutting-down", "terminated")


class Member(Value):
    id: str
    zone: str
    instance_type: str = ""
    lifecycle: str = "InService"
    weight: int = 1
    protected: bool = False

    @property
    def counts(self) -> bool:
        """Whether the group counts it toward its desired capacity. Standby, warm and leaving ones do not."""
        return self.lifecycle == "InService" or self.lifecycle.startswith("Pending")

    @property
    def held(self) -> bool:
        """It waits in a hook on its way out of service."""
        return self.lifecycle.endswith(":Wait") and self.lifecycle != "Pending:Wait"

    @property
    def retained(self) -> bool:
        """A hook was abandoned, and the group keeps the instance until a person ends it."""
        return self.lifecycle.endswith(":Retained")


class Template(Value):
    id: str
    version: str


class LaunchOption(Value):
    """One override of a mixed policy, or a plain launch template (with neither type nor requirements)."""

    template: Template
    instance_type: str = ""
    requirements: Json | None = None
    image: str = ""
    placement_group: str = ""


def usable_options(settings: Settings, options: tuple[LaunchOption, ...]) -> tuple[LaunchOption, ...]:
    """A setting that leaves nothing is reported elsewhere; a notice still gets its replacement."""
    chosen = settings.instance_types
    if chosen and (by_attributes := next((each for each in options if each.requirements), None)):
        return tuple(replace(by_attributes, instance_type=name, requirements=None) for name in chosen)
    return tuple(option for option in options if option.instance_type in chosen) or options


def usable_zones(settings: Settings, zones: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(zone for zone in zones if zone in settings.zones) or zones


class Group(Value):
    name: str
    min_size: int = 0
    max_size: int = 0
    desired: int = 0
    zones: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    tags: dict[str, str] = field(default_factory=dict)
    propagated_tags: dict[str, str] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    options: tuple[LaunchOption, ...] = ()  # none with a launch configuration
    on_demand_base: int = 0
    on_demand_percent: int | None = None  # None without a mixed policy
    max_spot_price: float | None = None
    weighted: bool = False
    unit: str = "units"  # of its sizes: or vcpu, or memory-mib
    weights: dict[str, int] = field(default_factory=dict)  # by instance type
    capacity_rebalance: bool = False
    warm_pool: bool = False
    reserved: bool = False  # it launches into capacity reservations
    protects_all: bool = False
    suspended: frozenset[str] = frozenset()
    balancers: tuple[str, ...] = ()  # target groups' ARNs, and Classic load balancers' names
    load_balanced: bool = False
    operator: str = ""  # the AWS service that alone may change it
    deleting: bool = False

    @cached_property
    def managed(self) -> bool:
        return is_managed(self.tags) and not self.deleting

    @cached_property
    def cluster(self) -> str:
        return cluster_of(self.tags)

    @property
    def eks_managed(self) -> bool:
        return NODEGROUP_TAG in self.tags

    @property
    def nodegroup(self) -> str:
        return self.tags.get(NODEGROUP_TAG, "")

    def is_named(self, name: str) -> bool:
        """EKS makes up the name of a node group's group, so the node group's own will do too."""
        return bool(name) and name in (self.name, self.nodegroup)

    def within_limits(self, size: int) -> int:
        return max(self.min_size, min(size, self.max_size))


class Shape(Value):
    vcpus: int
    memory_mib: int
    gpus: int
    architecture: str


class NodeSpec(Value):
    """The nodes that a group makes. None where AWS does not tell."""

    shapes: dict[str, Shape] = field(default_factory=dict)  # by instance type
    taints: tuple[str, ...] | None = None
    labels: tuple[str, ...] | None = None


class Hook(Value):
    name: str
    at_launch: bool
    has_listener: bool  # it notifies a queue or topic of its own
    timeout: int  # seconds, from its start or its last heartbeat
    longest: int  # seconds, whatever the heartbeats
    abandons: bool  # its timeout ends the instance's other hooks too
    operator: str = ""  # the AWS service that alone may answer it

    def matches(self, pattern: str) -> bool:
        return fnmatchcase(self.name.lower(), pattern.lower())

    @property
    def awaits_node(self) -> bool:
        """A launch hook that its name hands to us, to complete once the node is Ready."""
        return self.at_launch and self.matches(OUR_HOOKS)

    def awaits_drain(self, settings: Settings) -> bool:
        """A terminate hook that its name or the settings hand to us."""
        named = any(map(self.matches, (OUR_HOOKS, *settings.hooks)))
        return named and not self.at_launch and not self.operator


class LaunchConfig(Value):
    """What a launch depends on, beyond the group's own description."""

    # Each zone's roomiest subnet ("" outside a VPC), in the group's order.
    subnets: dict[str, str] = field(default_factory=dict)
    options: tuple[LaunchOption, ...] = ()  # the group's, each with a type or requirements
    spot_in_template: bool = False
    tags_in_metadata: bool = False  # EC2 then refuses a tag whose key has a slash, as all of ours do
    hooks: tuple[Hook, ...] = ()


class Strategy(Enum):
    """Who launches the replacement for a node that has had its notice."""

    SWAP = auto()  # we do
    DETACH = auto()  # the group, once we have detached the node
    REBALANCE = auto()  # Capacity Rebalance; we step in when its launch fails
    HANDS_OFF = auto()  # its owner: we may not change its members
    BLOCKED = auto()


class Abilities(Value):
    """What a group's provider lets us do with it."""

    strategy: Strategy
    obstacle: str | None = None  # why we cannot launch for it
    hooks: tuple[Hook, ...] = ()  # its terminate hooks, whoever answers them
    editable: bool = True  # we may suspend its processes, and tag or detach its members


class LaunchError(Value):
    """Why a fleet could not launch, in one offering or at all."""

    code: str
    message: str
    instance_type: str = ""
    zone: str = ""


class LaunchResult(Value):
    launched: Sequence[Instance] = ()
    errors: Sequence[LaunchError] = ()
    answered: bool = True  # or else the request may yet have launched something
    trouble: SpotkeeperError | None = None  # AWS failed, which says nothing of its capacity


class LaunchFailure(Value):
    """The group's own attempt to launch failed."""

    group: str
    at: float
    message: str
