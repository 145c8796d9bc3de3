"""Whether held room would take the pods of a lost offering: first fit, the largest pods first."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from spotkeeper.headroom.model import ONE_POD, PODS, Footprint, Layout, Placeholder, spot_offering
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.scheduling import Amounts, Node, NodeTerms
from spotkeeper.names import ZONE_LABEL
from spotkeeper.values import Offering

K = TypeVar("K")


@dataclass(frozen=True, slots=True, eq=False)
class Bin:
    """The room that is held on one node, or that is about to be on a new one."""

    room: Amounts
    node: Node | None = None
    exclusive: frozenset[Hashable] = frozenset()
    terms: tuple[NodeTerms, ...] = ()  # of the pods that a new one is meant for

    def admits(self, need: Footprint) -> bool:
        wants = need.constraints
        if self.node is None:
            return wants.node_terms in ((), self.terms) and not need.zonal
        return wants.selects(self.node) and wants.tolerates(*self.node.taints)


@dataclass(slots=True)
class Filling:
    """A bin, and the pods that have been packed into it so far."""

    bin: Bin
    used: Counter[str] = field(default_factory=Counter)
    needs: list[Footprint] = field(default_factory=list)

    def has(self, resource: str, amount: int) -> bool:
        return self.bin.room.get(resource, 0) - self.used.get(resource, 0) >= amount

    def take(self, need: Footprint, copies: int) -> int:
        """Gives how many it has taken."""
        if need.exclusive:
            taken = self.bin.exclusive.union(*(each.exclusive for each in self.needs))
            copies = min(copies, int(need.exclusive.isdisjoint(taken)))
        amounts = need.amounts
        fitting = ((self.bin.room.get(name, 0) - self.used[name]) // amounts[name] for name in amounts)
        if (copies := min(copies, *fitting)) <= 0:
            return 0
        self.used.update({name: amount * copies for name, amount in amounts.items()})
        self.needs.append(need)
        return copies


class FirstFit:
    """For pods that come largest first. A bin with too little CPU is passed over until they get smaller."""

    def __init__(self, fillings: list[Filling]) -> None:
        self.fillings, self._cpu, self._roomy = fillings, -1, deque[Filling]()

    def add(self, bin: Bin) -> None:
        self.fillings.append(Filling(bin))
        self._roomy.append(self.fillings[-1])

    def place(self, need: Footprint, copies: int, admits: Callable[[Bin], bool] = lambda _: True) -> int:
        """Gives how many are left over."""
        if (cpu := need.amounts.get("cpu", 0)) != self._cpu:
            self._cpu, self._roomy = cpu, deque(each for each in self.fillings if each.has("cpu", cpu))
        while self._roomy and not (self._roomy[0].has("cpu", cpu) and self._roomy[0].has(PODS, ONE_POD)):
            self._roomy.popleft()
        memory = need.amounts.get("memory", 0)
        for filling in self._roomy:
            if filling.has("memory", memory) and admits(filling.bin):
                copies -= filling.take(need, copies)
            if not copies:
                break
        return copies


def total(parts: Iterable[Mapping[K, int]]) -> Counter[K]:
    found: Counter[K] = Counter()
    for part in parts:
        found.update(part)
    return found


def bins_of(placeholders: Iterable[Placeholder], layout: Layout) -> list[Bin]:
    held = grouped(placeholders, lambda each: each.node)
    return _bins({name: total(each.amounts for each in there) for name, there in held.items()}, layout)


def bins_among(nodes: Iterable[Node], layout: Layout) -> list[Bin]:
    """With all that their pods leave, held or not."""
    rooms = {node.name: Counter(layout.room(node.name)) for node in nodes}
    return _bins({name: room - requested(layout.load(name).needs) for name, room in rooms.items()}, layout)


def requested(needs: Mapping[Footprint, int]) -> Counter[str]:
    return total({name: amount * n for name, amount in need.amounts.items()} for need, n in needs.items())


def _bins(rooms: Mapping[str, Counter[str]], layout: Layout) -> list[Bin]:
    bins = []
    for name, room in sorted(rooms.items()):
        needs = layout.load(name).needs
        room[PODS] = min(room[PODS], layout.room(name).get(PODS, 0) - needs.total() * ONE_POD)
        exclusive = frozenset[Hashable]().union(*(each.exclusive for each in needs))
        bins.append(Bin(room, layout.nodes[name], exclusive))
    # The roomiest first, so that what is not needed is left on as few nodes as can be.
    return sorted(bins, key=lambda bin: -bin.room.get("cpu", 0))


def fill(
    needs: Counter[Footprint], bins: Sequence[Bin], lost: Offering
) -> tuple[list[Filling], Counter[Footprint]]:
    """How the bins that outlast the offering are used, and the pods that are left over."""
    fillings = [Filling(bin) for bin in bins if bin.node is None or spot_offering(bin.node) != lost]
    first_fit, left = FirstFit(fillings), Counter[Footprint]()
    for need in largest_first(needs):
        left[need] = first_fit.place(need, needs[need], partial(_admits, need, lost))
    return fillings, +left


def _admits(need: Footprint, lost: Offering, bin: Bin) -> bool:
    strays = need.zonal and bin.node is not None and bin.node.labels.get(ZONE_LABEL) != lost.zone
    return need.preempts and not strays and bin.admits(need)


def largest_first(needs: Iterable[Footprint]) -> list[Footprint]:
    return sorted(needs, key=lambda need: (-need.amounts.get("cpu", 0), -need.amounts.get("memory", 0)))
