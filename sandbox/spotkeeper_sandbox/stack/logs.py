"""What the functions print: their log lines, and the metrics embedded among them."""

import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from spotkeeper.values import Json

KEPT = 200_000


@dataclass(frozen=True)
class Line:
    time: float
    function: str
    fields: Json  # a line that is not a JSON object has only `message`

    @property
    def message(self) -> str:
        return str(self.fields.get("message", ""))


@dataclass(frozen=True)
class Sample:
    time: float
    name: str
    value: float
    fields: Json  # the dimensions, among others


class Logs:
    def __init__(self) -> None:
        self.listeners: list[Callable[[Line], object]] = []
        self._lines: deque[Line] = deque(maxlen=KEPT)
        self._samples: deque[Sample] = deque(maxlen=KEPT)

    def write(self, function: str, text: str) -> None:
        fields = _parse(text)
        if "_aws" in fields:
            for directive in fields["_aws"]["CloudWatchMetrics"]:
                for name in (metric["Name"] for metric in directive["Metrics"]):
                    values = fields[name] if isinstance(fields[name], list) else [fields[name]]
                    self._samples.extend([Sample(time.time(), name, value, fields) for value in values])
            return
        line = Line(time.time(), function, fields)
        self._lines.append(line)
        for listener in self.listeners:
            listener(line)

    def lines(self, message: str | None = None, **fields: object) -> list[Line]:
        return [
            line
            for line in self._lines.copy()
            if message in (None, line.message) and fields.items() <= line.fields.items()
        ]

    def samples(self, name: str, **dimensions: str) -> list[Sample]:
        return [
            sample
            for sample in self._samples.copy()
            if sample.name == name and dimensions.items() <= sample.fields.items()
        ]

    def total(self, name: str, **dimensions: str) -> float:
        return sum(sample.value for sample in self.samples(name, **dimensions))


def _parse(text: str) -> Json:
    try:
        fields = json.loads(text)
    except ValueError:
        fields = None
    return fields if isinstance(fields, dict) else {"message": text}
