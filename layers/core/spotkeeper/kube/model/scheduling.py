"""What the scheduler weighs: a pod's constraints, and a node's offer."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from spotkeeper.kube.model.markets import market_of
from spotkeeper.kube.model.objects import condition, instance_id_of, moment
from spotkeeper.kube.model.quantities import thousandths
from spotkeeper.kube.model.selectors import Labels, Requirement, Selector
from spotkeeper.values import Json, Market

HOSTNAME = "kubernetes.io/hostname"
NODE_NAME = "metadata.name"  # the one field that node affinity can match; kept among a node's labels
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_ANY_ADDRESS = "0.0.0.0"

Amounts = Mapping[str, int]  # in thousandths of each resource's unit


def amounts(raw: Json | None) -> Counter[str]:
    return Counter({name: thousandths(quantity) for name, quantity in (raw or {}).items()})


def pod_total(spec: Json, kind: str) -> Amounts:
    """A pod's `requests` or `limits`: sidecars run beside its containers, other init containers before."""

    def of(container: Json) -> Json:
        return container.get("resources", {}).get(kind) or {}

    def add(total: dict[str, int], raw: Json) -> dict[str, int]:
        return total | {name: total.get(name, 0) + thousandths(quantity) for name, quantity in raw.items()}

    total: dict[str, int] = {}
    peaks: list[tuple[str, int]] = []
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            total = add(total, of(container))
        else:
            peaks += add(total, of(container)).items()
    for container in spec["containers"]:
        total = add(total, of(container))
    for name, peak in peaks:
        total[name] = max(total.get(name, 0), peak)
    total = add(total | add({}, of(spec)), spec.get("overhead", {}))
    return {name: amount for name, amount in total.items() if amount}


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
    annotations: Labels = field(default_factory=dict)
    instance_id: str = ""

    @classmethod
    def parse(cls, raw: Json) -> Self:
        meta, spec = raw["metadata"], raw.get("spec", {})
        return cls(
            name=meta["name"],
            labels={**meta.get("labels", {}), NODE_NAME: meta["name"]},
            allocatable=amounts(raw.get("status", {}).get("allocatable")),
            taints=tuple(
                Taint(taint["key"], taint.get("value", ""), taint["effect"])
                for taint in spec.get("taints", ())
                if taint["effect"] != "PreferNoSchedule"
            ),
            # The scheduler reads no condition. A node that has yet to report carries the not-ready taint.
            open=condition(raw, "Ready").get("status", "True") == "True" and not spec.get("unschedulable"),
            created=moment(meta["creationTimestamp"]) or 0,
            annotations=meta.get("annotations", {}),
            instance_id=instance_id_of(raw) or "",
        )

    @property
    def market(self) -> Market | None:
        return market_of(self.labels) or market_of(self.annotations)


NodeTerms = tuple[Selector, ...]  # a node must match one of them


