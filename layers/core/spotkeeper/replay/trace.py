"""Spot availability over time, a file for each zone, or for each instance type in each zone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import DAY, Offering

SAMPLE = Path(__file__).with_name("sample")
MAX_BYTES, MAX_FILES, MAX_DAYS, MAX_CHANGES = 64 << 20, 128, 800, 100_000
UNNAMED = "traced.large"  # the type of a file that names none


class _FileHeader(BaseModel):
    gap_seconds: float = Field(ge=1, le=MAX_DAYS * DAY)
    generated: str = ""
    zone: str = Field("", max_length=64)
    instance_type: str = Field(UNNAMED, min_length=1, max_length=64)


class _File(BaseModel):
    metadata: _FileHeader
    data: list[Annotated[int, Field(ge=0, le=1_000_000)]] = Field(min_length=1, fail_fast=True)


@dataclass(frozen=True)
class Steps:
    """A count that is `values[i]` from `starts[i]` until the next start, and `values[0]` before 0."""

    starts: NDArray[np.float64]
    values: NDArray[np.int64]

    @classmethod
    def of(cls, starts: NDArray[np.float64], values: NDArray[np.int64]) -> "Steps":
        changed = np.append(True, np.diff(values) != 0)
        return cls(starts[changed], values[changed])

    def at(self, times: NDArray[np.float64]) -> NDArray[np.int64]:
        return self.values[(np.searchsorted(self.starts, times, "right") - 1).clip(0)]

    def lowest(self, back: float = 0, ahead: float = 0) -> "Steps":
        """At each moment, the least that the count is from `back` seconds before to `ahead` seconds after."""
        opens, closes = self.starts - ahead, self.starts + back
        starts = np.unique(np.concatenate([[0], opens, closes[1:]]).clip(0))
        first = (np.searchsorted(closes, starts, "right") - 1).clip(0)
        last = np.searchsorted(opens, starts, "right")
        return Steps.of(starts, np.array([self.values[a:b].min() for a, b in zip(first, last, strict=True)]))


@dataclass(frozen=True)
class Trace:
    name: str
    seconds: float
    offerings: dict[Offering, Steps]  # a type has no spot in a zone where it is not listed
    generated: bool = False

    @property
    def zones(self) -> list[str]:
        return [*dict.fromkeys(each.zone for each in self.offerings)]

    @property
    def types(self) -> list[str]:
        return [*dict.fromkeys(each.instance_type for each in self.offerings)]

    @property
    def changes(self) -> int:
        return sum(len(steps.starts) for steps in self.offerings.values())

    @property
    def unit(self) -> tuple[str, int]:
        """The one that its length reads best in, and the seconds in it."""
        return ("days", DAY) if self.seconds >= 2 * DAY else ("hours", 3600)

    @property
    def most(self) -> int:
        return max(int(steps.values.max()) for steps in self.offerings.values())

    def for_pool(self, nodes: int) -> dict[Offering, Steps]:
        """A trace of only 0 and 1 was probed with one instance, so its 1 is read as enough."""
        scale = nodes if self.most == 1 else 1
        return {each: Steps(steps.starts, steps.values * scale) for each, steps in self.offerings.items()}


def read_trace(folder: Path) -> Trace:
    """Cut to its shortest file."""
    paths = [folder] if folder.is_file() else _zone_files(folder)
    files = {path: _read(path) for path in paths}
    seconds = min(len(file.data) * file.metadata.gap_seconds for file in files.values())
    offerings, sources = {}, dict[Offering, Path]()
    for path, file in files.items():
        offering = Offering(file.metadata.instance_type, file.metadata.zone or path.stem)
        if (first := sources.setdefault(offering, path)) != path:
            raise SpotkeeperError(
                f"{first} and {path.name} are both of one type in {offering.zone}; "
                "give each its own metadata.instance_type or metadata.zone"
            )
        starts = np.arange(len(file.data)) * file.metadata.gap_seconds
        offerings[offering] = Steps.of(starts[starts < seconds], np.array(file.data)[starts < seconds])
    generated = any(file.metadata.generated for file in files.values())
    trace = Trace(folder.resolve().name, seconds, offerings, generated)
    if seconds > MAX_DAYS * DAY or trace.changes > MAX_CHANGES:
        raise SpotkeeperError(
            f"{folder} spans {seconds / DAY:.0f} days with {trace.changes} changes; "
            f"the limits are {MAX_DAYS} days and {MAX_CHANGES} changes"
        )
    return trace


def _zone_files(folder: Path) -> list[Path]:
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise SpotkeeperError(f"cannot read {folder}: {error.strerror}") from error
    paths = [path for path in entries if path.suffix.lower() == ".json"]
    if not paths:
        inside = [path.name for path in entries if path.is_dir() and any(path.glob("*.json"))]
        hint = f"; try one of its folders: {', '.join(inside[:10])}" if inside else ""
        raise SpotkeeperError(f"{folder} holds no trace: expected a JSON file for each zone{hint}")
    if len(paths) > MAX_FILES:
        raise SpotkeeperError(f"{folder} holds {len(paths)} JSON files; the limit is {MAX_FILES}")
    return paths


def _read(path: Path) -> _File:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SpotkeeperError(f"{path} is larger than {MAX_BYTES >> 20} MiB")
        return _File.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the document"
        expected = '{"metadata": {"gap_seconds": 300}, "data": [4, 4, 0]}'
        raise SpotkeeperError(f"{path}: {place}: {first['msg']}; a trace looks like {expected}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise SpotkeeperError(f"{path} cannot be read as JSON: {error}") from error
