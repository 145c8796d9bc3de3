"""New placeholders for pods that have no room.

A quarter of a node fits into the gaps that nodes have, and one preemption makes way for several pods. Pods
that are larger get a placeholder that is, since quarters may be scattered.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from spotkeeper.drain.policy.deferrals import is_closing
from spotkeeper.headroom.model import (
    ONE_POD,
    PODS,
    Footprint,
    HeadroomRequest,
    Layout,
    PlaceholderSpec,
    spot_offering,
    whole,
)
from spotkeeper.headroom.policy.packing import Bin, Filling, FirstFit, largest_first
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.scheduling import Amounts, Node, NodeTerms
from spotkeeper.kube.model.selectors import Selector
from spotkeeper.names import INSTANCE_TYPE_LABEL, ZONE_LABEL
from spotkeeper.values import Offering

PARTS = 4  # of a node, and the steps in which a placeholder takes less of what its pods need least
PAID = ("cpu", "memory")
USUAL = (*PAID, PODS)


class Batch(NamedTuple):
    """The placeholders for what one node is to hold."""

    shape: PlaceholderSpec
    copies: int
    bin: Bin
    pods: int


class PlaceholderSizer:
    """Cuts placeholders to the measure of the pool's smallest node, so that they fit any."""

    def __init__(self, target: HeadroomRequest, nodes: Sequence[Node], layout: Layout) -> None:
        rooms = self._rooms = [layout.room(node.name) for node in nodes]
        least = {name: min(each.get(name, 0) for each in rooms) for name in USUAL}
        self._quarter = {name: max(whole(name, 1), _down(name, least[name] // PARTS)) for name in USUAL}
        shared = (taint for taint in nodes[0].taints if all(taint in node.taints for node in nodes))
        taints = tuple(
            taint for taint in shared if not is_closing(taint)
        )  # a drainer's says nothing of the pool
        self._plain = PlaceholderSpec(
            target.pool, (), ((target.selector,),), taints, strict=target.by_karpenter
        )
        self._nodes = nodes

    def filler(self, node: Amounts, away: Offering | None) -> PlaceholderSpec:
        """A quarter of such a node, or of the smallest."""
        amounts = {name: min(self._quarter[name], _down(name, node.get(name, 0) // PARTS)) for name in PAID}
        return self._shape(self._quarter | amounts, away, ())

    def batches(self, needs: Counter[Footprint], away: Offering) -> Iterator[Batch]:
        helped = (need for need in largest_first(needs) if self._can_help(need, away))
        for (terms, zonal), alike in grouped(helped, lambda n: (n.constraints.node_terms, n.zonal)).items():
            terms += ((Selector.of({ZONE_LABEL: away.zone}),),) * zonal
            nodes = FirstFit([])
            for need in alike:
                if self._quarters(need.amounts) > PARTS or need.amounts.keys() - USUAL:
                    shape = self._shape(need.amounts, away, terms, apart=bool(need.exclusive))
                    yield from [Batch(shape, 1, Bin(need.amounts, terms=terms), 1)] * needs[need]
                else:
                    self._pack(need, needs[need], nodes)
            yield from (self._batch(each, away, terms) for each in nodes.fillings)

    def _can_help(self, need: Footprint, away: Offering) -> bool:
        """An autoscaler cannot steer a group's launch, so only Karpenter buys in a given zone."""
        wants = need.constraints
        if wants.tied_to_one_node or not need.preempts:
            return False
        choosy = any(
            term.mentions(key)
            for terms in wants.node_terms
            for term in terms
            for key in (ZONE_LABEL, INSTANCE_TYPE_LABEL)
        )
        elsewhere = (node for node in self._nodes if spot_offering(node) != away)
        return self._plain.strict or not (need.zonal or (choosy and not any(map(wants.selects, elsewhere))))

    def _pack(self, need: Footprint, copies: int, nodes: FirstFit) -> None:
        while copies := nodes.place(need, copies):
            nodes.add(Bin(self._of(PARTS)))

    def _batch(self, filling: Filling, away: Offering, terms: tuple[NodeTerms, ...]) -> Batch:
        # Only an empty node is sure to have no pod that such a one must keep away from.
        apart = any(need.exclusive for need in filling.needs)
        quarters = PARTS if apart else self._quarters(filling.used)
        small = not apart and all(self._quarters(need.amounts) == 1 for need in filling.needs)
        copies, amounts = (quarters, self._of(1)) if small else (1, self._of(quarters))
        amounts = amounts if apart else self._trimmed(amounts, filling, copies)
        bin = Bin({name: amount * copies for name, amount in amounts.items()}, terms=terms)
        return Batch(self._shape(amounts, away, terms, apart), copies, bin, filling.used[PODS] // ONE_POD)

    def _trimmed(self, amounts: dict[str, int], filling: Filling, copies: int) -> dict[str, int]:
        """Where some nodes have far more memory for each core than others, no more of both than is needed."""
        lesser, greater = sorted(PAID, key=lambda name: filling.used[name] / self._quarter[name])
        free = amounts[greater] * min(
            room.get(lesser, 0) / max(1, room.get(greater, 0)) for room in self._rooms
        )
        wanted = max(free, filling.used[lesser] / copies, *(n.amounts.get(lesser, 0) for n in filling.needs))
        step = self._quarter[lesser] / PARTS
        return amounts | {lesser: min(amounts[lesser], whole(lesser, ceil(ceil(wanted / step) * step)))}

    def _quarters(self, amounts: Amounts) -> int:
        return max(ceil(amounts.get(name, 0) / self._quarter[name]) for name in USUAL)

    def _of(self, quarters: int) -> dict[str, int]:
        return {name: amount * quarters for name, amount in self._quarter.items()}

    def _shape(
        self, amounts: Amounts, away: Offering | None, terms: tuple[NodeTerms, ...], apart: bool = False
    ) -> PlaceholderSpec:
        requests, terms = tuple(sorted(amounts.items())), self._plain.terms + terms
        return replace(self._plain, requests=requests, terms=terms, away=away, apart=apart)


def _down(resource: str, amount: int) -> int:
    return -whole(resource, -amount)
