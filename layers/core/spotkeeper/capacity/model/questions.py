"""Facts that cost calls and are seldom needed. A step that asks for one runs again once it is read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field
from typing import Any, Generic, TypeVar

from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.groups import Group, Instance, NodeSpec
from spotkeeper.capacity.model.state import FallbackRequest, PoolState
from spotkeeper.settings import DEFAULTS, Settings
from spotkeeper.values import Value

T = TypeVar("T")


class Question(Value, Generic[T]):
    """`T` is the answer's type."""

    about: tuple[str, ...] = ()


class Unanswered(Exception):
    def __init__(self, question: Question[Any]) -> None:
        self.question = question


class FallbackGroup(Value):
    group: Group | None
    cluster: str = ""
    settings: Settings = field(default_factory=lambda: DEFAULTS)
    state: PoolState = field(default_factory=PoolState)
    nodes: NodeSpec = field(default_factory=NodeSpec)
    pools_nodes: NodeSpec = field(default_factory=NodeSpec)  # those of the pool that asks

    @property
    def behind(self) -> bool:
        """Whether its books do not agree with its size."""
        return bool(self.group and self.state.lending and self.state.lending.size != self.group.desired)

    @property
    def unlaunched(self) -> int:
        group = self.group or Group(name="")
        return max(0, group.desired - sum(member.counts for member in group.members.values()))


class NodeStatus(Value):
    ready: bool
    takes_pods: bool
    labelled: bool


class VcpuPrices(Question[Mapping[tuple[str, str], float]]):
    """Of these instance types on spot, by type and zone."""


class Reclaims(Question[Mapping[str, float]]):
    """When each instance of the account had its spot notice."""


class Refreshing(Question[bool]):
    """Whether an instance refresh, or an update of its node group or its twin, is under way."""


class Attached(Question[Collection[str]]):
    """Which of these instances the group's activities show an attach for."""


class EndedAsMembers(Question[Collection[str]]):
    """Which of these instances the group's activities show it to have terminated with no detach."""


class Targets(Question[Mapping[str, Mapping[str, str]] | None]):
    """Each target's state, by balancer and instance: in these, or else in any. None if it cannot be read."""


class Instances(Question[Mapping[str, Instance]]): ...


class History(Question[Mapping[str, Sequence[Departure]]]): ...


class Fallback(Question[FallbackGroup]): ...


class FallbackRequests(Question[Mapping[str, FallbackRequest]]):
    """Of other pools on this one, by pool."""


class RoomIsSpokenFor(Question[bool]):
    """Whether another pool of the cluster has nodes to empty, for which it may have bought room."""


class Needed(Question[Collection[str]]):
    """Which of these instances have pods that no other node has room for."""


class Nodes(Question[Mapping[str, NodeStatus]]):
    """Of those among these instances that have a Node."""


class Emptied(Question[Collection[str]]):
    """Which of these instances have no Node, or one that is still cordoned and empty."""


class Blockers(Question[Mapping[str, Sequence[str]]]):
    """What forbids a voluntary drain, for those among these instances that have a Node."""

    asked_for: tuple[str, ...] = ()  # those among them whose drain would not be by our choice


class StillBlocked(Blockers):
    """The same, of nodes that were found blocked before."""


class Warnings(Question[Mapping[str, Sequence[str]]]):
    """What a drain that was asked for would cost, for those among these instances that have a Node."""
