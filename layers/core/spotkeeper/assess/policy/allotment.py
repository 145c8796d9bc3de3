"""Sharing the room of the nodes that stay among the pods of one scenario, first come, first fit."""

from collections import Counter
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from spotkeeper.assess.model.snapshot import Snapshot
from spotkeeper.assess.policy.affinities import Bounds, bounds_of
from spotkeeper.assess.policy.profiles import Profile, WorkloadGroup, constraints_of
from spotkeeper.assess.policy.scenarios import Scenario, replacement_of
from spotkeeper.drain.model.occupancy import Occupancy
from spotkeeper.drain.model.requests import ReplacementStatus
from spotkeeper.drain.policy.grace import DEFAULT_GRACE
from spotkeeper.drain.policy.hand_over import Allowance
from spotkeeper.drain.policy.room import making_way
from spotkeeper.drain.policy.space import Space, volumes_of
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import HOSTNAME, Constraints, Node


class Demand(NamedTuple):
    """What one pod's successor needs, which is the same in every scenario."""

    pod: Pod
    profile: Profile
    group: WorkloadGroup
    constraints: Constraints
    fit: "Fitting"


@dataclass(slots=True)
class Assignment:
    """What one pod of a doomed node gets."""

    demand: Demand
    node: Node | None = None  # with room for its successor now
    by_chance: Node | None = None  # with room that it may or may not get
    stranded: bool = False  # its node's replacement could not take it
    over_quota: bool = False  # for a second copy


@dataclass(eq=False)
class Fitting:
    """The nodes that could take a pod of some constraints, were it alone. Found as needed."""

    constraints: Constraints
    untried: Iterator[Node]
    family: int  # the same for constraints that differ only in their requests
    found: list[Node] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.yields, self.requests = making_way(self.constraints), dict(self.constraints.requests)

    def nodes(self, start: int = 0) -> Iterator[tuple[int, Node]]:
        while start < len(self.found) or self._find_another():
            yield start, self.found[start]
            start += 1

    def needs_all_of(self, other: "Fitting") -> bool:
        return all(self.requests.get(name, 0) >= amount for name, amount in other.constraints.requests)

    def _find_another(self) -> bool:
        if (node := next(self.untried, None)) is not None:
            self.found.append(node)
        return node is not None


class Supply:
    """The cluster's room before anything is lost. All scenarios share it."""

    def __init__(self, snapshot: Snapshot, groups: Sequence[WorkloadGroup]) -> None:
        self.snapshot, self._groups = snapshot, groups
        self._pods = grouped(snapshot.pods, lambda pod: pod.node)
        self._occupancies: dict[str, Occupancy] = {}
        self._fittings: dict[Hashable, Fitting] = {}
        self._families: dict[Hashable, tuple[int, list[tuple[Node, Space]]]] = {}
        self._domains: dict[Hashable, list[list[Node]]] = {}
        self._followed: dict[tuple[int, str], bool] = {}
        self.bounds: Mapping[Profile, Bounds] = bounds_of(
            [p for each in groups for p in each.profiles], snapshot
        )
        self.spaces = {name: self.new_space(node) for name, node in snapshot.nodes.items()}

    @cached_property
    def demands(self) -> Mapping[str, Sequence[Demand]]:
        """By node."""
        found = []
        for group in self._groups:
            for profile in group.profiles:
                last: Demand | None = None
                for pod in profile.pods:
                    constraints = constraints_of(pod, self.snapshot)
                    fit = last.fit if last and last.constraints == constraints else self.fitting(constraints)
                    found.append(last := Demand(pod, profile, group, constraints, fit))
        return grouped(found, lambda each: each.pod.node)

    def admits(self, node: Node, demand: Demand) -> bool:
        return (bounds := self.bounds.get(demand.profile)) is None or bounds.admit(node)

    def strands(self, demand: Demand) -> bool:
        """Whether the pod asks for what its node no longer has, or for its very name."""
        node = self.snapshot.nodes[demand.pod.node]
        if (bounds := self.bounds.get(demand.profile)) and not bounds.are_met_by(node):
            return True
        if not demand.constraints.node_terms:
            return False
        if (key := (demand.fit.family, node.name)) not in self._followed:
            self._followed[key] = demand.constraints.selects(replacement_of(node))
        return not self._followed[key]

    def bare_nodes(self, demand: Demand, besides: Container[str]) -> Iterator[Node]:
        """One from each domain of the pod's spreads."""
        constraints = demand.constraints
        keys = tuple(rule.topology_key for rule in constraints.spreads if rule.topology_key != HOSTNAME)
        if (keys, constraints.node_terms) not in self._domains:
            counted = filter(constraints.selects, self.snapshot.nodes.values())
            by_domain = grouped(counted, lambda node: tuple(map(node.labels.get, keys)))
            self._domains[keys, constraints.node_terms] = list(by_domain.values())
        for nodes in self._domains[keys, constraints.node_terms]:
            yield from islice((node for node in nodes if node.name not in besides), 1)

    def new_space(self, node: Node) -> Space:
        if node.name not in self._occupancies:
            self._occupancies[node.name] = Occupancy.total(
                [*map(Occupancy.of, self._pods.get(node.name, ()))]
            )
        return Space(node, self._occupancies[node.name])

    def fitting(self, wanted: Constraints) -> Fitting:
        placing = (wanted.node_terms, wanted.tolerations, wanted.ports, wanted.preempts_below)
        if (fitting := self._fittings.get((placing, wanted.requests))) is None:
            if placing not in self._families:
                usable = (node for node in self.snapshot.nodes.values() if wanted.admits(node))
                self._families[placing] = len(self._families), [(n, self.spaces[n.name]) for n in usable]
            (family, spaces), yields = self._families[placing], making_way(wanted)
            roomy = (node for node, space in spaces if space.holds(wanted, yields))
            fitting = self._fittings[placing, wanted.requests] = Fitting(wanted, roomy, family)
        return fitting


