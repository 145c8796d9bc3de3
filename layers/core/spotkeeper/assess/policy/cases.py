"""One group of workloads, cut out of a scenario with the room that falls to it."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from spotkeeper.assess.model.snapshot import Snapshot
from spotkeeper.assess.policy.allotment import Allotment, Assignment
from spotkeeper.assess.policy.profiles import Profile, WorkloadGroup
from spotkeeper.assess.policy.scenarios import Scenario, replacement_of
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import HOSTNAME, Amounts, Node

MOST_TRIED = 200  # nodes, for more of those that a topology rule may need


class Victim(NamedTuple):
    """A pod of lower priority, which the scheduler would stop for a successor that has no room."""

    pod: Pod
    profile: Profile
    node: str  # where that is not the pod's own, the victim is the successor that it has there

    @property
    def seconds_to_stop(self) -> float:
        return min(self.pod.grace, self.pod.pre_stop + self.profile.stop.seconds)


@dataclass(frozen=True, eq=False)
class Case:
    group: WorkloadGroup
    allotment: Allotment
    victims: Sequence[Victim] = ()  # in the order in which its successors would preempt them
    preempted: Sequence[tuple[Victim, float]] = ()  # its own pods that others' successors preempt, and when
    waits_until: float = 0  # its system-critical pods and its webhooks' go last, after the nodes' other pods

    @property
    def scenario(self) -> Scenario:
        return self.allotment.scenario

    @property
    def snapshot(self) -> Snapshot:
        return self.allotment.supply.snapshot

    @property
    def assignments(self) -> Sequence[Assignment]:
        return self.allotment.assignments.get(self.group, ())

    def assignments_of(self, profile: Profile) -> list[Assignment]:
        return [each for each in self.assignments if each.demand.profile is profile]

    @property
    def leaving(self) -> list[Pod]:
        """The pods that will need a successor."""
        preempted = (each.pod for each, _ in self.preempted if each.node == each.pod.node)
        return [*(each.demand.pod for each in self.assignments), *preempted]

    @property
    def lacks_room(self) -> bool:
        return any(assignment.node is None for assignment in self.assignments)

    @cached_property
    def exposure(self) -> tuple[int, ...]:
        """For each workload: its pods that are lost, without room, over quota and stranded.

        A case of the same `setting` that has no more of any of these can be no worse.
        """
        counts = {profile: [0, 0, 0, 0] for profile in self.group.profiles}
        for assignment in self.assignments:
            own = counts[assignment.demand.profile]
            own[0] += assignment.demand.pod.serving
            own[1] += assignment.node is None
            own[2] += assignment.over_quota
            own[3] += assignment.stranded
        return tuple(chain.from_iterable(counts.values()))

    @property
    def setting(self) -> Hashable:
        scenario = self.scenario
        keys = [rule.topology_key for rule in self.group.rules if rule.topology_key != HOSTNAME]
        ends = (
            [(scenario.nodes[each.demand.pod.node], each.node) for each in self.assignments] if keys else []
        )
        domains = frozenset((a.labels.get(key), b and b.labels.get(key)) for a, b in ends for key in keys)
        return scenario.boot.seconds, scenario.replacement, scenario.grace_seconds, domains

    @cached_property
    def key(self) -> Hashable:
        """Equal for cases that play out alike if their pods start alike."""
        [profile, *others] = self.group.profiles
        if others or self.preempted:
            return self
        pods = [(not each.demand.pod.serving, each.node is None, each.stranded) for each in self.assignments]
        stops = tuple(each.seconds_to_stop for each in self.victims)
        terms = (
            self.scenario.boot.seconds,
            self.scenario.replacement,
            self.scenario.grace_seconds,
            self.waits_until,
        )
        return profile.traits, terms, self.exposure, tuple(sorted(pods)), stops, self._layout()

    @cached_property
    def offers(self) -> Mapping[str, tuple[Node, Amounts]]:
        """The nodes that bear on the group, each with the room that it has for successors."""
        nodes, free = self.snapshot.nodes, dict[str, Counter[str]]()
        for name in self.group.pods_by_node.keys() & nodes.keys():
            free[name] = Counter()
        for assignment in self.assignments:
            if assignment.node:
                free.setdefault(assignment.node.name, Counter()).update(assignment.demand.fit.requests)
        for node, left in self._leftovers() if self.group.rules else ():
            free.setdefault(node.name, Counter()).update(left)
        for victim in self.victims:
            free.setdefault(victim.node, Counter())
        return {name: (nodes[name], free[name]) for name in sorted(free)}

    def replacements(self) -> list[tuple[Node, Amounts]]:
        """Each has the room that the group's pods had on the node that it stands for."""
        free: dict[str, Counter[str]] = {}
        stranded = {each.demand.pod.uid for each in self.assignments if each.stranded}
        for pod in (each for each in self.leaving if each.uid not in stranded):
            free.setdefault(pod.node, Counter()).update(dict(pod.constraints.requests))
        for name in free.keys() & self.scenario.nodes.keys() if self.group.rules else ():
            free[name].update(+self.allotment.supply.spaces[name].left(self.assignments[0].demand.fit.yields))
        return [(replacement_of(self.snapshot.nodes[name]), free[name]) for name in sorted(free)]

    def _leftovers(self) -> Iterator[tuple[Node, Amounts]]:
        """A rule may forbid a pod's assigned node. So it is also offered what no pod took, in each domain."""
        allotment, wanted = self.allotment, len(self.assignments)
        keys = sorted({rule.topology_key for rule in self.group.rules} - {HOSTNAME})
        taken: Counter[Hashable] = Counter()
        seen = {*self.scenario.nodes, *allotment.contested}
        for demand in {each.demand.fit: each.demand for each in self.assignments}.values():
            fit, nodes = demand.fit, self.snapshot.nodes
            homes = (nodes[name] for name in sorted(self.group.pods_by_node.keys() & nodes.keys()))
            others = islice(fit.nodes(), MOST_TRIED + wanted)
            for node in chain((each for each in homes if each.open), (node for _, node in others)):
                is_home = node.name in self.group.pods_by_node
                domain = tuple(node.labels.get(key) for key in keys)
                if node.name in seen or (not is_home and taken[domain] >= wanted):
                    if not keys and taken[domain] >= wanted:
                        break
                    continue
                space = allotment.space(node)
                if space.holds(fit.constraints, fit.yields) and allotment.supply.admits(node, demand):
                    seen.add(node.name)
                    taken[domain] += not is_home
                    yield node, +space.left(fit.yields)
            if demand.constraints.spreads:  # they also count the domains that have no room
                offered = {
                    each.node.name for each in self.assignments if each.node
                } | self.group.pods_by_node.keys()
                empty = (node for name, node in self.scenario.nodes.items() if name not in offered)
                for node in (
                    *allotment.supply.bare_nodes(demand, offered | seen - allotment.contested),
                    *islice(empty, 1),
                ):
                    yield node, {}

    def _layout(self) -> Hashable:
        """Which pods and how much room each domain has, whatever its name."""
        if not self.group.rules:
            return None
        keys = sorted({rule.topology_key for rule in self.group.rules} - {HOSTNAME})
        pod, domains = self.group.profiles[0].pod, dict[Hashable, list[tuple[int, ...]]]()
        for name, (node, free) in self.offers.items():
            copies = min(free.get(resource, 0) // amount for resource, amount in pod.constraints.requests)
            pods, usable = self.group.pods_by_node.get(name, ()), pod.constraints.selects(node)
            entry = (name in self.scenario.nodes, len(pods), min(copies, len(self.assignments)), usable)
            domains.setdefault(tuple(node.labels.get(key) for key in keys), []).append(entry)
        named = keys[1:] and tuple(domains)  # the domains of two keys overlap in ways that only names tell
        return tuple(sorted(tuple(sorted(each)) for each in domains.values())), tuple(named)


def worst_of(cases: Sequence[Case]) -> list[Case]:
    """Of one group's cases, those that no other is sure to be as bad as."""
    kept: dict[Hashable, list[Case]] = {}
    distinct = {(each.setting, each.exposure): each for each in reversed(cases)}
    for (setting, exposure), case in sorted(distinct.items(), key=lambda each: each[0][1], reverse=True):
        rivals = kept.setdefault(setting, [])
        if not any(all(a >= b for a, b in zip(each.exposure, exposure, strict=True)) for each in rivals):
            rivals.append(case)
    return [case for each in kept.values() for case in each]
