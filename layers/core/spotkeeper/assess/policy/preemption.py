"""Whom the scheduler would stop for a successor of higher priority that finds no room."""

from collections.abc import Iterator
from functools import cache, cached_property
from heapq import merge
from itertools import islice, takewhile
from math import inf

from spotkeeper.assess.policy.allotment import Allotment, Demand, Fitting, Supply
from spotkeeper.assess.policy.cases import Case, Victim
from spotkeeper.kube.model.objects import grouped

MOST_TRIED = 500  # pods, for each case


class Preemption:
    def __init__(self, supply: Supply) -> None:
        self._supply = supply
        self._could_clear = cache(self._would_fit)
        self._successors: dict[Allotment, list[Victim]] = {}

    def victims(self, case: Case) -> list[Victim]:
        """One for each successor that may have no room. Where it would take several, one stands for them."""
        found: dict[str, Victim] = {}
        for wanting in grouped(_wanting(case), lambda each: each.fit).values():
            enough, apart = len(found) + len(wanting), bool(wanting[0].constraints.anti_affinity)
            for victim in self._candidates(case, wanting[0]):
                found.setdefault(victim.node if apart else victim.pod.uid, victim)
                if len(found) == enough:
                    break
        return list({each.pod.uid: each for each in found.values()}.values())

    def as_likely(self, case: Case, last: Victim) -> Iterator[Victim]:
        """Those that the scheduler may as well choose as this one."""
        *limit, age = _rank(last)
        return takewhile(
            lambda each: _rank(each) <= (*limit, age + 1), self._candidates(case, _wanting(case)[0])
        )

    def _candidates(self, case: Case, demand: Demand) -> Iterator[Victim]:
        priority, nodes = demand.constraints.preempts_below, self._supply.snapshot.nodes
        if priority is None or not self._supply.snapshot.sees_room or priority <= self._lowest:
            return
        for victim in islice(merge(self._placed(case.allotment), self._in_order, key=_rank), MOST_TRIED):
            node = nodes[victim.node]
            if (
                victim.pod.priority < priority
                and node.name not in case.scenario.nodes
                and demand.constraints.admits(node)
                and not case.allotment.is_shunned(node, demand)
                and self._supply.admits(node, demand)
                and self._could_clear(node.name, demand.fit, priority)
            ):
                yield victim

    def _placed(self, allotment: Allotment) -> list[Victim]:
        """Other successors, which are the youngest pods by then."""
        if allotment not in self._successors:
            assignments = (each for own in allotment.assignments.values() for each in own)
            placed = ((each.demand, node) for each in assignments if (node := each.node or each.by_chance))
            victims = (Victim(demand.pod, demand.profile, node.name) for demand, node in placed)
            self._successors[allotment] = sorted(victims, key=_rank)
        return self._successors[allotment]

    def _would_fit(self, node: str, fit: Fitting, priority: int) -> bool:
        """With all pods of lower priority gone."""
        left = self._supply.spaces[node].left(fit.yields)
        for each in self._supply.demands.get(node, ()):
            if each.pod.priority < priority:
                left.update(each.fit.requests)
        return all(amount <= left[name] for name, amount in fit.requests.items())

    @cached_property
    def _lowest(self) -> float:
        return min((each.pod.priority for own in self._supply.demands.values() for each in own), default=0)

    @cached_property
    def _in_order(self) -> list[Victim]:
        nodes, demands = self._supply.snapshot.nodes, self._supply.demands
        return sorted(
            (Victim(e.pod, e.profile, name) for name in nodes for e in demands.get(name, ())), key=_rank
        )


def _wanting(case: Case) -> list[Demand]:
    """A topology rule may forbid the node that has room."""
    return [each.demand for each in case.assignments if each.node is None or case.group.rules]


def _rank(victim: Victim) -> tuple[bool, int, float]:
    """The scheduler spares budgets first, then priority, and then age."""
    breaks_budget = any(each.allowed < 1 for each in victim.profile.budgets)
    started_at = victim.pod.started_at or 0 if victim.node == victim.pod.node else inf
    return breaks_budget, victim.pod.priority, -started_at
