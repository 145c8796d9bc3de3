"""A workload's share of pods on spot: the words that declare it, and the marks on its pods and nodes."""

from dataclasses import dataclass

from spotkeeper.errors import SpotkeeperError
from spotkeeper.names import PREFIX
from spotkeeper.values import Market, Value

# On pod templates.
SPOT_PERCENT = PREFIX + "spot-percent"
MIN_ON_DEMAND = PREFIX + "min-on-demand"
# On pods: the market that a pod is counted in.
SIDE_LABEL = PREFIX + "side"
# On a pod that is about to be released: the `Pin` for its successor.
SUCCESSOR_PIN = PREFIX + "successor-pin"


class BadShare(SpotkeeperError):
    """A share that is declared wrongly, or on a pod that cannot have one."""


@dataclass(frozen=True)
class Declared:
    spot_percent: int
    min_on_demand: int = 0


@dataclass(frozen=True)
class Counts:
    """A revision's live pods on each market, and the ranks that they hold."""

    spot: int = 0
    on_demand: int = 0
    ranks: frozenset[int] = frozenset()

    @property
    def total(self) -> int:
        return self.spot + self.on_demand

    def on(self, market: Market) -> int:
        return self.spot if market is Market.SPOT else self.on_demand


@dataclass(frozen=True)
class Round:
    """One pass of the ReplicaSet controller, as the pods that it is creating find their ReplicaSet.

    The controller waits for every pod of a pass to be created or refused, and then writes the status. So a
    new status means that no earlier pod is still on its way, and the cluster can be counted afresh.
    """

    namespace: str
    selector: str
    status: str  # a digest
    version: str
    generation: int
    replicas: int
    full: bool = False  # its status shows no shortfall, so pods are being replaced rather than added
    refused: bool = False  # its pods are being turned away after admission, as by a quota
    edited: bool = False  # the pass may be working to an earlier number of replicas

    def vacancies(self, counts: Counts) -> int:
        return max(self.replicas - counts.total, 1)


@dataclass(frozen=True)
class Slot:
    """Where a pod belongs. Ranks count from 1, and a scale-down removes the highest first."""

    market: Market
    rank: int | None = None


class Pin(Value):
    """A node selector for a move's successor, which then waits for Karpenter to buy it a node."""

    selector: dict[str, str]
    until: float  # a pod that is created later is no successor of this move


@dataclass(frozen=True)
class MoveRecord:
    """The latest move of one revision's pods. It counts as a failure until it is seen to have helped."""

    at: float
    drift: int  # how many pods were on the wrong market
    failures: int


class Share(Value):
    """One workload, declared against actual. `spot_percent` is None where the declaration is bad."""

    namespace: str
    kind: str
    name: str
    spot_percent: int | None
    min_on_demand: int
    spot_target: int
    on_demand_target: int
    spot: int
    on_demand: int
    unknown: int  # not scheduled yet, or on a node of no known market
    note: str = ""  # why actual differs from declared
