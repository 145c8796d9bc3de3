"""What headroom is worked out from, and what it comes to."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import HOSTNAME, Amounts, Constraints, Node, NodeTerms, Taint
from spotkeeper.kube.model.selectors import Selector
from spotkeeper.names import INSTANCE_TYPE_LABEL, ZONE_LABEL
from spotkeeper.values import Market, Offering, count

PODS = "pods"
PRIORITY = -10  # as cluster/headroom.yaml has it
ONE_POD = 1000  # amounts are in thousandths

Requests = tuple[tuple[str, int], ...]


def whole(resource: str, amount: int) -> int:
    """Rounded up to what the scheduler counts in: millicores, and whole units of all else."""
    return amount if resource == "cpu" else -(-amount // 1000) * 1000


def spot_offering(node: Node) -> Offering | None:
    """None for a node that no reclaim takes."""
    if node.market is Market.ON_DEMAND:
        return None
    return Offering(node.labels.get(INSTANCE_TYPE_LABEL, ""), node.labels.get(ZONE_LABEL, ""))


@dataclass(frozen=True)
class Footprint:
    """The room that a pod's successor needs. Equal for the replicas of a workload."""

    constraints: Constraints
    exclusive: frozenset[Hashable] = frozenset()  # what no two pods of a node may both have
    zonal: bool = False  # its volumes keep it in its zone

    @classmethod
    def of(cls, pod: Pod, zonal: bool) -> Self:
        own = pod.constraints
        apart = (
            r for r in own.anti_affinity if r.topology_key == HOSTNAME and r.selector.matches(pod.labels)
        )
        return cls(own, frozenset([*apart, *(port[:2] for port in own.ports)]), zonal)

    @cached_property
    def amounts(self) -> Amounts:
        """A node's disk is seldom what is short, and differs too much from node to node to be held."""
        return {name: whole(name, n) for name, n in self.constraints.requests if name != "ephemeral-storage"}

    @property
    def preempts(self) -> bool:
        below = self.constraints.preempts_below
        return below is not None and below > PRIORITY


@dataclass(frozen=True, slots=True)
class Placeholder:
    """A placeholder pod that has a node."""

    pod: str
    deployment: str
    pool: str
    node: str
    amounts: Amounts = field(hash=False)  # its `pods` are those that it stands for


@dataclass(slots=True)
class Load:
    """What runs on one node, placeholders aside."""

    needs: Counter[Footprint] = field(default_factory=Counter)
    overhead: Counter[str] = field(default_factory=Counter)  # of the pods that every node has


@dataclass(frozen=True, slots=True)
class Layout:
    """A cluster at one moment."""

    nodes: Mapping[str, Node]
    loads: Mapping[str, Load]
    placeholders: tuple[Placeholder, ...]

    def load(self, node: str) -> Load:
        return self.loads.get(node) or Load()

    def room(self, node: str) -> Amounts:
        """Of that node, were it empty."""
        overhead = self.load(node).overhead
        return {name: amount - overhead[name] for name, amount in self.nodes[node].allocatable.items()}


@dataclass(frozen=True, slots=True)
class HeadroomRequest:
    """A pool that has asked for headroom."""

    pool: str
    headroom: int | Literal["auto"]
    nodes: frozenset[str]
    selector: Selector  # of its present and future nodes, as far as labels tell them from others
    by_karpenter: bool = False
    sized: bool = False  # by a SpotPool, so no autoscaler adds a node or removes one


@dataclass(frozen=True, slots=True)
class PlaceholderSpec:
    """Placeholders of one shape are one Deployment."""

    pool: str
    requests: Requests
    terms: tuple[NodeTerms, ...]  # where it must go
    tolerated: tuple[Taint, ...] = ()
    away: Offering | None = None  # the type and zone against whose loss it holds room
    strict: bool = False  # it must lie away from that, and does not merely prefer to
    apart: bool = False  # no two such placeholders may share a node


@dataclass(frozen=True, slots=True)
class HeadroomPlan:
    kept: tuple[Placeholder, ...] = ()
    dropped: tuple[Placeholder, ...] = ()
    added: Mapping[PlaceholderSpec, int] = field(default_factory=dict)  # those that have no node yet
    held: float = 0  # in nodes, as is the next
    wanted: float = 0
    uninsured: int = 0  # of the worst offering's pods, those that would have no room even so

    @property
    def short(self) -> float:
        """In nodes."""
        return max(round(self.wanted - self.held, 2), 0.01 * bool(self.added))

    def __str__(self) -> str:
        held = f"{self.held:g} of {self.wanted:g}" if self.short else f"{self.held:g}"
        left = f", and none for {count(self.uninsured, 'pod')} of one type and zone" * bool(self.uninsured)
        return f"holds {held} nodes' worth of room{left}"
