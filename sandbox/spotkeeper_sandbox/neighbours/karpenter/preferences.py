"""A pod's preferences, which Karpenter takes for requirements and gives up one at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.objects import selects

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

Terms = tuple[Json, ...]


@dataclass(frozen=True)
class Requirements:
    node_selector: Json
    node_terms: Terms  # alternatives, of which only the first is looked at
    node_preferences: Terms  # heaviest first, and only that one is looked at
    affinity: Terms
    soft_affinity: Terms
    anti_affinity: Terms
    soft_anti_affinity: Terms
    spreads: Terms

    @classmethod
    def of(cls, pod: Json) -> Self:
        spec = pod["spec"]
        node, near, far = (
            spec.get("affinity", {}).get(kind, {})
            for kind in ("nodeAffinity", "podAffinity", "podAntiAffinity")
        )
        return cls(
            {"matchLabels": spec.get("nodeSelector", {})},
            tuple(node.get(_REQUIRED, {}).get("nodeSelectorTerms", ())),
            _by_weight(node, "preference"),
            tuple(near.get(_REQUIRED, ())),
            _by_weight(near, "podAffinityTerm"),
            tuple(far.get(_REQUIRED, ())),
            _by_weight(far, "podAffinityTerm"),
            tuple(spec.get("topologySpreadConstraints", ())),
        )

    def allows(self, labels: Mapping[str, str]) -> bool:
        return all(selects(each, labels) for each in (self.node_selector, *self.node_terms[:1]))

    def prefers(self, labels: Mapping[str, str]) -> bool:
        return self.allows(labels) and all(selects(each, labels) for each in self.node_preferences[:1])

    def keys(self) -> set[str]:
        terms = (*self.node_terms[:1], *self.node_preferences[:1])
        return {rule["key"] for term in terms for rule in term.get("matchExpressions", ())}

    def relaxations(self) -> Iterator[Self]:
        """In Karpenter's order, whichever preference it was that could not be met."""
        left = self
        yield left
        for name, keep in (
            ("node_terms", 1),
            ("soft_affinity", 0),
            ("soft_anti_affinity", 0),
            ("node_preferences", 0),
        ):
            while len(terms := getattr(left, name)) > keep:
                yield (left := replace(left, **{name: terms[1:]}))
        spreads = list(left.spreads)
        while soft := [at for at, each in enumerate(spreads) if each["whenUnsatisfiable"] != "DoNotSchedule"]:
            spreads[soft[0]] = spreads[-1]
            spreads.pop()
            yield replace(left, spreads=tuple(spreads))


def _by_weight(affinity: Json, part: str) -> Terms:
    return tuple(each[part] for each in sorted(affinity.get(_PREFERRED, ()), key=lambda it: -it["weight"]))
