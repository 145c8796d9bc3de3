"""Pools in the state table. Each item holds one value as JSON; see docs/contributing.md#stored-state."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import uuid4

from spotkeeper.aws.table import Conflict, Table
from spotkeeper.capacity import bodies
from spotkeeper.capacity.bodies import UnreadableRecord
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.enrolments import Enrolment
from spotkeeper.capacity.model.state import ClusterSettings, PoolCache, PoolState
from spotkeeper.errors import LeaseHeld
from spotkeeper.telemetry import log
from spotkeeper.values import Json, Value

DAY_SECONDS = 24 * 3600
HISTORY_SECONDS = 7 * DAY_SECONDS
CLOSED_INDEX = "closed"
NO_INDEX = ("ValidationException", "ResourceNotFoundException")  # as from the first release's table
LEASE_SECONDS = 20
STATE, CACHE, DEPARTURE = "ledger", "roster", "departure"  # as format 1 spells them
CLUSTER, ENROLMENT = "cluster", "enrolment"

_SET_BODY = "SET body = :body, body_format = :body_format"

V = TypeVar("V", bound=Value)
Change = Callable[[Departure | None], Departure | None]


@dataclass(frozen=True)
class Store:
    table: Table
    _saved: dict[str, str] = field(default_factory=dict, repr=False)  # each holder's last body

    # Departures: amended by anyone, under an optimistic lock.

    def departures(self, pool: str = "") -> dict[str, Departure]:
        found = self._values(DEPARTURE, Departure, prefix=pool and f"{pool}/").values()
        return {departure.instance_id: departure for departure in found if pool in ("", departure.pool)}

    def departure_item(self, pool: str, instance_id: str) -> Json:
        return self.table.get(DEPARTURE, _departure_key(pool, instance_id))

    def amend(
        self, pool: str, instance_id: str, change: Change, item: Json | None = None
    ) -> tuple[Departure | None, Departure | None]:
        """The departure before and after. A change that returns None, or the same value, writes nothing.

        `item` is its `departure_item`, if that has just been read.
        """
        key = _departure_key(pool, instance_id)
        item = self.table.get(DEPARTURE, key) if item is None else item
        while True:
            before = bodies.read(self.table, item, Departure) if item else None
            after = change(before)
            if after is None or after == before:
                return before, before
            try:
                if item:
                    self.table.put(bodies.item(DEPARTURE, key, after), "body = :body", body=item["body"])
                else:
                    self.table.put(bodies.item(DEPARTURE, key, after), "attribute_not_exists(pk)")
            except Conflict as conflict:
                item = conflict.item
            else:
                return before, after

    def close(self, departure: Departure, closed: Departure | None) -> bool:
        """Remove it unless it has changed since it was read, and keep `closed` in its history."""
        item = self.table.get(DEPARTURE, key := _departure_key(departure.pool, departure.instance_id))
        if not item or bodies.read(self.table, item, Departure) != departure:
            return False
        if closed:
            history, at = f"history#{closed.instance_id}", closed.closed_at or 0
            listed = {"closed_day": int(at // DAY_SECONDS), "closed_at": int(at)}
            self._keep(history, f"{closed.noticed_at:.0f}", closed, at, **listed)
        try:
            self.table.delete(DEPARTURE, key, "body = :body", body=item["body"])
        except Conflict as conflict:
            return not conflict.item  # gone already: the reply to an earlier try was lost
        return True

    def history(self, instance_id: str) -> list[Departure]:
        """Its closed departures of the last week, oldest first."""
        return list(self._values(f"history#{instance_id}", Departure).values())

    def closed_on(self, day: int) -> list[Departure]:
        """Those that closed on a day of the last week. Days are counted from 1970, in UTC."""
        times, found = (day * DAY_SECONDS, (day + 1) * DAY_SECONDS), []
        for item in self.table.between(("closed_day", "closed_at"), day, *times, CLOSED_INDEX):
            try:
                found.append(bodies.read(self.table, item, Departure))
            except UnreadableRecord as error:
                log.error("unreadable_record", reason=str(error))
        return found

    def progress(self, instance_id: str, kind: type[V]) -> V | None:
        """The drain's report on each pod, which is kept apart because it is large and outlives the Node."""
        item = self.table.get("progress", instance_id)
        return bodies.read(self.table, item, kind) if item else None

    def save_progress(self, instance_id: str, progress: Value, now: float) -> None:
        self._keep("progress", instance_id, progress, now)

    # Caches: written by reconcile alone.

    def caches(self) -> dict[str, PoolCache]:
        return self._values(CACHE, PoolCache)

    def cache(self, pool: str) -> PoolCache:
        return self._values(CACHE, PoolCache, prefix=pool).get(pool, PoolCache())

    def save_cache(self, pool: str, cache: PoolCache, now: float) -> None:
        body = bodies.put_apart(self.table, uuid4().hex, bodies.text_of(cache))
        bodies.let_expire(self.table, self.table.exchange(CACHE, pool, _SET_BODY, **body), body, now)

    # Clusters: written by `connect` alone.

    def whole_clusters(self) -> list[str]:
        """Those whose nodes are all covered, in a pool or not."""
        return [name for name, each in self._values(CLUSTER, ClusterSettings).items() if each.all_nodes]

    def cover_all_nodes(self, cluster: str, covered: bool) -> None:
        if covered:
            self.table.put(all_nodes_item(cluster))
        else:
            self.table.delete(CLUSTER, cluster)

    # Enrolments: written by `connect`, and kept up to date by reconcile.

    def enrolments(self) -> dict[str, Enrolment]:
        return self._values(ENROLMENT, Enrolment)

    def enrol(self, pool: str, enrolment: Enrolment | None) -> None:
        if enrolment:
            self.table.put(bodies.item(ENROLMENT, pool, enrolment))
        else:
            self.table.delete(ENROLMENT, pool)

    # States: the item is also the pool's lease, so a holder that has lost it can record no intent.
    # Once the lease is released, `held_until` says when that was.

    def states(self) -> dict[str, PoolState]:
        return self._values(STATE, PoolState)

    def state(self, pool: str) -> PoolState:
        return self._state(self.table.get(STATE, pool))

    def acquire(self, pool: str, holder: str, now: float) -> PoolState:
        return self._lease(pool, holder, now, "attribute_not_exists(holder)")

    def idle_state(self, pool: str, since: float) -> PoolState | None:
        """None if its lease has been held since then."""
        item = self.table.get(STATE, pool)
        return self._state(item) if item.get("held_until", 0) < since else None

    def acquire_idle(self, pool: str, holder: str, since: float) -> PoolState:
        """Only if nobody has held it since then, so that what has been read meanwhile still stands."""
        return self._lease(pool, holder, since, "attribute_not_exists(held_until)")

    def save(self, pool: str, holder: str, state: PoolState, now: float) -> None:
        """Which also renews the lease."""
        body = bodies.put_apart(self.table, holder, bodies.text_of(state), self._saved.pop(holder, ""))
        change, until = f"{_SET_BODY}, held_until = :until", now + LEASE_SECONDS
        try:
            before = self.table.exchange(
                STATE, pool, change, "holder = :holder", holder=holder, until=until, **body
            )
        except Conflict as conflict:
            bodies.let_expire(self.table, body, conflict.item, now)
            raise _held(pool, conflict) from None
        self._saved[holder] = body["body"]
        bodies.let_expire(self.table, before, body, now)

    def release(self, pool: str, holder: str, now: float) -> None:
        with suppress(Conflict):
            change = "SET held_until = :now REMOVE holder"
            self.table.update(STATE, pool, change, "holder = :holder", holder=holder, now=now)

    def forget(self, pool: str, now: float) -> None:
        self.table.delete(CACHE, pool)
        with suppress(Conflict):
            self.table.delete(STATE, pool, "attribute_not_exists(holder) OR held_until < :now", now=now)

    def _state(self, item: Json) -> PoolState:
        return bodies.read(self.table, item, PoolState) if "body" in item else PoolState()

    def _lease(self, pool: str, holder: str, now: float, unheld: str) -> PoolState:
        change, until = "SET holder = :holder, held_until = :until", now + LEASE_SECONDS
        free = f"{unheld} OR holder = :holder OR held_until < :now"
        try:
            item = self.table.update(STATE, pool, change, free, holder=holder, now=now, until=until)
        except Conflict as conflict:
            raise _held(pool, conflict) from None
        return self._state(item)

    def _keep(self, pk: str, sk: str, value: Value, since: float, **more: int) -> None:
        self.table.put(bodies.item(pk, sk, value) | more | {"expires": round(since + HISTORY_SECONDS)})

    def _values(self, pk: str, kind: type[V], prefix: str = "") -> dict[str, V]:
        """One unreadable record must not hide the others."""
        found = {}
        for item in (item for item in self.table.query(pk, prefix) if "body" in item):
            try:
                found[item["sk"]] = bodies.read(self.table, item, kind)
            except UnreadableRecord as error:
                log.error("unreadable_record", reason=str(error))
        return found


def _departure_key(pool: str, instance_id: str) -> str:
    return f"{pool}/{instance_id}"


def _held(pool: str, conflict: Conflict) -> LeaseHeld:
    return LeaseHeld(pool, float(conflict.item.get("held_until", 0)))


def all_nodes_item(cluster: str) -> Json:
    return bodies.item(CLUSTER, cluster, ClusterSettings(all_nodes=True))
