"""How much room a pool keeps for the loss of an offering, and how much of the pool one offering may hold.

An offering is one instance type in one zone. EC2 takes its spot nodes back together, so only the nodes
outside it are room. Spot in a single offering therefore insures nothing: it pays from the second one on.
"""

from collections.abc import Mapping
from heapq import nlargest
from typing import Literal

from spotkeeper.capacity.model.ratio import most_moves
from spotkeeper.settings import AUTO
from spotkeeper.values import Offering, Value


def two_largest(counts: Mapping[Offering, int]) -> tuple[int, int]:
    largest, second = nlargest(2, (*counts.values(), 0, 0))
    return largest, second


class Headroom(Value):
    setting: int | Literal["auto"]
    size: int | None  # what the pods need. None where an autoscaler sizes the group
    total: int  # the pool's present size, its room included
    least: int  # the smallest that it can be
    most: int  # the largest that it can be
    offerings: int  # those that it may launch in
    steered: bool  # we choose where its nodes go, and may put them on on-demand

    @property
    def confined(self) -> bool:
        """Whether any node that it gains would join its only offering."""
        return self.offerings == 1 and not self.steered

    @property
    def auto(self) -> bool:
        return self.setting == AUTO

    @property
    def limit(self) -> int:
        """The most spot nodes for one offering. What the offerings cannot hold is on-demand."""
        if self.setting != AUTO:
            size = self.size or 0
            total = max(self.total, min(size + self.setting, self.most)) if size else self.total
            return total - min(self.setting, total - size, total // 2)
        if self.size is None:
            return 0 if self.offerings == 1 else max(1, self.total // 2)
        given = max(0, self.least - self.size)  # room that the group's minimum keeps anyway
        if self.offerings == 1:
            return given
        # A maximum that is too low for even the best spread is reported, not made up for with on-demand.
        return max(given, min(self.size, max(self.most - self.size, -(-self.total // self.offerings))))

    def limit_beside(self, others: int) -> int:
        """The same for a purchase, where the largest other offering has so many.

        A small lead is what lets a pool on on-demand find out that two offerings have spot.
        """
        return min(self.limit, others + most_moves(self.size or self.total)) if self.auto else self.limit

    def covering(self, counts: Mapping[Offering, int], lead: int) -> int:
        """The room that `auto` keeps beyond `size`.

        Once the largest offering is covered, what it has over the next adds only to the bill. That goes,
        but for `lead` nodes, and the room that insured it goes with it.
        """
        size, (largest, second) = self.size or 0, two_largest(counts)
        covered = self.total - largest >= size
        return min(size, largest, second + lead if covered else largest)
