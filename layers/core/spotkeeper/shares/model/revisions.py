"""What reconcile reads in order to keep shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from spotkeeper.kube.model.markets import market_of
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.workloads import ReplicaSet
from spotkeeper.shares.model.shares import BadShare, Declared
from spotkeeper.values import Market


@dataclass(frozen=True)
class Revision:
    """The live pods of a ReplicaSet or StatefulSet. `kind` and `name` are its Deployment's, if any."""

    namespace: str
    kind: str
    name: str
    uid: str
    replicas: int
    declared: Declared | BadShare
    pods: Sequence[Pod] = ()
    released: Sequence[Pod] = ()
    replica_set: ReplicaSet | None = None
    first_ordinal: int = 0
    settled: bool = True  # False while a StatefulSet rolls out, or waits for a pod to be available


@dataclass(frozen=True)
class Snapshot:
    at: float  # when the reading began
    webhook: bool
    revisions: Sequence[Revision]
    nodes: Mapping[str, Node]
    marked: frozenset[str] = frozenset()  # nodes that carry a drain request
    draining: bool = False  # whether one of those still has pods to move
    took: float = 0

    def market(self, node: str) -> Market | None:
        return market_of(self.nodes[node].labels) if node in self.nodes else None
