"""What the scheduler weighs: a pod's constraints, and a node's offer."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from spotkeeper.kube.model.objects import condition, moment
from spotkeeper.kube.model.selectors import Labels, Requirement, Selector
from spotkeeper.values import Json

HOSTNAME = "kubernetes.io/hostname"
_NODE_NAME = "metadata.name"  # the one field that node affinity can match; kept among a node's labels

Amounts = Mapping[str, int]  # in thousandths of each resource's unit


@lru_cache(maxsize=1024)
def thousandths(quantity: str) -> int:
    from kubernetes import utils  # it takes 0.1 s, which a function that reads no quantity is spared

    return int(utils.parse_quantity(quantity) * 1000)


def amounts(raw: Json | None) -> Counter[str]:
    return Counter({name: thousandths(quantity) for name, quantity in (raw or {}).items()})


def pod_total(spec: Json, kind: str) -> Counter[str]:
    """A pod's `requests` or `limits`: sidecars run beside its containers, other init containers before."""

    def of(container: Json) -> Counter[str]:
        return amounts(container.get("resources", {}).get(kind))

    total: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            total.update(of(container))
        else:
            peak |= total + of(container)
    for container in spec["containers"]:
        total.update(of(container))
    return Counter({**(total | peak), **of(spec)}) + amounts(spec.get("overhead"))


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""
    value: str | None = None  # None for any
    effect: str = ""

    @classmethod
    def parse(cls, raw: Json) -> Self:
        value = None if raw.get("operator") == "Exists" else raw.get("value", "")
        return cls(raw.get("key", ""), value, raw.get("effect", ""))

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Labels
    allocatable: Amounts
    taints: tuple[Taint, ...] = ()
    open: bool = True  # Ready, and not cordoned
    created: float = 0

    @classmethod
    def parse(cls, raw: Json) -> Self:
        meta, spec = raw["metadata"], raw.get("spec", {})
        return cls(
            name=meta["name"],
            labels={**meta.get("labels", {}), _NODE_NAME: meta["name"]},
            allocatable=amounts(raw.get("status", {}).get("allocatable")),
            taints=tuple(
                Taint(taint["key"], taint.get("value", ""), taint["effect"])
                for taint in spec.get("taints", ())
                if taint["effect"] != "PreferNoSchedule"
            ),
            # The scheduler reads no condition. A node that has yet to report carries the not-ready taint.
            open=condition(raw, "Ready").get("status", "True") == "True" and not spec.get("unschedulable"),
            created=moment(meta["creationTimestamp"]) or 0,
        )


NodeTerms = tuple[Selector, ...]  # a node must match one of them


def node_terms(required: Json) -> NodeTerms:
    terms = (
        (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
        for term in required.get("nodeSelectorTerms") or ()
    )
    return tuple(Selector(tuple(map(Requirement.parse, term))) for term in terms if term)


@dataclass(frozen=True, slots=True)
class TopologyRule:
    """A hard rule on how many selected pods may share a domain: a topology spread, or an anti-affinity."""

    namespace: str
    selector: Selector
    topology_key: str
    max_skew: int | None = None  # None for an anti-affinity
    min_domains: int = 1
    honours_taints: bool = False
    honours_affinity: bool = True


@dataclass(frozen=True, slots=True)
class Constraints:
    """Equal for all pods that the same nodes can take."""

    requests: tuple[tuple[str, int], ...] = (("pods", 1000),)
    node_terms: tuple[NodeTerms, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    ports: frozenset[tuple[str, int]] = frozenset()  # on the host
    topology_rules: tuple[TopologyRule, ...] = ()

    @classmethod
    def parse(cls, spec: Json, namespace: str, labels: Labels) -> Self:
        terms: list[NodeTerms] = [(Selector.of(spec["nodeSelector"]),)] if spec.get("nodeSelector") else []
        if required := _required(spec, "nodeAffinity"):
            terms.append(node_terms(required))
        ports = (port for container in spec["containers"] for port in container.get("ports", ()))
        return cls(
            requests=(("pods", 1000), *sorted(pod_total(spec, "requests").items())),
            node_terms=tuple(terms),
            tolerations=tuple(map(Toleration.parse, spec.get("tolerations", ()))),
            ports=frozenset((p.get("protocol", "TCP"), p["hostPort"]) for p in ports if "hostPort" in p),
            topology_rules=tuple(_topology_rules(spec, namespace, labels)),
        )

    @property
    def tied_to_one_node(self) -> bool:
        def names_one(term: Selector) -> bool:
            named = (r for r in term.requirements if r.key in (HOSTNAME, _NODE_NAME) and r.operator == "In")
            return any(len(requirement.values) == 1 for requirement in named)

        return any(len(terms) == 1 and names_one(terms[0]) for terms in self.node_terms)

    def selects(self, node: Node) -> bool:
        return all(any(term.matches(node.labels) for term in terms) for terms in self.node_terms)

    def tolerates(self, *taints: Taint) -> bool:
        return all(any(toleration.covers(taint) for toleration in self.tolerations) for taint in taints)


def _required(spec: Json, affinity: str) -> Any:
    rules: Json = spec.get("affinity", {}).get(affinity, {})
    return rules.get("requiredDuringSchedulingIgnoredDuringExecution")


def _topology_rules(spec: Json, namespace: str, labels: Labels) -> Iterable[TopologyRule]:
    for term in _required(spec, "podAntiAffinity") or ():
        if "labelSelector" in term:
            for each in term.get("namespaces") or [namespace]:
                yield TopologyRule(each, Selector.parse(term["labelSelector"]), term["topologyKey"])
    for rule in spec.get("topologySpreadConstraints", ()):
        if rule["whenUnsatisfiable"] == "DoNotSchedule" and "labelSelector" in rule:
            own = Selector.of({key: labels[key] for key in rule.get("matchLabelKeys", ()) if key in labels})
            yield TopologyRule(
                namespace,
                Selector(Selector.parse(rule["labelSelector"]).requirements + own.requirements),
                rule["topologyKey"],
                rule["maxSkew"],
                rule.get("minDomains", 1),
                honours_taints=rule.get("nodeTaintsPolicy") == "Honor",
                honours_affinity=rule.get("nodeAffinityPolicy") != "Ignore",
            )
