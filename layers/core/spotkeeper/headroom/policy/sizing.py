"""Which placeholders a pool keeps, drops and adds.

Each spot offering in turn, the fullest first, is taken to be lost. Its pods are fitted into the room that is
held on other nodes, and placeholders are added for the rest.

- Only held room counts, since an autoscaler removes what is merely free. In a pool with a `size` free room
  stays, so where that is enough, no placeholder is added that would not fit.
- Placeholders with no node are worked out afresh each time. One that lands on what it insures helps the
  other offerings, and another is added.
- The placeholders have a budget for each resource. `headroom=N` holds all of N nodes' worth; `auto` holds
  what is needed, up to the room of the spot nodes that run pods.
- Nothing is dropped during a drain, when pods are on their way.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from spotkeeper.headroom.model import (
    PODS,
    Footprint,
    HeadroomPlan,
    HeadroomRequest,
    Layout,
    Placeholder,
    PlaceholderSpec,
    spot_offering,
)
from spotkeeper.headroom.policy.packing import (
    Bin,
    Filling,
    FirstFit,
    bins_among,
    bins_of,
    fill,
    requested,
    total,
)
from spotkeeper.headroom.policy.shapes import PAID, Batch, PlaceholderSizer
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.scheduling import Amounts, Constraints, Node
from spotkeeper.names import DRAINING
from spotkeeper.settings import AUTO


def plan(target: HeadroomRequest, layout: Layout) -> HeadroomPlan:
    members = [layout.nodes[name] for name in sorted(target.nodes & layout.nodes.keys())]
    own = [each for each in layout.placeholders if each.pool == target.pool]
    usable = [each for each in own if each.node in layout.nodes and layout.nodes[each.node].open]
    draining = any(DRAINING in node.labels for node in members)
    if not (nodes := [node for node in members if node.open]):
        return HeadroomPlan(kept=(*usable,) if draining else (), dropped=() if draining else (*own,))
    sizing = _Sizing(target, nodes, layout, usable)
    if not draining:
        sizing.trim()
    sizing.add(may_drop=not draining)
    if target.sized:
        sizing.keep_to(bins_among(nodes, layout))
    kept = {each.pod for each in sizing.kept}
    return HeadroomPlan(
        kept=(*sizing.kept,),
        dropped=tuple(each for each in own if each.pod not in kept),
        added=dict(sizing.added),
        held=round(sizing.size(total(each.amounts for each in sizing.kept)), 2),
        wanted=round(sizing.size(sizing.spent), 2),
        uninsured=sizing.uninsured,
    )


def _nodes_worth(target: HeadroomRequest, nodes: Sequence[Node], layout: Layout) -> Counter[str]:
    """The room of the largest node.

    Karpenter sizes its nodes for placeholders too, so there a node counts for at most twice its real pods.
    """
    worth: Counter[str] = Counter()
    for node in nodes:
        room = Counter(layout.room(node.name))
        if target.by_karpenter:
            load = requested(layout.load(node.name).needs)
            room &= load + load
        worth |= room
    return worth


class _Sizing:
    def __init__(
        self, target: HeadroomRequest, nodes: Sequence[Node], layout: Layout, held: list[Placeholder]
    ):
        self._layout, self._sizer = layout, PlaceholderSizer(target, nodes, layout)
        self._node = _nodes_worth(target, nodes, layout)
        most = None if target.headroom == AUTO else target.headroom
        self._exact = most is not None  # a number of nodes was asked for, and is held whether needed or not
        self.kept, self.added, self.uninsured = held, Counter[PlaceholderSpec](), 0
        self.spent = total(each.amounts for each in held)
        working = [node for node in nodes if spot_offering(node) and layout.load(node.name).needs]
        self._budget = total(
            [layout.room(node.name) for node in working] if most is None else [self._node] * most
        )
        working.sort(key=lambda node: -self.size(requested(layout.load(node.name).needs)))
        insured = {
            offering: total(layout.load(node.name).needs for node in fullest[:most])
            for offering, fullest in grouped(working, spot_offering).items()
            if offering
        }
        self._insured = dict(sorted(insured.items(), key=lambda it: (-self.size(requested(it[1])), it[0])))

    def size(self, amounts: Amounts) -> float:
        """In nodes."""
        shares = (
            amount / self._node[name] for name, amount in amounts.items() if self._node[name] and name != PODS
        )
        return max(shares, default=0)

    def _affordable(self, amounts: Amounts, spent: Counter[str]) -> int:
        paid = {name: amount for name, amount in amounts.items() if amount and name != PODS}
        return max(0, min(((self._budget[name] - spent[name]) // paid[name] for name in paid), default=0))

    def _drop(self, gone: Iterable[Placeholder]) -> None:
        names = {each.pod for each in gone}
        self.spent.subtract(total(each.amounts for each in self.kept if each.pod in names))
        self.kept = [each for each in self.kept if each.pod not in names]

    def trim(self) -> None:
        unused, lacking = self._unused(self.kept)
        # First fit may do worse on less, and what was dropped would be added again.
        if not (
            self._exact or lacking or self._unused([each for each in self.kept if each not in unused])[1]
        ):
            self._drop(unused)
        self._drop(self._in_the_way(sorted(self.kept, key=lambda each: each not in unused), {}) or ())

    def _in_the_way(self, candidates: Iterable[Placeholder], wanted: Amounts) -> list[Placeholder] | None:
        """The first of them that must go for the budget to have that room. None if that would not do."""
        excess, gone = (self.spent + Counter(wanted)) - self._budget, []
        del excess[PODS]
        for each in candidates:
            if excess & Counter(each.amounts):
                excess -= Counter(each.amounts)
                gone.append(each)
        return None if excess else gone

    def _unused(self, held: Sequence[Placeholder]) -> tuple[set[Placeholder], bool]:
        """Those that no loss would need, and whether any loss would need more."""
        bins, most, lacking = bins_of(held, self._layout), dict[str, Counter[str]](), False
        for offering, needs in self._insured.items():
            fillings, left = fill(needs, bins, offering)
            lacking |= any(self._sizer.batches(left, offering))
            for name, used in ((each.bin.node.name, each.used) for each in fillings if each.bin.node):
                most[name] = most.get(name, Counter()) | used
        unused = set()
        for name, there in grouped(held, lambda each: each.node).items():
            room = total(each.amounts for each in there)
            for each in sorted(there, key=lambda each: (-self.size(each.amounts), each.pod)):
                if (rest := room - Counter(each.amounts)) >= most.get(name, Counter()):
                    room = rest
                    unused.add(each)
        return unused, lacking

    def add(self, may_drop: bool) -> None:
        held, new = bins_of(self.kept, self._layout), list[Bin]()
        for offering, needs in self._insured.items():
            _, left = fill(needs, held + new, offering)
            afforded = []
            for batch in self._sizer.batches(left, offering):
                if may_drop and self._make_way(batch):
                    held = bins_of(self.kept, self._layout)
                if self._add_copies(batch.shape, batch.copies) == batch.copies:
                    afforded.append(batch)
            new += (each.bin for each in afforded)
            # A number makes no promise for every offering, but for the fullest node's pods it does.
            if not self._exact or offering == next(iter(self._insured)):
                self.uninsured = max(self.uninsured, left.total() - sum(each.pods for each in afforded))
        if self._exact:
            filler = self._sizer.filler(self._node, next(iter(self._insured), None))
            self._add_copies(filler, self._affordable(dict(filler.requests), self.spent))

    def keep_to(self, bins: Sequence[Bin]) -> None:
        """Pods scatter over the spare nodes, and may leave room enough in pieces that no placeholder fits."""
        promised = [*self._insured.items()][: 1 if self._exact else None]
        if any(fill(needs, bins, offering)[1] for offering, needs in promised):
            return
        held = grouped(self.kept, lambda each: each.node)
        free = [
            Filling(bin, total(each.amounts for each in held.get(bin.node.name, ())))
            for bin in bins
            if bin.node
        ]
        first_fit, self.uninsured = FirstFit(free), 0
        for shape in sorted(self.added, key=lambda each: -dict(each.requests).get("cpu", 0)):
            need = Footprint(Constraints(requests=shape.requests, node_terms=shape.terms))
            left = first_fit.place(need, self.added[shape], partial(_selected, need))
            self.added -= Counter({shape: left})
            self.spent.subtract({name: amount * left for name, amount in shape.requests})

    def _add_copies(self, shape: PlaceholderSpec, copies: int) -> int:
        if copies := min(copies, self._affordable(dict(shape.requests), self.spent)):
            self.added[shape] += copies
            self.spent.update({name: amount * copies for name, amount in shape.requests})
        return copies

    def _make_way(self, batch: Batch) -> bool:
        """Placeholders must not use up the budget while pods need one that is unlike any of them."""
        wanted = Counter({name: amount for name, amount in batch.shape.requests if name != PODS})
        if self._affordable(wanted, self.spent) or any(Counter(each.amounts) >= wanted for each in self.kept):
            return False
        unused = self._unused(self.kept)[0]
        smaller = (each for each in self.kept if all(each.amounts.get(n, 0) <= wanted[n] for n in PAID))
        gone = self._in_the_way(dict.fromkeys([*sorted(unused, key=lambda each: each.pod), *smaller]), wanted)
        self._drop(gone or ())
        return bool(gone)


def _selected(need: Footprint, bin: Bin) -> bool:
    return bin.node is not None and need.constraints.selects(bin.node)
