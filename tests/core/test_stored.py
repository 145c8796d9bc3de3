"""Items as released versions wrote them. These files are never edited; a new format adds one."""

import json
from pathlib import Path

import pytest

from spotkeeper.aws.session import Aws
from spotkeeper.aws.table import Table
from spotkeeper.capacity.store import Store, UnreadableRecord
from spotkeeper.drain.model.requests import Progress
from spotkeeper_sandbox.cloud import Cloud

INSTANCE = "i-0aaaaaaaaaaaaaaa1"
FILES = sorted((Path(__file__).parent / "stored").glob("*.jsonl"))


@pytest.fixture
def put(monkeypatch):
    with Cloud() as cloud:
        for name, value in cloud.env().items():
            monkeypatch.setenv(name, value)
        dynamodb = cloud.client("dynamodb")
        dynamodb.create_table(
            TableName="stored",
            BillingMode="PAY_PER_REQUEST",
            AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in ("pk", "sk")],
            KeySchema=[
                {"AttributeName": "pk", "KeyType": "HASH"},
                {"AttributeName": "sk", "KeyType": "RANGE"},
            ],
        )
        yield lambda item: dynamodb.put_item(TableName="stored", Item=item)
        dynamodb.delete_table(TableName="stored")


def store():
    return Store(Table(Aws(), "stored"))


def holds(read, stored):
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_what_a_release_stored_opens_whole(put, path):
    items = [json.loads(line) for line in path.read_text().splitlines()]
    for item in items:
        put(item)
    table = store()
    opened = [
        table.state("web"),
        table.departures()[INSTANCE],
        table.cache("web"),
        *table.history(INSTANCE),
        table.progress(INSTANCE, Progress),
    ]
    for value, item in zip(opened, items, strict=True):
        assert holds(value.dump(), json.loads(item["body"]["S"])), item["pk"]


@pytest.mark.parametrize(
    ("body", "version", "cause"), [("{}", "2", "has format 2"), ("{", "1", "is damaged")]
)
def test_an_unreadable_state_stops_its_own_pool_only(put, body, version, cause):
    put({"pk": {"S": "ledger"}, "sk": {"S": "bad"}, "body": {"S": body}, "body_format": {"N": version}})
    put(json.loads(FILES[0].read_text().splitlines()[0]))
    assert list(store().states()) == ["web"]
    with pytest.raises(UnreadableRecord, match=cause):
        store().acquire("bad", "a function", now=0)
