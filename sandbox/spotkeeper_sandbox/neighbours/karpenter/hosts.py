"""A place for pods in a simulation: a node, one on its way, or one that could be bought."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from spotkeeper.kube.model.scheduling import pod_total
from spotkeeper.values import Json
from spotkeeper_sandbox.neighbours.karpenter.settings import HOSTNAME


@dataclass(frozen=True)
class Offering:
    labels: Mapping[str, str]
    room: Mapping[str, int]
    price: float = 0
    available: bool = True

    def holds(self, load: Mapping[str, int]) -> bool:
        return self.available and all(self.room.get(name, 0) >= amount for name, amount in load.items())


@dataclass
class Host:
    """A node that exists has one offering. A new one has all that would still suit its pods."""

    name: str
    offerings: Sequence[Offering]
    taints: Sequence[Json] = ()
    load: Counter[str] = field(default_factory=Counter)
    counted_pods: list[Json] = field(default_factory=list)  # the pods that spreads and affinities count
    given: list[Json] = field(default_factory=list)  # those that the simulation put here
    keys: set[str] = field(default_factory=set)  # the labels that its NodeClaim would have rules on
    too_full_for: set[object] = field(default_factory=set)  # requests; a host only ever fills

    def domains(self, key: str) -> set[str]:
        return {each.labels[key] for each in self.offerings if key in each.labels}

    @classmethod
    def named(cls, name: str, offerings: Sequence[Offering]) -> "Host":
        labelled = [
            Offering({HOSTNAME: name, **each.labels}, each.room, each.price, each.available)
            for each in offerings
        ]
        return cls(name, labelled)


def requests(*pods: Json) -> Counter[str]:
    total = Counter({"pods": 1000 * len(pods)})
    for pod in pods:
        total.update(pod_total(pod["spec"], "requests"))
    return total
