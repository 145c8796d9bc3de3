"""Karpenter's names, and what a test may choose. The defaults are Karpenter's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

from spotkeeper.values import Market
from spotkeeper_sandbox.neighbours.objects import KARPENTER_TAINT

NODE_POOL = "karpenter.sh/nodepool"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
FINALIZER = "karpenter.sh/termination"
DISRUPTED = {"key": KARPENTER_TAINT, "effect": "NoSchedule"}
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"

Version = tuple[int, int]


@dataclass(frozen=True)
class Timings:
    """In seconds."""

    batch_idle: float = 1
    batch_most: float = 10
    retrigger: float = 10  # of a pod that stays unschedulable, or a node that stays tainted
    nomination: float = 20
    unavailable: float = 180  # how long an offering is avoided after a failed launch or a warning
    registration: float = 900
    first_retry: float = 0.1  # of an eviction, doubling
    longest_retry: float = 10
    relist: float = 1
    shortest_drain: float = 5
    stuck: float = 60  # past its deletion time, a pod is no longer waited for
    instance_poll: float = 5
    garbage_poll: float = 120
    disruption_poll: float = 10
    validation: float = 15
    replacement: float = 600  # how long a disruption waits for its new nodes

    def faster(self, times: float) -> Self:
        return replace(self, **{each.name: getattr(self, each.name) / times for each in fields(self)})


@dataclass(frozen=True)
class NodePool:
    name: str = "default"
    markets: Sequence[str] = (Market.SPOT, Market.ON_DEMAND)
    types: Sequence[str] = ("m5.large", "m5a.large", "m6i.large", "m5.xlarge", "m6i.xlarge", "m5.2xlarge")
    zones: int = 3
    labels: Mapping[str, str] = field(default_factory=dict)
    consolidate_after: float = 0  # `math.inf` is Never
    budget_percent: int = 10  # of its nodes, rounded up, that may be disrupted at once
    termination_grace: float | None = None
    restricted: Sequence[str] = ()  # a NodeClaim with a rule on one of these labels is refused