def node_terms(required: Json) -> NodeTerms:
    terms = (
        (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
        for term in required.get("nodeSelectorTerms") or ()
    )
    return tuple(Selector(tuple(map(Requirement.parse, term))) for term in terms if term)


@dataclass(frozen=True, slots=True)
class TopologyRule:
    """A hard rule on where a pod may go, by the domains of the pods that it selects."""

    selector: Selector
    topology_key: str
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None  # selects further namespaces
    max_skew: int = 0  # this and what follows are a spread's
    min_domains: int = 1
    honours_taints: bool = False
    honours_affinity: bool = True

    @property
    def by_namespace_labels(self) -> bool:
        return bool(self.namespace_selector and self.namespace_selector.requirements)

    def selects(self, namespace: str, labels: Labels, namespace_labels: Mapping[str, Labels]) -> bool:
        further = self.namespace_selector
        return self.selector.matches(labels) and (
            namespace in self.namespaces
            or (further is not None and further.matches(namespace_labels.get(namespace, {})))
        )


class HostPort(NamedTuple):
    protocol: str
    number: int
    address: str

    def collides(self, other: Self) -> bool:
        return self[:2] == other[:2] and (
            self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        )


@dataclass(frozen=True, slots=True)
class Constraints:
    """Equal for all pods that the same nodes can take."""

    requests: tuple[tuple[str, int], ...] = (("pods", 1000),)
    node_terms: tuple[NodeTerms, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    ports: frozenset[HostPort] = frozenset()
    spreads: tuple[TopologyRule, ...] = ()
    affinity: tuple[TopologyRule, ...] = ()
    anti_affinity: tuple[TopologyRule, ...] = ()
    self_affine: bool = False  # its affinity selects its own copies
    preempts_below: int | None = 0  # its priority; None if it never preempts
    ephemeral_volumes: tuple[str, ...] = ()

    @classmethod
    def parse(cls, spec: Json, namespace: str, labels: Labels) -> Self:
        terms: list[NodeTerms] = [(Selector.of(spec["nodeSelector"]),)] if spec.get("nodeSelector") else []
        if required := _required(spec, "nodeAffinity"):
            terms.append(node_terms(required))
        # A hard spread with no selector counts no pod, but still takes only the nodes that have its key.
        keys = (rule["topologyKey"] for rule in _hard_spreads(spec) if "labelSelector" not in rule)
        terms += [(Selector((Requirement(key, "Exists"),)),) for key in keys]
        affinity = _pod_terms(spec, "podAffinity", namespace)
        return cls(
            requests=(("pods", 1000), *sorted(pod_total(spec, "requests").items())),
            node_terms=tuple(terms),
            tolerations=tuple(map(Toleration.parse, spec.get("tolerations", ()))),
            ports=frozenset(_host_ports(spec)),
            spreads=tuple(_spreads(spec, namespace, labels)),
            affinity=affinity,
            anti_affinity=_pod_terms(spec, "podAntiAffinity", namespace),
            self_affine=bool(affinity) and all(rule.selector.matches(labels) for rule in affinity),
            preempts_below=None if spec.get("preemptionPolicy") == "Never" else spec.get("priority", 0),
            ephemeral_volumes=tuple(each["name"] for each in spec.get("volumes", ()) if "ephemeral" in each),
        )

    @property
    def topology_rules(self) -> tuple[TopologyRule, ...]:
        """The rules by which one copy of a pod may stand in the way of another."""
        return self.spreads + self.anti_affinity + (self.affinity if self.self_affine else ())

    @property
    def tied_to_one_node(self) -> bool:
        def names_one(term: Selector) -> bool:
            named = (r for r in term.requirements if r.key in (HOSTNAME, NODE_NAME) and r.operator == "In")
            return any(len(requirement.values) == 1 for requirement in named)

        return any(len(terms) == 1 and names_one(terms[0]) for terms in self.node_terms)

    def selects(self, node: Node) -> bool:
        return all(any(term.matches(node.labels) for term in terms) for terms in self.node_terms)

    def admits(self, node: Node) -> bool:
        """Whether the scheduler would consider the node, room and other pods aside."""
        return node.open and self.selects(node) and self.tolerates(*node.taints)

    def tolerates(self, *taints: Taint) -> bool:
        return all(any(toleration.covers(taint) for toleration in self.tolerations) for taint in taints)


def _required(spec: Json, affinity: str) -> Any:
    rules: Json = spec.get("affinity", {}).get(affinity, {})
    return rules.get(REQUIRED)


def _host_ports(spec: Json) -> Iterable[HostPort]:
    sidecars = [each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
    for container in (*sidecars, *spec["containers"]):
        for port in container.get("ports", ()):
            if number := port.get("hostPort"):
                yield HostPort(port.get("protocol", "TCP"), number, port.get("hostIP") or _ANY_ADDRESS)


def _pod_terms(spec: Json, affinity: str, namespace: str) -> tuple[TopologyRule, ...]:
    """The API server has merged `matchLabelKeys` and `mismatchLabelKeys` into each selector."""
    rules = []
    for term in _required(spec, affinity) or ():
        if "labelSelector" in term:
            further = Selector.parse(term["namespaceSelector"]) if "namespaceSelector" in term else None
            named = tuple(term.get("namespaces") or (() if further else (namespace,)))
            rules.append(
                TopologyRule(Selector.parse(term["labelSelector"]), term["topologyKey"], named, further)
            )
    return tuple(rules)


def _hard_spreads(spec: Json) -> list[Json]:
    spreads = spec.get("topologySpreadConstraints", ())
    return [rule for rule in spreads if rule["whenUnsatisfiable"] == "DoNotSchedule"]


def _spreads(spec: Json, namespace: str, labels: Labels) -> Iterable[TopologyRule]:
    for rule in _hard_spreads(spec):
        if "labelSelector" in rule:
            # Before Kubernetes 1.34, the API server does not merge these.
            own = Selector.of({key: labels[key] for key in rule.get("matchLabelKeys", ()) if key in labels})
            yield TopologyRule(
                Selector(Selector.parse(rule["labelSelector"]).requirements + own.requirements),
                rule["topologyKey"],
                (namespace,),
                max_skew=rule["maxSkew"],
                min_domains=rule.get("minDomains", 1),
                honours_taints=rule.get("nodeTaintsPolicy") == "Honor",
                honours_affinity=rule.get("nodeAffinityPolicy") != "Ignore",
            )
