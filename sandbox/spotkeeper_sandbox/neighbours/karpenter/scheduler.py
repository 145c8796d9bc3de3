"""Karpenter's own simulation of scheduling, which tells it what to buy. It binds no pod."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from spotkeeper.values import Json
from spotkeeper_sandbox.neighbours.karpenter import topology
from spotkeeper_sandbox.neighbours.karpenter.hosts import Host, Offering, requests
from spotkeeper_sandbox.neighbours.karpenter.pods import tolerates
from spotkeeper_sandbox.neighbours.karpenter.preferences import Requirements


@dataclass
class Simulation:
    existing: Sequence[Host] = ()
    closed: Sequence[Host] = ()  # take no pods, and their counted_pods still count
    on_sale: Sequence[Offering] = ()
    overhead: Counter[str] = field(default_factory=Counter)  # of the DaemonSets, on each new node
    new: list[Host] = field(default_factory=list)
    unplaced: list[Json] = field(default_factory=list)

    def place(self, pods: Sequence[Json]) -> None:
        """The largest first."""
        for pod in sorted(pods, key=lambda pod: (-(asked := requests(pod))["cpu"], -asked["memory"])):
            if not any(self._try(pod, requirements) for requirements in Requirements.of(pod).relaxations()):
                self.unplaced.append(pod)

    def _try(self, pod: Json, requirements: Requirements) -> bool:
        """It would sooner buy a node than give up a preference."""
        limits = list(
            topology.limits(pod, requirements, [*self.existing, *self.closed, *self.new], self.on_sale)
        )
        fresh = Host.named(f"new-{len(self.new)}", self.on_sale)
        fresh.load = self.overhead
        size = frozenset((asked := requests(pod)).items())
        for host in (*self.existing, *sorted(self.new, key=lambda host: len(host.given)), fresh):
            if size in host.too_full_for:
                continue
            load = host.load + asked
            if not any(each.holds(load) for each in host.offerings):
                host.too_full_for.add(size)
                continue
            offerings = [each for each in host.offerings if requirements.prefers(each.labels)]
            for limit in limits:
                offerings = limit.narrow(offerings)
            if (offerings := [each for each in offerings if each.holds(load)]) and tolerates(
                pod, host.taints
            ):
                host.offerings, host.load = offerings, load
                host.keys |= requirements.keys()
                host.given.append(pod)
                host.counted_pods.append(pod)
                self.new += [fresh] if host is fresh else []
                return True
        return False
