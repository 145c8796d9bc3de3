"""A report, as its JSON has it. None is unknown. Times are seconds since 1970, and money is US dollars."""

from enum import StrEnum

from spotkeeper.history.model import Entry
from spotkeeper.values import Value


class Period(Value):
    start: float
    end: float


class Basis(StrEnum):
    MEASURED = "measured"
    ESTIMATED = "estimated"


class Figure(Value):
    value: float | None
    basis: Basis
    how: str
    at_least: bool = False  # some of it, within the time that history covers, is unknown


class Figures(Value):
    """Drills count in none but the stack's cost."""

    interruptions: Figure
    workloads_hit: Figure
    seconds_down: Figure
    outages_avoided: Figure
    fallback_hours: Figure
    spot_saved: Figure
    headroom_cost: Figure
    stack_cost: Figure


class DepartureCounts(Value):
    """Of some departures."""

    nodes: int = 0
    harmless: int = 0
    harmful: int = 0
    unknown: int = 0  # nothing saw their pods go
    outages: int = 0
    outages_avoided: int = 0

    @property
    def is_seen(self) -> bool:
        """False where there were departures, and what each of them cost is unknown."""
        return self.unknown < self.nodes or not self.nodes


class WorkloadRow(Value):
    cluster: str
    namespace: str
    kind: str
    name: str
    times: int
    seconds_short: float
    seconds_down: float
    replica_seconds: float
    pods_killed: int
    jobs_unfinished: int
    at_least: bool  # it was still short when a count ended


class PoolRow(Value):
    name: str
    protected_hours: float | None
    dry_run_hours: float | None
    interruptions: int | None
    fallback_hours: float | None
    spot_saved: float | None
    headroom_cost: float | None


class DayRow(Value):
    date: str
    covered: float  # the share of its time in the period
    interruptions: DepartureCounts | None
    seconds_down: float | None
    fallback_hours: float | None
    spot_saved: float | None


class Report(Value):
    stack: str
    region: str
    period: Period
    covered: float  # the share of the period in which history was kept
    notes: tuple[str, ...]
    figures: Figures
    interruptions: DepartureCounts | None
    drills: DepartureCounts | None
    other_departures: DepartureCounts | None
    workloads: tuple[WorkloadRow, ...]  # that interruptions hit, the worst first
    pools: tuple[PoolRow, ...]
    days: tuple[DayRow, ...]
    departures: tuple[Entry, ...]  # of every kind, the oldest first
