"""The base of all values, and the words that both machines and pods need."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple, Self, TypeVar, dataclass_transform

from pydantic import BaseModel, ConfigDict, TypeAdapter

Json = dict[str, Any]
T = TypeVar("T")

NOTICE_SECONDS = 120  # from EC2's warning until it takes a spot instance
HOUR, DAY = 3600, 86_400
HOURS_A_MONTH = 730  # as AWS's price lists count them


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class Value:
    """A frozen dataclass, so that mypy checks every `replace`. Only what is read from outside is validated.

    Fields that a later release stored are ignored. An alias keeps a field's stored spelling.
    """

    __pydantic_config__ = ConfigDict(serialize_by_alias=True)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def load(cls, raw: object) -> Self:
        value: Self = _adapter(cls).validate_python(raw)
        return value

    @classmethod
    def from_json(cls, text: str) -> Self:
        value: Self = _adapter(cls).validate_json(text)
        return value

    def dump(self, **options: Any) -> Json:
        fields: Json = _adapter(self.__class__).dump_python(self, mode="json", **options)
        return fields

    def to_json(self, **options: Any) -> str:
        return _adapter(self.__class__).dump_json(self, **options).decode()


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def without(entries: Mapping[str, T], *keys: str) -> dict[str, T]:
    return {key: value for key, value in entries.items() if key not in keys}


def batches(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few, so that a message stays readable in a large cluster."""
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def printable(text: str) -> str:
    """Names and reasons come from tags, annotations, files and errors, which must not drive the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


class Parsed(BaseModel):
    """A document in someone else's format."""

    # A function builds validators only for the models that it uses, which shortens its cold start.
    model_config = ConfigDict(frozen=True, defer_build=True)


class Market(StrEnum):
    SPOT = "spot"
    ON_DEMAND = "on-demand"

    @property
    def other(self) -> "Market":
        return Market.ON_DEMAND if self is Market.SPOT else Market.SPOT


class Offering(NamedTuple):
    """One instance type in one zone. EC2 takes its spot instances back together."""

    instance_type: str
    zone: str


class Prices(Value):
    """US dollars an hour. One that could not be read is missing."""

    spot: Mapping[tuple[str, str], float] = field(default_factory=dict)  # by type and zone
    on_demand: Mapping[str, float] = field(default_factory=dict)  # by type
