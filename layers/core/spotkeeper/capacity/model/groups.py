"""What AWS says of a group and its instances."""

from dataclasses import field

from spotkeeper.values import Json, Market, Value


class Instance(Value):
    id: str
    instance_type: str
    zone: str
    market: Market
    state: str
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
    capacity_rebalance: bool = False
    warm_pool: bool = False
    reserved: bool = False  # it launches into capacity reservations
    protects_all: bool = False
    suspended: frozenset[str] = frozenset()
    target_groups: tuple[str, ...] = ()
    load_balanced: bool = False
    operator: str = ""  # the AWS service that alone may change it
    deleting: bool = False

    @property
    def eks_managed(self) -> bool:
        return "eks:nodegroup-name" in self.tags


class Hook(Value):
    name: str
    at_launch: bool
    has_listener: bool  # it notifies a queue or topic of its own, whose reader will complete it

    @property
    def awaits_node(self) -> bool:
        """A launch hook that its name hands to us, to complete once the node is Ready."""
        return self.at_launch and self.name.lower().startswith("spotkeeper")


class LaunchConfig(Value):
    """What a launch depends on, beyond the group's own description."""

    subnets: dict[str, str] = field(
        default_factory=dict
    )  # zone -> its roomiest subnet ("" outside a VPC), in the group's order
    options: tuple[LaunchOption, ...] = ()  # the group's, each with a type or requirements
    spot_in_template: bool = False
    hooks: tuple[Hook, ...] = ()


class Launched(Value):
    id: str
    instance_type: str
    zone: str


class LaunchError(Value):
    """Why a fleet could not launch, in one offering or at all."""

    code: str
    message: str
    instance_type: str = ""
    zone: str = ""


class LaunchFailure(Value):
    """The group's own attempt to launch failed."""

    at: float
    message: str
