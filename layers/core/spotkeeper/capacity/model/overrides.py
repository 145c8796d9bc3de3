"""A group's sizes and protection, where they are away from their owner's values by our doing."""

from typing import Annotated

from pydantic import Field

from spotkeeper.values import Value


class DesiredOverride(Value):
    """Desired capacity that is away from its owner's value by our doing."""

    original: Annotated[int, Field(alias="base")]
    added: Annotated[int, Field(alias="owed")] = 0
    at: float = 0
    # Calls whose outcome is unknown.
    attaching: tuple[str, ...] = ()
    detaching: tuple[str, ...] = ()
    terminating: tuple[str, ...] = ()
    undecremented: tuple[str, ...] = ()  # leaving in the same swap, with no change to the size
    setting: int | None = None
    lowered: bool = False  # we set desired down, and a launch that we had not seen may now be one too many
    removed_first: bool = False  # the order of the last swap's calls
    lacking: int | None = None  # desired capacity less the members: a removal with a decrement keeps that

    @property
    def in_doubt(self) -> bool:
        return bool(self.attaching or self.detaching or self.terminating) or self.setting is not None


class MaxSizeOverride(Value):
    """The owner's maximum, and the values that we may have raised it to."""

    original: Annotated[int, Field(alias="was")]
    raised: tuple[int, ...]
    restored_at: float | None = None  # a lagging read may still show a raised one


class Protection(Value):
    """Scale-in protection of ours, on every member but those that are named here."""

    size: int  # the owner's, as last seen
    owners: tuple[str, ...] = ()  # protected before we came, and so to stay
    spared: tuple[str, ...] = ()  # for the group to end, since its owner made it smaller
    tolerated_spread: int | None = None  # how uneven we found the zones, if we have upset them
    held: bool = True
    told: bool = False  # the group has lost its tag, and its owner was asked to lift this
    at: float = 0  # of our last call
