"""What no simulation holds, and yet could cost a workload that simulates as safe a replica."""

from collections import Counter
from collections.abc import Container, Hashable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from spotkeeper.assess.policy.allotment import Supply
from spotkeeper.assess.policy.profiles import Profile, constraints_of
from spotkeeper.assess.policy.scenarios import OS, replacement_of
from spotkeeper.drain.model.occupancy import is_placeholder
from spotkeeper.kube.model.objects import grouped
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Constraints, Node, Taint

ARCHITECTURE = "kubernetes.io/arch"


class Hazard(NamedTuple):
    reason: str
    fix: str


class Hazards:
    def __init__(self, supply: Supply) -> None:
        self._supply, self._snapshot = supply, supply.snapshot
        nodes = self._snapshot.nodes.values()
        self._by_label = {key: _by_label(list(nodes), key) for key in (OS, ARCHITECTURE)}
        self._open_to: dict[Hashable, bool] = {}
        self._rivals = cache(self._crowding)

    def of(self, profile: Profile, spot: Container[str], waits_for_boot: bool) -> Hazard | None:
        if profile.pod.uid in self._snapshot.with_devices:
            return Hazard("it claims a device, and no Node tells where one is free", "")
        if others := self.strangers(profile, OS):
            own = self._snapshot.nodes[profile.pod.node].labels[OS]
            reason = f"nothing keeps its successor off the {others[0]} nodes, where it would not start"
            return Hazard(reason, f"give it the node selector {OS}: {own}")
        homes = {pod.node for pod in profile.pods} if waits_for_boot and self._waiting else set()
        for name in sorted(name for name in homes if name in spot):
            rivals = self._rivals(name, profile.pod.priority)
            if rival := next((pod for pod in rivals if pod.owner_uid not in profile.revisions), None):
                reason = f"the Pending pod {rival} may take the room that its successor needs on the new node"
                return Hazard(reason, "make room for the Pending pods, and assess it again")
        return None

    def strangers(self, profile: Profile, label: str) -> list[str]:
        """The label's values on nodes that could take its successor, and on none of its own."""
        if len(kinds := self._by_label[label]) < 2:
            return []
        nodes, wanted = self._snapshot.nodes, constraints_of(profile.pod, self._snapshot)
        own = {nodes[pod.node].labels.get(label) for pod in profile.pods if pod.serving and pod.node in nodes}
        if profile.pod.node not in nodes or None in own:
            return []
        return [value for value in kinds if value not in own and self._is_open_to(wanted, label, value)]

    def _is_open_to(self, wanted: Constraints, label: str, value: str) -> bool:
        if (key := (wanted.node_terms, wanted.tolerations, label, value)) not in self._open_to:
            self._open_to[key] = any(wanted.admits(node) for node in self._by_label[label][value])
        return self._open_to[key]

    @cached_property
    def _waiting(self) -> list[tuple[Constraints, list[Pod]]]:
        """Pods that a new node may help. One that has room already and no rule waits for something else."""
        pods = (
            p for p in self._snapshot.pods if p.live and p.unschedulable and not (p.node or is_placeholder(p))
        )
        return [
            (wanted, own)
            for wanted, own in grouped(pods, lambda pod: constraints_of(pod, self._snapshot)).items()
            if wanted.topology_rules or not any(self._supply.fitting(wanted).nodes())
        ]

    def _crowding(self, name: str, priority: int) -> list[Pod]:
        """One of each owner's that the node's replacement could take, if they need more than it spares."""
        new, rivals, needed = replacement_of(self._snapshot.nodes[name]), list[Pod](), Counter[str]()
        for wanted, pods in self._waiting:
            if (
                pods[0].priority >= priority
                and wanted.selects(new)
                and wanted.tolerates(*_lasting_taints(self._snapshot.nodes[name]))
                and all(amount <= new.allocatable.get(kind, 0) for kind, amount in wanted.requests)
            ):
                rivals += {pod.owner_uid: pod for pod in pods}.values()
                needed.update({kind: amount * len(pods) for kind, amount in wanted.requests})
        spare = self._supply.spaces[name].left(is_placeholder)
        return rivals if any(amount > spare[kind] for kind, amount in needed.items()) else []


def _lasting_taints(node: Node) -> tuple[Taint, ...]:
    """Those of a node that is cordoned or not Ready may be its own alone."""
    return node.taints if node.open else ()


def _by_label(nodes: Sequence[Node], key: str) -> dict[str, list[Node]]:
    return grouped((node for node in nodes if key in node.labels), lambda node: node.labels[key])
