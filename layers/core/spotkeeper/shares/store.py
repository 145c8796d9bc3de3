"""The turns that admit hands out, and the moves that reconcile has tried, where all processes see them."""

import json
import os
from typing import Any

from spotkeeper.aws.session import AwsError, call
from spotkeeper.shares.model.shares import Attempt, Counts, Round
from spotkeeper.values import Json

KEEP_SECONDS = 86_400
IDLE_SECONDS = 15  # no pod is on its way for this long, so a round that has been quiet since is over

# A status can come back after a replacement, but then under a new version. An edit of the spec makes a new
# version too, and in the middle of a round.
_SAME_ROUND = "digest = :status AND (version = :version OR generation <> :generation) AND touched > :idle"


def join_round(workload: str, now: float, round_: Round) -> tuple[Counts, int] | None:
    """The census with which the round opened and the next turn in it, or None if it is not open."""
    is_open, values = _is_open(round_, now)
    reply = _unless_condition_fails(
        "update_item",
        Key=_key(workload, "round"),
        UpdateExpression="SET touched = :now ADD filled :one",
        ConditionExpression=is_open,
        ExpressionAttributeValues=values | {":now": _number(now), ":one": _number(1)},
        ReturnValues="ALL_OLD",
    )
    if reply is None:
        return None
    spot, on_demand, *ranks = json.loads(reply["Attributes"]["census"]["S"])
    census = Counts(spot, on_demand, frozenset(ranks))
    return census, int(reply["Attributes"]["filled"]["N"]) - census.total


def open_round(workload: str, now: float, round_: Round, census: Counts) -> bool:
    """Take the first turn. False if another pod was first, in which case our census may count it."""
    is_open, values = _is_open(round_, now)
    item = {
        **_key(workload, "round"),
        "digest": values[":status"],
        "version": values[":version"],
        "generation": values[":generation"],
        "census": {"S": json.dumps([census.spot, census.on_demand, *census.ranks])},
        "filled": _number(census.total + 1),
        "touched": _number(now),
        "expires": _number(int(now) + KEEP_SECONDS),
    }
    request = {"ConditionExpression": f"NOT ({is_open})", "ExpressionAttributeValues": values}
    return _unless_condition_fails("put_item", Item=item, **request) is not None


def next_turn(workload: str, now: float) -> int:
    """A plain count from 0, for pods whose fellows we cannot count."""
    reply = _table(
        "update_item",
        Key=_key(workload, "turns"),
        UpdateExpression="SET expires = :expires ADD turns :one",
        ExpressionAttributeValues={":expires": _number(int(now) + KEEP_SECONDS), ":one": _number(1)},
        ReturnValues="ALL_NEW",
    )
    return int(reply["Attributes"]["turns"]["N"]) - 1


def read_attempt(workload: str) -> Attempt | None:
    item = _table("get_item", Key=_key(workload, "move"), ConsistentRead=True).get("Item")
    return Attempt(*json.loads(item["attempt"]["S"])) if item else None


def write_attempt(workload: str, attempt: Attempt, previous: Attempt | None) -> bool:
    """False if another run wrote since `previous` was read."""
    item = {
        **_key(workload, "move"),
        "attempt": _text(attempt),
        "expires": _number(int(attempt.at) + KEEP_SECONDS),
    }
    request: Json = {"ConditionExpression": "attribute_not_exists(pk)"}
    if previous:
        values = {":previous": _text(previous)}
        request = {"ConditionExpression": "attempt = :previous", "ExpressionAttributeValues": values}
    return _unless_condition_fails("put_item", Item=item, **request) is not None


def _text(attempt: Attempt) -> Json:
    return {"S": json.dumps([attempt.at, attempt.drift, attempt.failures])}


def _is_open(round_: Round, now: float) -> tuple[str, Json]:
    values = {
        ":status": {"S": round_.status},
        ":version": {"S": round_.version},
        ":generation": _number(round_.generation),
        ":idle": _number(now - IDLE_SECONDS),
    }
    if round_.refused or round_.edited:  # turns may then outnumber the replicas
        return _SAME_ROUND, values
    return f"{_SAME_ROUND} AND filled < :replicas", values | {":replicas": _number(round_.replicas)}


def _unless_condition_fails(operation: str, **request: object) -> Json | None:
    try:
        return _table(operation, **request)
    except AwsError as error:
        if error.code == "ConditionalCheckFailedException":
            return None
        raise


def _table(operation: str, **request: Any) -> Json:
    # One try: a write whose reply was lost would take a second turn, and a pod is waiting.
    return call("dynamodb", operation, tries=1, TableName=os.environ["TABLE_NAME"], **request)


def _key(workload: str, record: str) -> Json:
    return {"pk": {"S": f"share#{workload}"}, "sk": {"S": record}}


def _number(value: float) -> Json:
    return {"N": str(value)}
