"""An instance that is going away: why, by when, and how far its drain has come."""

from enum import StrEnum

from spotkeeper.values import Value


class Cause(StrEnum):
    SPOT = "spot-interruption"
    RESERVATION = "reservation-interruption"
    HOOK = "terminate-hook"
    DIED = "stopped-or-terminated"
    MAINTENANCE = "scheduled-maintenance"
    REBALANCE = "rebalance-recommendation"
    RATIO = "ratio"
    BALANCE = "zone-balance"
    SIZE = "size"
    SURPLUS = "surplus"
    FALLBACK_OVER = "fallback-over"
    NEVER_JOINED = "never-joined"


RECLAIMS = (Cause.SPOT, Cause.RESERVATION)


class Departure(Value):
    """One for each instance, however many events tell of it. All three functions amend it."""

    instance_id: str
    pool: str
    cluster: str
    cause: Cause
    noticed_at: float
    deadline: float | None = None  # set when the instance will go whatever we do
    window: float | None = None  # when scheduled maintenance starts
    drain_at: float | None = None  # when a voluntary move gave its go-ahead
    hook_waiting: bool = False
    hook_completed_at: float | None = None

    node: str = ""
    cordoned_at: float | None = None
    unrouted_at: float | None = None
    drained_at: float | None = None
    cleared_at: float | None = None  # when the dead node's pods and volumes were freed
    refused: str = ""
    cut_off: int = 0

    replacement: str = ""
    replaced_at: float | None = None
    failure: str = ""
    outcome: str = ""
    survived: bool = False  # the instance can run again, and so depart again
    closed_at: float | None = None

    @property
    def forced(self) -> bool:
        return self.deadline is not None

    @property
    def wants_drain(self) -> bool:
        return self.forced or (self.drain_at is not None and not self.refused)
