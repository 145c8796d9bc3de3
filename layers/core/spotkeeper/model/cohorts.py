"""What reconcile reads in order to keep shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from spotkeeper.model.base import Market
from spotkeeper.model.pods import Pod
from spotkeeper.model.scheduling import Host
from spotkeeper.model.shares import Declared, market_of
from spotkeeper.model.workloads import ReplicaSet


@dataclass(frozen=True)
class Cohort:
    """The live pods of a ReplicaSet or StatefulSet. `kind` and `name` are its Deployment's, if any."""

    namespace: str
    kind: str
    name: str
    uid: str
    replicas: int
    declared: Declared | str  # or what is wrong with the declaration
    pods: Sequence[Pod] = ()
    released: Sequence[Pod] = ()
    replica_set: ReplicaSet | None = None
    first_ordinal: int = 0
    settled: bool = True  # False while a StatefulSet rolls out, or waits for a pod to be available

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Survey:
    at: float  # when the reading began
    webhook: bool
    cohorts: Sequence[Cohort]
    hosts: Mapping[str, Host]
    marked: frozenset[str] = frozenset()  # nodes that carry a drain's order
    draining: bool = False  # whether one of those still has pods to move
    took: float = 0

    def market(self, node: str) -> Market | None:
        return market_of(self.hosts[node].labels) if node in self.hosts else None
