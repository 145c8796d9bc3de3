"""What an assessment tells."""

from enum import StrEnum
from math import inf

from spotkeeper.assess.model.terms import Scope
from spotkeeper.values import Value


class Verdict(StrEnum):
    """The worst first."""

    OUTAGE = "outage"  # for a while no replica serves
    DEGRADED = "degraded"  # fewer serve than now
    UNKNOWN = "unknown"
    SAFE = "safe"


class TimingSource(StrEnum):
    GIVEN = "given"
    MEASURED = "measured"
    GUESSED = "guessed"


class Timing(Value):
    seconds: float
    source: TimingSource


class Effect(Value):
    """Seconds are None where the loss has no end, or is unknown."""

    verdict: Verdict = Verdict.SAFE
    seconds: int | None = 0  # of an outage, with no replica; else with fewer than now
    replica_seconds: int | None = 0
    fewest: int | None = None  # replicas that serve at the worst moment

    def __str__(self) -> str:
        is_loss = self.verdict in (Verdict.OUTAGE, Verdict.DEGRADED)
        return f"{self.verdict} {self.duration}" if is_loss else self.verdict.value

    @property
    def duration(self) -> str:
        return "for good" if self.seconds is None else f"for {self.seconds} s"

    @property
    def severity(self) -> tuple[float, ...]:
        """Sorts the worst first."""
        seconds = (inf if each is None else each for each in (self.seconds, self.replica_seconds))
        return _RANKS[self.verdict], *(-each for each in seconds)


_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}


class Forecast(Effect):
    """One workload's worst loss of one scope, with spotkeeper."""

    lost: str = ""  # a node, or a type and a zone
    reason: str = ""
    fix: str = ""
    lacks_room: bool = False  # until a new node is Ready
    needs_headroom: bool = False  # as its fix, or as part of it
    without: Effect = Effect()  # under a plain eviction at the notice


class WorkloadReport(Value):
    """`verdict`, `seconds`, `reason` and `fix` repeat the forecast of the report's scope."""

    namespace: str
    name: str
    kind: str
    verdict: Verdict
    seconds: int | None
    reason: str
    fix: str
    serving: int
    start: Timing
    guesses: tuple[str, ...]  # what the verdict rests on and was not measured
    node: Forecast
    zone: Forecast | None  # None where only one node was asked about

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def forecast(self, scope: Scope) -> Forecast:
        return self.zone if self.zone and scope is Scope.ZONE else self.node


class Recommendation(Value):
    setting: str
    scope: Scope  # the loss that it insures against
    workloads: int  # that it helps
    nodes: int  # what it costs
    dollars_per_hour: float | None
    standing: bool = True  # it is paid for all the time, and not only during a move


class Assessment(Value):
    scope: Scope
    nodes: int
    spot_nodes: int
    boot: Timing  # the slowest, of the spot nodes' types
    workloads: tuple[WorkloadReport, ...]  # the worst first
    recommendations: tuple[Recommendation, ...]
    missing_rights: tuple[str, ...]
    complete: bool  # the pods of every namespace that was asked about could be listed
    notes: tuple[str, ...]

    @property
    def doubtful(self) -> list[WorkloadReport]:
        """The unknown workloads that could have an outage."""
        return [each for each in self.having(Verdict.UNKNOWN) if each.serving and each.kind != "Job"]

    def having(self, verdict: Verdict, scope: Scope | None = None) -> list[WorkloadReport]:
        return [each for each in self.workloads if each.forecast(scope or self.scope).verdict is verdict]
