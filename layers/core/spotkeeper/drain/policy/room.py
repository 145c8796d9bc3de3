"""Whether another node can take a pod: a first-fit estimate of the scheduler, for one pass of a drain.

A node that has not been read counts as empty until it is, so only as many are read as the pods need.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice

from spotkeeper.drain.model.decisions import ClusterCache, Occupancy
from spotkeeper.drain.policy.topology import Domains
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Constraints, Node, TopologyRule

LOOK_AHEAD = 3  # nodes read along with one that may prove full


class Fit(Enum):
    YES = auto()
    NO = auto()
    UNKNOWN = auto()


@dataclass(slots=True)
class _Space:
    free: Counter[str]
    ports: set[tuple[str, int]]

    def holds(self, needs: Constraints) -> bool:
        for name, amount in needs.requests:
            if amount > self.free[name]:
                return False
        return self.ports.isdisjoint(needs.host_ports)

    def fill(self, needs: Constraints) -> None:
        for name, amount in needs.requests:
            self.free[name] -= amount
        self.ports |= needs.host_ports


class Room:
    def __init__(self, world: ClusterCache, marked: Collection[str]) -> None:
        self._world = world
        self._marked = marked
        self._expected: list[tuple[Pod, Constraints]] = []
        self._unsure = False
        self._arrived: dict[str, list[Pod]] = defaultdict(list)
        self._spaces: dict[str, _Space] = {}
        self._candidates: dict[Constraints, _Candidates] = {}
        self._domains: dict[TopologyRule, Domains] = {}

    def expect(self, pod: Pod, needs: Constraints, copies: int = 1) -> None:
        """Keep room for successors that are not scheduled yet."""
        self._expected += [(pod, needs)] * copies

    def count(self, pods: Iterable[Pod]) -> None:
        """Count pods that may have been scheduled since their nodes were read."""
        for pod in pods:
            self._arrived[pod.node].append(pod)

    def take(self, pod: Pod, needs: Constraints, beside: bool = False) -> Fit:
        """Find and keep room for the pod's successor, which starts `beside` the pod or after it."""
        hosts = self._world.hosts()
        if hosts is None:
            return Fit.UNKNOWN
        expected, self._expected = self._expected, []
        for each in expected:
            # Room that was kept on a node which proves full would be promised a second time elsewhere.
            self._unsure |= self._place(hosts, *each, beside=False, sure=self._was_read) is Fit.UNKNOWN
        fit = self._place(hosts, pod, needs, beside, sure=self._world.confirm)
        return Fit.UNKNOWN if self._unsure else fit

    def _was_read(self, node: str) -> bool:
        return self._world.occupancy(node) is not None or self._world.confirm(node)

    def _place(
        self,
        hosts: Mapping[str, Node],
        pod: Pod,
        needs: Constraints,
        beside: bool,
        sure: Callable[[str], bool],
    ) -> Fit:
        rules = self._rules(hosts, needs)
        if rules is None:
            return Fit.UNKNOWN
        closed = [(rule, rule.closed(pod, beside)) for rule in rules]
        fitting = (h for h in self._fitting(hosts, needs) if all(r.of(h) not in shut for r, shut in closed))
        if beside and (bad := [(rule, found) for rule in rules if (found := rule.unbalancing(pod))]):
            # The scheduler, not we, picks among the nodes that fit, so none of them may break the spread.
            options = list(fitting)
            if risks := [h for h in options if any(rule.of(h) in found for rule, found in bad)]:
                return Fit.NO if any(self._world.confirm(h.name) for h in risks[:LOOK_AHEAD]) else Fit.UNKNOWN
            fitting = (host for host in options)
        host = next(fitting, None)
        if host is None:
            return Fit.NO
        self._space(host).fill(needs)
        for rule in rules:
            if rule.rule.selector.matches(pod.labels):
                rule.add(host)
        if sure(host.name):
            return Fit.YES
        for following in islice(fitting, LOOK_AHEAD):
            self._was_read(following.name)
        return Fit.UNKNOWN

    def _fitting(self, hosts: Mapping[str, Node], needs: Constraints) -> Iterator[Node]:
        if (candidates := self._candidates.get(needs)) is None:
            candidates = self._candidates[needs] = _Candidates(iter(hosts.values()), [])
        # Room only shrinks within a pass, so a node that was too full once is not tried again.
        while candidates.open and not self._space(candidates.open[0]).holds(needs):
            del candidates.open[0]
        yield from (host for host in candidates.open if self._space(host).holds(needs))
        for host in candidates.untried:
            usable = host.open and host.name not in self._marked
            if (
                usable
                and needs.selects(host)
                and needs.tolerates(*host.taints)
                and self._space(host).holds(needs)
            ):
                candidates.open.append(host)
                yield host

    def _space(self, host: Node) -> _Space:
        if (space := self._spaces.get(host.name)) is None:
            taken = self._world.occupancy(host.name) or Occupancy()
            space = self._spaces[host.name] = _Space(Counter(host.allocatable), set(taken.ports))
            space.free.subtract(taken.used)
            for pod in self._arrived.get(host.name, ()):
                if pod.uid not in taken.uids:
                    space.fill(pod.needs)
        return space

    def _rules(self, hosts: Mapping[str, Node], needs: Constraints) -> list[Domains] | None:
        for rule in needs.spacings:
            if rule not in self._domains:
                selected = self._world.selected(rule.namespace, rule.selector)
                if selected is None:
                    return None
                self._domains[rule] = Domains(rule, needs, selected, hosts, self._marked)
        return [self._domains[rule] for rule in needs.spacings]


@dataclass(slots=True)
class _Candidates:
    untried: Iterator[Node]
    open: list[Node]
