"""The values that the cloud hands to its users."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from spotkeeper.clock import Clock
from spotkeeper.values import Json, Market

ACCOUNT = "123456789012"  # moto's, so that its ARNs and ours agree
ADMIN = "admin"
GROUP_TAG = "aws:autoscaling:groupName"
NOTICE_SECONDS = 120


@dataclass
class Timings:
    """How many seconds AWS takes. The defaults keep AWS's order of events and shorten its waits."""

    pending: float = 0.5  # from launch to `running`
    stopping: float = 0.5  # `shutting-down` and `stopping`
    membership: float = 0.5  # an attached instance is `Pending`, a detached one `Detaching`
    reaction: float = 2  # until a group acts on a gap between its members and its desired capacity
    health_check: float = 10  # until a group sees that a member is dead
    launch_retry: float = 10  # between a group's failed launches
    zone_rebalance: float = 20  # how long a group bears uneven zones
    rebalance_notice: float = 1  # until Capacity Rebalance acts on a notice
    experiment: float = 1  # until an experiment of Fault Injection Service acts
    experiment_notice: float = NOTICE_SECONDS  # a shorter one is back-dated
    ec2_lag: float = 0  # DescribeInstances shows the world of this long ago, and newer ids are unknown
    group_lag: float = 0  # the same for DescribeAutoScalingGroups and DescribeAutoScalingInstances
    nodegroup_sync: float = 0  # between EKS's copies of a group's sizes to its node group

    @classmethod
    def realistic(cls) -> Self:
        """Nearer to a real account, for runs on a virtual clock."""
        return cls(5, 30, 2, reaction=25, health_check=60, launch_retry=60, zone_rebalance=60, experiment=15)


class VirtualClock(Clock):
    """Moves only when someone sleeps. The cloud catches up at its next call or `tick()`."""

    def __init__(self, start: float = 1_800_000_000.0) -> None:
        self._now = start
        self._lock = threading.Lock()

    def now(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> None:
        with self._lock:
            self._now += max(seconds, 0)


class Ending(StrEnum):
    RECLAIM = "reclaim"
    FAILURE = "failure"
    FAILED_LAUNCH = "failed-launch"
    API_CALL = "api-call"
    SCALE_IN = "scale-in"
    ZONE_REBALANCE = "zone-rebalance"
    CAPACITY_REBALANCE = "capacity-rebalance"
    REFRESH = "refresh"
    UNHEALTHY = "unhealthy"


@dataclass(frozen=True)
class Instance:
    """An instance at one moment."""

    id: str
    instance_type: str
    zone: str
    subnet: str
    market: Market
    private_ip: str
    private_dns: str
    vcpus: int
    memory_mib: int
    tags: Mapping[str, str]
    template: Json  # the launch template's data
    launched_at: float
    launched_by: str  # a role's name, "admin" or "autoscaling"
    state: str
    since: float
    client_token: str = ""
    reclaim_at: float | None = None
    ending: Ending | None = None
    ended_by: str = ""  # for Ending.API_CALL, the caller

    @property
    def group(self) -> str | None:
        return self.tags.get(GROUP_TAG)

    @property
    def alive(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def provider_id(self) -> str:
        return f"aws:///{self.zone}/{self.id}"


@dataclass(frozen=True)
class Identity:
    """Who an EKS token is inside its cluster."""

    username: str
    groups: tuple[str, ...]
