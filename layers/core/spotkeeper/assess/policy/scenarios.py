"""What could be lost at once: each spot node, and all those of one type in one zone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from spotkeeper.assess.model.report import Timing
from spotkeeper.assess.model.snapshot import MachineFacts, Snapshot
from spotkeeper.assess.model.terms import AssessmentTerms, Scope
from spotkeeper.assess.policy import timings
from spotkeeper.drain.model.requests import DrainRequest, Origin, ReplacementStatus
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.scheduling import HOSTNAME, NODE_NAME, Constraints, Node
from spotkeeper.names import INSTANCE_TYPE_LABEL, NODE_POOL_LABEL, ZONE_LABEL
from spotkeeper.values import Market

OS = "kubernetes.io/os"
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
# What people and installers label self-managed nodes with.
_LIFECYCLE_LABELS = ("node.kubernetes.io/lifecycle", "node-lifecycle", "lifecycle")
_LIFECYCLES = {
    **dict.fromkeys(("spot", "ec2spot"), Market.SPOT),
    **dict.fromkeys(("normal", "ondemand", "on-demand"), Market.ON_DEMAND),
}


@dataclass(frozen=True, eq=False)
class Scenario:
    """These nodes get their notices together, and a replacement like each is Ready after `boot`."""

    name: str
    nodes: Mapping[str, Node]
    boot: Timing
    replacement: ReplacementStatus
    grace_seconds: int | None

    def request(self, since: float, deadline: float) -> DrainRequest:
        """As the stack would write it."""
        return DrainRequest(
            cause="assess",
            origin=Origin.STACK,
            since=since,
            deadline=deadline,
            replacement=self.replacement,
            grace_seconds=self.grace_seconds,
        )


def market_of(node: Node, snapshot: Snapshot) -> Market | None:
    if not _is_instance(node):
        return Market.ON_DEMAND
    labelled = (_LIFECYCLES.get(node.labels.get(key, "").lower()) for key in _LIFECYCLE_LABELS)
    return (
        snapshot.machines.get(node.name, MachineFacts()).market
        or node.market
        or next(filter(None, labelled), None)
        or (Market.ON_DEMAND if _CONTROL_PLANE in node.labels else None)
    )


def _is_instance(node: Node) -> bool:
    return node.labels.get("eks.amazonaws.com/compute-type") not in ("fargate", "hybrid")


def spot_nodes(snapshot: Snapshot, terms: AssessmentTerms) -> list[Node]:
    """A node whose market is unknown may be spot."""
    if terms.node is not None:
        return [node for node in snapshot.nodes.values() if node.name == terms.node]
    nodes = filter(_is_instance, snapshot.nodes.values())
    return [node for node in nodes if terms.all_spot or market_of(node, snapshot) is not Market.ON_DEMAND]


def scenarios_of(snapshot: Snapshot, terms: AssessmentTerms) -> dict[Scope, list[Scenario]]:
    def model(node: Node) -> tuple[str | None, ...]:
        return node.labels.get(INSTANCE_TYPE_LABEL), node.labels.get(OS)

    alike = grouped(snapshot.nodes.values(), model)
    boots = {key: timings.boot_of(nodes, snapshot, terms.boot) for key, nodes in alike.items()}

    def scenario(name: str, nodes: list[Node]) -> Scenario:
        # Karpenter buys for the pods that it sees Pending, so they are released at once.
        bought = not any(NODE_POOL_LABEL in node.labels for node in nodes)
        graces = (snapshot.machines.get(node.name, MachineFacts()).grace_seconds for node in nodes)
        return Scenario(
            name,
            {node.name: node for node in nodes},
            max((boots[model(node)] for node in nodes), key=lambda each: each.seconds),
            ReplacementStatus.COMING if bought else ReplacementStatus.NONE,
            max(filter(None, graces), default=None),
        )

    spot = sorted(spot_nodes(snapshot, terms), key=lambda node: node.name)
    alone = {node.name: scenario(node.name, [node]) for node in spot}
    if terms.node is not None or "nodes" in snapshot.missing:
        return {Scope.NODE: list(alone.values())}
    together = [scenario(name, nodes) for name, nodes in grouped(spot, _type_and_zone).items()]
    return {Scope.NODE: list(alone.values()), Scope.ZONE: together}


def _type_and_zone(node: Node) -> str:
    kind, zone = (
        node.labels.get(INSTANCE_TYPE_LABEL, "unknown type"),
        node.labels.get(ZONE_LABEL, "an unknown zone"),
    )
    return f"{kind} in {zone}"


def replacement_of(node: Node) -> Node:
    """Without taints, since the pods that it is for are on the old node in spite of them."""
    name = f"after/{node.name}"
    own = {key: name for key in (HOSTNAME, NODE_NAME) if key in node.labels}
    return replace(node, name=name, labels={**node.labels, **own}, taints=(), open=True)


def with_supposed_nodes(snapshot: Snapshot) -> Snapshot:
    """Where not all nodes and pods can be listed, each node that a pod names counts as full."""
    if snapshot.sees_room:
        return snapshot
    if snapshot.nodes:
        return replace(
            snapshot, nodes={name: replace(n, allocatable={}) for name, n in snapshot.nodes.items()}
        )

    def anywhere(constraints: Constraints) -> Constraints:
        return replace(constraints, node_terms=(), spreads=(), affinity=(), anti_affinity=())

    names = sorted({pod.node for pod in snapshot.pods if pod.node})
    ruled = {pod.uid for pod in snapshot.pods if pod.constraints.topology_rules or pod.constraints.affinity}
    return replace(
        snapshot,
        nodes={name: Node(name, {HOSTNAME: name}, {}) for name in names},
        pods=[replace(pod, constraints=anywhere(pod.constraints)) for pod in snapshot.pods],
        claims={name: replace(claim, node_terms=()) for name, claim in snapshot.claims.items()},
        unplaceable=frozenset(ruled),
    )
