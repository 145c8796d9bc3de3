"""The turns that admit hands out, and the moves that reconcile has tried, where all processes see them."""

import json
from dataclasses import astuple

from spotkeeper.aws.table import Conflict, Table
from spotkeeper.shares.model.shares import Counts, MoveRecord, Round
from spotkeeper.values import DAY, Json

PREFIX = "share#"
KEEP_SECONDS = DAY
IDLE_SECONDS = 15  # no pod is on its way for this long, so a round that has been quiet since is over

# A status can come back after a replacement, but then under a new version. An edit of the spec makes a new
# version too, and in the middle of a round.
_SAME_ROUND = "digest = :digest AND (version = :version OR generation <> :generation) AND touched > :idle"


def join_round(table: Table, workload: str, now: float, round_: Round) -> tuple[Counts, int] | None:
    """The counts with which the round opened and the next turn in it, or None if it is not open."""
    is_open, values = _is_open(round_, now)
    change = "SET touched = :now ADD filled :one"
    try:
        item = table.update(PREFIX + workload, "round", change, is_open, now=now, one=1, **values)
    except Conflict:
        return None
    spot, on_demand, *ranks = json.loads(item["census"])
    return Counts(spot, on_demand, frozenset(ranks)), int(item["filled"]) - 1 - spot - on_demand


def open_round(table: Table, workload: str, now: float, round_: Round, counts: Counts) -> bool:
    """Take the first turn. False if another pod was first, in which case our counts may include it."""
    is_open, values = _is_open(round_, now)
    counted = json.dumps([counts.spot, counts.on_demand, *counts.ranks])
    fields = {**_identity(round_), "census": counted, "filled": counts.total + 1, "touched": now}
    return _put(table, workload, now, {"sk": "round", **fields}, f"NOT ({is_open})", **values)


def next_turn(table: Table, workload: str, now: float) -> int:
    """A plain count from 0, for pods whose fellows we cannot count."""
    change = "SET expires = :expires ADD turns :one"
    item = table.update(PREFIX + workload, "turns", change, expires=int(now) + KEEP_SECONDS, one=1)
    return int(item["turns"]) - 1


def read_move(table: Table, workload: str) -> MoveRecord | None:
    item = table.get(PREFIX + workload, "move")
    return MoveRecord(*json.loads(item["attempt"])) if item else None


def write_move(table: Table, workload: str, record: MoveRecord, last: MoveRecord | None) -> bool:
    """False if another run wrote since `last` was read."""
    item = {"sk": "move", "attempt": json.dumps(astuple(record))}
    if last is None:
        return _put(table, workload, record.at, item, "attribute_not_exists(pk)")
    return _put(table, workload, record.at, item, "attempt = :last", last=json.dumps(astuple(last)))


def _identity(round_: Round) -> Json:
    return {"digest": round_.status, "version": round_.version, "generation": round_.generation}


def _is_open(round_: Round, now: float) -> tuple[str, Json]:
    values = {**_identity(round_), "idle": now - IDLE_SECONDS}
    if round_.refused or round_.edited:  # turns may then outnumber the replicas
        return _SAME_ROUND, values
    return f"{_SAME_ROUND} AND filled < :replicas", values | {"replicas": round_.replicas}


def _put(table: Table, workload: str, now: float, item: Json, condition: str, **values: object) -> bool:
    try:
        table.put({"pk": PREFIX + workload, "expires": int(now) + KEEP_SECONDS, **item}, condition, **values)
    except Conflict:
        return False
    return True
