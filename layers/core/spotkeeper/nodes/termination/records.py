"""One cluster's departures, as far as the table can be reached. The drain goes on without it."""

from collections.abc import Callable
from math import inf

from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.context import Context
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.state import PoolState
from spotkeeper.telemetry import log

PAUSE_SECONDS = 5  # a table that hangs is not asked on every turn
GLANCE_SECONDS = 2


class Records:
    def __init__(self, context: Context, cluster: str, unrecorded: Departure | None) -> None:
        """`unrecorded` is a departure that the table would not take, so only this execution knows of it."""
        self._context, self._cluster, self._unrecorded = context, cluster, unrecorded
        self._failed_at = self._read_at = -inf
        self.reachable = True
        self.departures: dict[str, Departure] = {}
        self.states: dict[str, PoolState] = {}  # of the pools that have a forced drain under way

    @property
    def must_stay(self) -> bool:
        """Whether a node that nobody else knows of is still to be cordoned."""
        lost = self._unrecorded
        return bool(lost and not lost.cordoned_at and self._context.clock.now() < (lost.deadline or 0))

    def read(self) -> None:
        self.reachable = self.attempt(self._read)
        if self._unrecorded and self.must_stay:
            self.departures.setdefault(self._unrecorded.instance_id, self._unrecorded)

    def have_changed(self) -> bool:
        """For a leader at rest: compensate may record a notice that the drain function never hears of."""
        if self._context.clock.now() < self._read_at + GLANCE_SECONDS:
            return False
        known = self.departures
        return not self.attempt(self._read_departures) or self.departures != known

    def amend(self, departure: Departure, change: Callable[[Departure], Departure]) -> Departure:
        id, after = departure.instance_id, change(departure)
        if after == departure:
            return after

        def if_same_drain(known: Departure | None) -> Departure | None:
            # Reconcile may have called the drain off, or started it afresh, since we read it.
            return change(known) if known and known.drain_at == departure.drain_at else None

        self.attempt(lambda: self._context.store.amend(departure.pool, id, if_same_drain))
        self.departures[id] = after
        if self._unrecorded and self._unrecorded.instance_id == id:
            self._unrecorded = after
        return after

    def attempt(self, use: Callable[[], object]) -> bool:
        now = self._context.clock.now
        if now() <= self._failed_at + PAUSE_SECONDS:
            return False
        try:
            use()
        except AwsError as error:
            if self.reachable:
                log.error("table_unreachable", cluster=self._cluster, reason=str(error))
            self.reachable, self._failed_at = False, now()
            return False
        return True

    def _read(self) -> None:
        self._read_departures()
        pools = {d.pool for d in self.departures.values() if d.forced and not d.drained_at}
        self.states = {pool: self._context.store.state(pool) for pool in pools}

    def _read_departures(self) -> None:
        self._read_at, found = self._context.clock.now(), self._context.store.departures()
        self.departures = {id: d for id, d in found.items() if d.cluster == self._cluster}
