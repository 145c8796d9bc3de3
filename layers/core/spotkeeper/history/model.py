"""What is kept for `spotkeeper report`. A day is a number: whole days since 1970, in UTC."""

from dataclasses import field, fields
from typing import Self

from spotkeeper.losses import Losses
from spotkeeper.values import Value

KEPT_DAYS = 400  # a year, and the same month of the year before
RECENT_DAYS = 6  # before today: those of which no sample and no closed departure has expired
SAMPLE_SECONDS = 1200  # the longest that a sample stands for. The audit takes one every 900 s


class Entry(Value):
    """A departure that is over."""

    at: float  # of its notice
    instance_id: str
    pool: str
    cluster: str
    cause: str  # not a Cause, so that one from a later release hides no day
    drill: bool = False
    lost: Losses | None = None  # None where nothing saw its pods go
    spared: int = 0


class Usage(Value):
    """What a pool ran and cost over some time. Money is in US dollars."""

    hours: float = 0
    dry_run_hours: float = 0
    unpriced_hours: float = 0  # in which a node's price was unknown. They add to no sum of money
    fallback_hours: float = 0
    fallback_node_hours: float = 0
    saved: float = 0  # by spot, on the nodes that are not headroom
    saved_in_dry_run: float = 0
    headroom_cost: float = 0

    def plus(self, other: "Usage", times: float = 1) -> Self:
        return type(self)(**{key: getattr(self, key) + getattr(other, key) * times for key in _USAGE})

    @property
    def live_hours(self) -> float:
        return max(0, round(self.hours - self.dry_run_hours, 6))


_USAGE = [each.name for each in fields(Usage)]


class Sample(Value):
    at: float
    pools: dict[str, Usage] = field(default_factory=dict)  # in one hour, were all to stay as it is
    all_nodes: bool = False  # some cluster's nodes of no pool are covered too


class Day(Value):
    """One day of history, or the part of it that lies in a report's period."""

    number: int
    hours: float = 0  # that samples cover
    all_nodes: bool = False
    pools: dict[str, Usage] = field(default_factory=dict)
    entries: tuple[Entry, ...] = ()  # those that closed on it
