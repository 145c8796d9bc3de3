"""Spreads and pod affinities, soft or hard alike, as limits on a host's domain."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.objects import selects
from spotkeeper_sandbox.neighbours.karpenter.hosts import Host, Offering
from spotkeeper_sandbox.neighbours.karpenter.preferences import Requirements
from spotkeeper_sandbox.neighbours.karpenter.settings import HOSTNAME


@dataclass(frozen=True)
class Limit:
    """No offering without the key can meet it, so neither can a new node if no NodePool has that label."""

    key: str
    choose: Callable[[set[str]], set[str]]

    def narrow(self, offerings: Sequence[Offering]) -> list[Offering]:
        chosen = self.choose({each.labels[self.key] for each in offerings if self.key in each.labels})
        return [each for each in offerings if each.labels.get(self.key) in chosen]


def limits(
    pod: Json, requirements: Requirements, hosts: Sequence[Host], on_sale: Sequence[Offering]
) -> Iterator[Limit]:
    for rule in requirements.spreads:
        yield _spread(pod, rule, requirements, hosts, on_sale)
    for term in requirements.affinity + requirements.soft_affinity:
        yield _near(pod, term, hosts)
    for term in requirements.anti_affinity + requirements.soft_anti_affinity:
        yield _outside(term["topologyKey"], set(_count(pod, term, hosts)))
    for host in hosts:
        for other in host.counted_pods:
            for term in Requirements.of(other).anti_affinity if "affinity" in other["spec"] else ():
                if _selects(other, term, pod):
                    yield _outside(term["topologyKey"], host.domains(term["topologyKey"]))


def _spread(
    pod: Json, rule: Json, requirements: Requirements, hosts: Sequence[Host], on_sale: Sequence[Offering]
) -> Limit:
    key = rule["topologyKey"]
    eligible = [host for host in hosts if any(requirements.allows(each.labels) for each in host.offerings)]
    counts = _count(pod, rule, [host for host in eligible if len(host.domains(key)) == 1])
    offerings = [*on_sale, *(each for host in eligible for each in host.offerings)]
    known = {
        each.labels[key] for each in offerings if key in each.labels and requirements.allows(each.labels)
    }
    open_ended = key == HOSTNAME or len(known) < rule.get("minDomains", 1)
    most = (0 if open_ended else min(counts[each] for each in known)) + rule["maxSkew"]
    most -= _selects(pod, rule, pod)

    def emptiest(domains: set[str]) -> set[str]:
        return set(
            sorted((each for each in sorted(domains) if counts[each] <= most), key=counts.__getitem__)[:1]
        )

    return Limit(key, emptiest)


def _near(pod: Json, term: Json, hosts: Sequence[Host]) -> Limit:
    taken = set(_count(pod, term, hosts))
    first_of_its_kind = not taken and _selects(pod, term, pod)
    return Limit(term["topologyKey"], lambda domains: domains if first_of_its_kind else domains & taken)


def _outside(key: str, taken: set[str]) -> Limit:
    return Limit(key, lambda domains: domains - taken)


def _count(pod: Json, term: Json, hosts: Sequence[Host]) -> Counter[str]:
    return Counter(
        domain
        for host in hosts
        for other in host.counted_pods
        if _selects(pod, term, other)
        for domain in host.domains(term["topologyKey"])
    )


def _selects(owner: Json, term: Json, pod: Json) -> bool:
    namespaces = term.get("namespaces") or [owner["metadata"]["namespace"]]
    return (
        "labelSelector" in term
        and ("namespaceSelector" in term or pod["metadata"]["namespace"] in namespaces)
        and selects(term["labelSelector"], pod["metadata"].get("labels", {}))
    )
