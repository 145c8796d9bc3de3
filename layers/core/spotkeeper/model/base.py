"""The base of all values, and the words that both machines and pods need."""

from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

Json = dict[str, Any]


class Value(BaseModel):
    """Immutable, and tolerant of fields that a later release stored."""

    # A function builds validators only for the models that it uses, which shortens its cold start.
    model_config = ConfigDict(frozen=True, defer_build=True)

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Market(StrEnum):
    SPOT = "spot"
    ON_DEMAND = "on-demand"

    @property
    def other(self) -> "Market":
        return Market.ON_DEMAND if self is Market.SPOT else Market.SPOT