class Allotment:
    def __init__(self, scenario: Scenario, supply: Supply) -> None:
        self.scenario, self.supply = scenario, supply
        self._spaces: dict[str, Space] = {}
        self._cursors: Counter[Fitting] = Counter()
        self._full: dict[int, list[Fitting]] = {}
        self._shunned: dict[Profile, set[tuple[str, str | None]]] = {}
        self.contested: set[str] = set()  # nodes whose room is left to chance
        demands = [each for name in scenario.nodes for each in supply.demands.get(name, ())]
        quotas, assignments = Allowance(), []
        for demand in _in_turn(demands):
            assignments.append(
                assignment := Assignment(demand, self._place(demand), stranded=supply.strands(demand))
            )
            if (namespace := supply.snapshot.namespace(demand.pod.namespace)).quotas:
                assignment.over_quota = quotas.lacking(demand.pod, namespace) is not None
                quotas.spend(demand.pod, namespace, not assignment.over_quota)
        if scenario.replacement is ReplacementStatus.NONE:
            self._leave_to_chance(assignments)
        self.assignments = grouped(assignments, lambda each: each.demand.group)

    def space(self, node: Node) -> Space:
        """What is left once every pod has had its assignment."""
        return self._spaces.get(node.name) or self.supply.spaces[node.name]

    def is_shunned(self, node: Node, demand: Demand) -> bool:
        """Whether a replica that the pod must avoid is there. The simulation applies the other rules."""
        rules = [
            rule for rule in demand.constraints.anti_affinity if rule.selector.matches(demand.pod.labels)
        ]
        if rules and demand.profile not in self._shunned:
            nodes = self.supply.snapshot.nodes
            staying = (
                nodes.get(pod.node) for pod in demand.profile.pods if pod.node not in self.scenario.nodes
            )
            self._shunned[demand.profile] = {
                (rule.topology_key, each.labels.get(rule.topology_key))
                for each in filter(None, staying)
                for rule in rules
            }
        keys = (rule.topology_key for rule in rules)
        return any((key, node.labels.get(key)) in self._shunned[demand.profile] for key in keys)

    def _place(self, demand: Demand) -> Node | None:
        fit, pod, constraints = demand.fit, demand.pod, demand.constraints
        if demand.profile.irreplaceable or any(map(fit.needs_all_of, self._full.get(fit.family, ()))):
            return None
        chosen, roomy = None, False
        home = self.scenario.nodes[pod.node].labels
        zones = [rule.topology_key for rule in constraints.spreads if rule.topology_key != HOSTNAME]
        for index, node in fit.nodes(self._cursors[fit]):
            if node.name in self.scenario.nodes or not self.space(node).holds(constraints, fit.yields):
                if not roomy:  # room only shrinks, so the node is not tried again
                    self._cursors[fit] = index + 1
                continue
            roomy = True
            if (
                (constraints.anti_affinity and self.is_shunned(node, demand))
                or not self.supply.admits(node, demand)
                or not self._attaches(demand, node)
            ):
                continue
            if all(node.labels.get(key) == home.get(key) for key in zones):
                chosen = node
                break
            chosen = chosen or node
        if chosen:
            self._fill(chosen, demand)
        elif not roomy:
            self._full.setdefault(fit.family, []).append(fit)
        return chosen

    def _attaches(self, demand: Demand, node: Node) -> bool:
        snapshot = self.supply.snapshot
        if not (demand.pod.claims or demand.pod.scratch_claims) or node.name not in snapshot.volume_limits:
            return True
        volumes, limits = volumes_of([demand.pod], snapshot), snapshot.volume_limits[node.name]
        return self.space(node).attaches(volumes, limits, demand.fit.yields, snapshot)

    def _fill(self, node: Node, demand: Demand) -> None:
        if node.name not in self._spaces:
            self._spaces[node.name] = self.supply.new_space(node)
        self._spaces[node.name].fill(demand.pod)
        if demand.profile in self._shunned:
            keys = (rule.topology_key for rule in demand.constraints.anti_affinity)
            self._shunned[demand.profile] |= {(key, node.labels.get(key)) for key in keys}

    def _leave_to_chance(self, assignments: Sequence[Assignment]) -> None:
        """Successors that are created at once race for room, so none can count on what another needs."""
        wanting = {fit for fits in self._full.values() for fit in fits}
        for name in (
            {assignment.node.name for assignment in assignments if assignment.node} if wanting else ()
        ):
            node, space = self.supply.snapshot.nodes[name], self.supply.spaces[name]
            if any(
                space.holds(fit.constraints, fit.yields) and fit.constraints.admits(node) for fit in wanting
            ):
                self.contested.add(name)
        racing = (each for each in assignments if each.node and each.node.name in self.contested)
        for own in grouped(racing, lambda each: (each.node and each.node.name, each.demand.group)).values():
            for assignment in own[self._assured(own, assignments) :]:
                assignment.node, assignment.by_chance = None, assignment.node

    def _assured(self, own: Sequence[Assignment], assignments: Sequence[Assignment]) -> int:
        """How many of one group's assignments of a node would fit there though every other pod came first."""
        node, first = own[0].node, own[0].demand
        assert node
        space = self.supply.new_space(node)
        for rival in (each.demand for each in assignments if each.demand.group is not first.group):
            if rival.constraints.admits(node) and not rival.profile.irreplaceable:
                space.fill(rival.pod)
                if not space.holds(first.constraints, first.fit.yields):
                    return 0
        for count, assignment in enumerate(own):
            if not space.holds(assignment.demand.constraints, assignment.demand.fit.yields):
                return count
            space.fill(assignment.demand.pod)
        return len(own)


def _in_turn(demands: list[Demand]) -> list[Demand]:
    """As a drain asks: each workload's last replica first, and then those with the least time."""
    doomed = Counter(each.profile for each in demands if each.pod.serving)
    seen: set[Profile] = set()

    def rank(demand: Demand) -> tuple[bool, bool, int, str]:
        profile, pod, is_first = demand.profile, demand.pod, demand.profile not in seen
        seen.add(profile)
        is_last = is_first and doomed[profile] == profile.serving
        waits = not profile.is_handed_over and (pod.critical or (not is_first and bool(profile.budgets)))
        return (
            waits,
            not is_last,
            -(min(pod.grace, DEFAULT_GRACE) if is_last and profile.exposed else pod.grace),
            pod.name,
        )

    return sorted(demands, key=rank)
