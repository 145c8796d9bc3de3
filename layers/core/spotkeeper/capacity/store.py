"""The state table. Each item holds one value as JSON in `body`; docs/state.md gives the format."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from pydantic import ValidationError

from spotkeeper.aws.session import AwsError, call, pages
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.capacity.model.state import PoolCache, PoolState
from spotkeeper.drain.model.requests import Progress
from spotkeeper.errors import SpotkeeperError
from spotkeeper.telemetry import log
from spotkeeper.values import Json, Value

FORMAT = 1
HISTORY_SECONDS = 7 * 24 * 3600
LEASE_SECONDS = 20
_CONFLICT = "ConditionalCheckFailedException"

V = TypeVar("V", bound=Value)
Change = Callable[[Departure | None], Departure | None]


class LeaseHeld(SpotkeeperError):
    def __init__(self, pool: str, until: float) -> None:
        super().__init__(f"another function is working on {pool}")
        self.until = until


class UnreadableRecord(SpotkeeperError):
    pass


class Store:
    def __init__(self, name: str) -> None:
        self.name = name

    # Departures: amended by anyone, under an optimistic lock.

    def departures(self, pool: str = "") -> dict[str, Departure]:
        found = self._values("departure", Departure, prefix=pool and f"{pool}/").values()
        return {departure.instance_id: departure for departure in found if pool in ("", departure.pool)}

    def amend(self, pool: str, instance_id: str, change: Change) -> tuple[Departure | None, Departure | None]:
        """The departure before and after. A change that returns None, or the same value, writes nothing."""
        key = _key("departure", f"{pool}/{instance_id}")
        item = self._get(key)
        while True:
            before = _read(item, Departure) if item else None
            after = change(before)
            if after is None or after == before:
                return before, before
            unchanged: Json = {"ConditionExpression": "attribute_not_exists(pk)"}
            if item:
                unchanged = {"ConditionExpression": "body = :body", **_given(body=item["body"]["S"])}
            try:
                self._write("put_item", Item=key | _body(after), **unchanged)
            except AwsError as error:
                if error.code != _CONFLICT:
                    raise
                item = error.reply.get("Item")
            else:
                return before, after

    def close(self, departure: Departure, closed: Departure | None) -> bool:
        """Remove it unless it has changed since it was read, and keep `closed` in its history."""
        key = _key("departure", f"{departure.pool}/{departure.instance_id}")
        item = self._get(key)
        if not item or _read(item, Departure) != departure:
            return False
        if closed:
            entry = _key(f"history#{closed.instance_id}", f"{closed.noticed_at:.0f}")
            self._put(entry, closed, expires=(closed.closed_at or 0) + HISTORY_SECONDS)
        return self._delete(key, "body = :body", **_given(body=item["body"]["S"]))

    def history(self, instance_id: str) -> list[Departure]:
        """Its closed departures of the last week, oldest first."""
        return list(self._values(f"history#{instance_id}", Departure).values())

    def progress(self, instance_id: str) -> Progress | None:
        """Each pod's verdict, which is kept apart because it is large and outlives the Node."""
        item = self._get(_key("progress", instance_id))
        return _read(item, Progress) if item else None

    def save_progress(self, instance_id: str, progress: Progress, now: float) -> None:
        self._put(_key("progress", instance_id), progress, expires=now + HISTORY_SECONDS)

    # Rosters: written by reconcile alone.

    def rosters(self) -> dict[str, PoolCache]:
        return self._values("roster", PoolCache)

    def roster(self, pool: str) -> PoolCache:
        return self._values("roster", PoolCache, prefix=pool).get(pool, PoolCache())

    def save_roster(self, pool: str, roster: PoolCache) -> None:
        self._put(_key("roster", pool), roster)

    # Ledgers: the item is also the pool's lease, so a holder that has lost it can record no intent.

    def ledgers(self) -> dict[str, PoolState]:
        return self._values("ledger", PoolState)

    def ledger(self, pool: str) -> PoolState:
        return _ledger(self._get(_key("ledger", pool)) or {})

    def acquire(self, pool: str, holder: str, now: float) -> PoolState:
        return _ledger(self._lease(_key("ledger", pool), holder, now, LEASE_SECONDS))

    def lock(self, name: str, holder: str, now: float, seconds: float) -> None:
        """Take a lock that is never released, only outlasted."""
        self._lease(_key("lock", name), holder, now, seconds)

    def save(self, pool: str, holder: str, ledger: PoolState, now: float) -> None:
        """Which also renews the lease."""
        body = _body(ledger)["body"]["S"]
        values = _given(holder=holder, body=body, format=FORMAT, until=now + LEASE_SECONDS)
        self._update(
            _key("ledger", pool),
            "SET body = :body, body_format = :format, held_until = :until",
            "holder = :holder",
            values,
        )

    def release(self, pool: str, holder: str) -> None:
        with suppress(LeaseHeld):
            key, values = _key("ledger", pool), _given(holder=holder)
            self._update(key, "REMOVE holder, held_until", "holder = :holder", values)

    def forget(self, pool: str, now: float) -> None:
        self._write("delete_item", Key=_key("roster", pool))
        self._delete(
            _key("ledger", pool), "attribute_not_exists(holder) OR held_until < :now", **_given(now=now)
        )

    def _lease(self, key: Json, holder: str, now: float, seconds: float) -> Json:
        return self._update(
            key,
            "SET holder = :holder, held_until = :until",
            "attribute_not_exists(holder) OR holder = :holder OR held_until < :now",
            _given(holder=holder, now=now, until=now + seconds) | {"ReturnValues": "ALL_NEW"},
        )

    def _update(self, key: Json, update: str, condition: str, request: Json) -> Json:
        try:
            reply = self._write(
                "update_item", Key=key, UpdateExpression=update, ConditionExpression=condition, **request
            )
        except AwsError as error:
            if error.code != _CONFLICT:
                raise
            until = error.reply.get("Item", {}).get("held_until", {}).get("N", 0)
            raise LeaseHeld(key["sk"]["S"], float(until)) from None
        return dict(reply.get("Attributes", {}))

    def _delete(self, key: Json, condition: str, **request: object) -> bool:
        try:
            self._write("delete_item", Key=key, ConditionExpression=condition, **request)
        except AwsError as error:
            if error.code != _CONFLICT:
                raise
            return "Item" not in error.reply  # gone already: the reply to an earlier try was lost
        return True

    def _put(self, key: Json, value: Value, expires: float | None = None) -> None:
        expiry = {"expires": {"N": f"{expires:.0f}"}} if expires else {}
        self._write("put_item", Item=key | _body(value) | expiry)

    def _write(self, operation: str, **request: object) -> Json:
        if "ConditionExpression" in request:
            request["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD"
        return call("dynamodb", operation, tries=2, read_seconds=0, TableName=self.name, **request)

    def _get(self, key: Json) -> Json | None:
        return call("dynamodb", "get_item", tries=2, TableName=self.name, Key=key, ConsistentRead=True).get(
            "Item"
        )

    def _values(self, pk: str, kind: type[V], prefix: str = "") -> dict[str, V]:
        """One unreadable record must not hide the others."""
        found = {}
        for item in self._query(pk, prefix):
            try:
                found[item["sk"]["S"]] = _read(item, kind)
            except UnreadableRecord as error:
                log.error("unreadable_record", reason=str(error))
        return found

    def _query(self, pk: str, prefix: str) -> Iterator[Json]:
        condition = "pk = :pk AND begins_with(sk, :prefix)" if prefix else "pk = :pk"
        values = _given(pk=pk, prefix=prefix) if prefix else _given(pk=pk)
        request = {"TableName": self.name, "KeyConditionExpression": condition, "ConsistentRead": True}
        return (
            item
            for item in pages("dynamodb", "query", "Items", tries=2, **request, **values)
            if "body" in item
        )


def _key(pk: str, sk: str) -> Json:
    return {"pk": {"S": pk}, "sk": {"S": sk}}


def _body(value: Value) -> Json:
    return {"body": {"S": value.to_json(exclude_none=True)}, "body_format": {"N": str(FORMAT)}}


def _given(**values: str | float) -> Json:
    typed = {f":{name}": {"S": v} if isinstance(v, str) else {"N": str(v)} for name, v in values.items()}
    return {"ExpressionAttributeValues": typed}


def _ledger(item: Json) -> PoolState:
    return _read(item, PoolState) if "body" in item else PoolState()


def _read(item: Json, kind: type[V]) -> V:
    name = f"the record {item['pk']['S']} {item['sk']['S']}"
    if (found := int(item.get("body_format", {}).get("N", 0))) != FORMAT:
        raise UnreadableRecord(f"{name} has format {found}, and this release reads format {FORMAT}")
    try:
        return kind.from_json(item["body"]["S"])
    except ValidationError as error:
        raise UnreadableRecord(f"{name} is damaged: {error.errors()[0]['msg']}") from None
