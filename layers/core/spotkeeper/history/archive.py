"""Samples and days in the state table. docs/contributing.md#stored-state gives the format.

Nothing is ever added to: a record is worked out whole and put under a key of its own time. So a repeat,
or a second writer, writes the same again.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from math import inf
from typing import TypeVar

from pydantic import ValidationError

from spotkeeper.capacity.bodies import PART_BYTES
from spotkeeper.capacity.store import HISTORY_SECONDS, Store
from spotkeeper.history.model import KEPT_DAYS, SAMPLE_SECONDS, Day, Sample
from spotkeeper.history.policy import day_of
from spotkeeper.telemetry import log
from spotkeeper.values import DAY, Json, Value

SAMPLES, DAYS = "sample", "day"
PACKED = 3  # the format

V = TypeVar("V", bound=Value)


@dataclass(frozen=True)
class Archive:
    store: Store

    def save_sample(self, sample: Sample) -> None:
        self._put(SAMPLES, sample.at, sample, sample.at + HISTORY_SECONDS + SAMPLE_SECONDS)

    def save_day(self, day: Day) -> None:
        self._put(DAYS, day.number * DAY, day, (day.number + 1 + KEPT_DAYS) * DAY)

    def days(self, first: int, last: int) -> dict[int, Day]:
        return {day.number: day for day in self._read(DAYS, Day, first * DAY, last * DAY)}

    def samples(self, day: int) -> list[Sample]:
        """With those of the evening before that reach into it."""
        return self._read(SAMPLES, Sample, day * DAY - SAMPLE_SECONDS, (day + 1) * DAY)

    def work_out(self, number: int, start: float = 0, end: float = inf) -> Day:
        """A day of the last week, from its samples and closed departures."""
        return day_of(number, self.samples(number), self.store.closed_on(number), start, end)

    def _put(self, pk: str, at: float, value: Value, expires: float) -> None:
        packed = zlib.compress(value.to_json(exclude_defaults=True).encode())
        parts = [packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES)]
        shared = {"pk": pk, "body_format": PACKED, "parts": len(parts), "expires": round(expires)}
        for number, part in enumerate(parts):
            self.store.table.put(shared | {"sk": _key(at, number), "part": part})

    def _read(self, pk: str, kind: type[V], first: float, last: float) -> list[V]:
        items = self.store.table.between(("pk", "sk"), pk, _key(first, 0), _key(last, 999))
        records = groupby(items, lambda item: item["sk"].partition("/")[0])
        return [value for _, parts in records if (value := _opened(kind, parts))]


def _key(at: float, part: int) -> str:
    return f"{int(at):011}/{part:03}"


def _opened(kind: type[V], items: Iterable[Json]) -> V | None:
    """One that a kill left half written fails zlib's checksum, and is missing until it is written again."""
    first, *_ = parts = list(items)
    reason = f"has format {first.get('body_format')}"
    if first.get("body_format") == PACKED:
        try:
            packed = b"".join(bytes(each["part"]) for each in parts[: int(first["parts"])])
            return kind.from_json(zlib.decompress(packed).decode())
        except (zlib.error, ValidationError):
            reason = "is damaged"
    log.warning("unreadable_record", reason=f"the record {first['pk']} {first['sk']} {reason}")
    return None
