"""What Karpenter knows: its NodeClaims, which the model keeps in memory, and a live copy of the cluster."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from spotkeeper.kube.model.scheduling import amounts
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.values import Instance
from spotkeeper_sandbox.cluster.mirror import Listener
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.neighbours.karpenter import pods
from spotkeeper_sandbox.neighbours.karpenter.hosts import Host, Offering, requests
from spotkeeper_sandbox.neighbours.karpenter.preferences import Requirements
from spotkeeper_sandbox.neighbours.karpenter.provider import Provider
from spotkeeper_sandbox.neighbours.karpenter.scheduler import Simulation
from spotkeeper_sandbox.neighbours.karpenter.settings import NodePool, Timings, Version
from spotkeeper_sandbox.neighbours.objects import is_finished, owned_by

# The sandbox may lack the controller that would put this on a cordoned node.
_CORDONED = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


@dataclass(eq=False)
class NodeClaim:
    instance: Instance
    offering: Offering
    created: float = field(default_factory=time.time)
    node_uid: str = ""
    initialized: bool = False
    drifted: bool = False
    nominated_until: float = 0
    last_pod_event: float = field(default_factory=time.time)
    marked: bool = False  # for a disruption, which may yet be called off
    deleted_at: float | None = None
    draining_since: float | None = None
    terminating: bool = False  # its instance
    next_look: float = 0

    @property
    def leaving(self) -> bool:
        return self.marked or self.deleted_at is not None

    def delete(self) -> None:
        self.deleted_at = self.deleted_at or time.time()


class State:
    def __init__(
        self,
        plane: ControlPlane,
        provider: Provider,
        pool: NodePool,
        timings: Timings,
        version: Version,
        changed: Listener,
    ) -> None:
        self.provider, self.pool, self.timings, self.version = provider, pool, timings, version
        self.claims: list[NodeClaim] = []
        self.workers = ThreadPoolExecutor(50)  # it reconciles and launches NodeClaims side by side
        self.pods = plane.mirror("/api/v1/pods", changed)
        self.nodes = plane.mirror("/api/v1/nodes", changed)
        self.budgets = plane.mirror("/apis/policy/v1/poddisruptionbudgets", lambda *_: None)
        self._daemon_sets = plane.mirror("/apis/apps/v1/daemonsets", lambda *_: None)
        self.mirrors = (self.pods, self.nodes, self.budgets, self._daemon_sets)

    def launch(self, offerings: Sequence[Offering], keys: Collection[str] = ()) -> NodeClaim | None:
        if refused := [key for key in keys if key in self.pool.restricted]:
            self.provider.failed.append(f"the label {refused[0]} is restricted")
            return None
        if not (instance := self.provider.launch(offerings)):
            return None
        offering = self.provider.offering(instance.instance_type, instance.zone, instance.market)
        self.claims.append(claim := NodeClaim(instance, replace(offering, available=True)))
        return claim

    def node(self, claim: NodeClaim) -> Json | None:
        if not claim.node_uid:
            for uid, node in self.nodes.objects.copy().items():
                if node["spec"].get("providerID") == claim.instance.provider_id:
                    claim.node_uid = uid
        return self.nodes.objects.get(claim.node_uid)

    def name(self, claim: NodeClaim) -> str:
        node = self.node(claim)
        return str(node["metadata"]["name"]) if node else claim.instance.id

    def pods_on(self, claim: NodeClaim) -> list[Json]:
        name = self.name(claim)
        return [pod for pod in list(self.pods.objects.values()) if pod["spec"].get("nodeName") == name]

    def is_protected(self, pod: Json) -> bool:
        return pods.is_protected(pod, time.time(), self.version)

    def simulate(self, without: Collection[NodeClaim] = ()) -> Simulation:
        """Place the unschedulable pods, and those of the nodes that are leaving."""
        leaving = {self.name(claim) for claim in self.claims if claim.leaving or claim in without}
        everyone = list(self.pods.objects.values())
        pending = {
            pod["metadata"]["uid"]: pod
            for pod in everyone
            if pods.is_provisionable(pod) or (pod["spec"].get("nodeName") in leaving and self._will_move(pod))
        }
        bound = defaultdict(list)
        for pod in everyone:
            if pod["metadata"]["uid"] not in pending and not is_finished(pod):
                bound[pod["spec"].get("nodeName")].append(pod)
        hosts = self._hosts()
        for host in hosts:
            daemons = [pod for pod in bound[host.name] if owned_by(pod, "DaemonSet")]
            host.load = requests(*bound[host.name]) + (self._overhead(host.offerings) - requests(*daemons))
            host.counted_pods = list(filter(pods.is_active, bound[host.name]))
        on_sale = self.provider.offerings()
        simulation = Simulation(
            existing=[host for host in hosts if host.name not in leaving],
            closed=[host for host in hosts if host.name in leaving],
            on_sale=on_sale,
            overhead=self._overhead(on_sale),
        )
        simulation.place(list(pending.values()))
        return simulation

    def nominate(self, simulation: Simulation) -> None:
        names = {host.name for host in simulation.existing if host.given}
        for claim in self.claims:
            if self.name(claim) in names:
                claim.nominated_until = time.time() + self.timings.nomination

    def _will_move(self, pod: Json) -> bool:
        held = self.is_protected(pod) or pods.is_blocked_for_good(pod, list(self.budgets.objects.values()))
        return pods.is_reschedulable(pod) and not (held and self.version >= (1, 4))

    def _hosts(self) -> list[Host]:
        """Every node of the cluster, whoever bought it, and then those in flight."""
        nodes = list(self.nodes.objects.values())
        coming = {claim.instance.provider_id: claim for claim in self.claims if not claim.initialized}
        hosts = [
            Host(
                node["metadata"]["name"],
                [Offering(node["metadata"].get("labels", {}), amounts(node["status"].get("allocatable")))],
                node["spec"].get("taints", []) + [_CORDONED] * node["spec"].get("unschedulable", False),
            )
            for node in sorted(nodes, key=lambda node: node["metadata"]["name"])
            if node["spec"].get("providerID") not in coming
        ]
        return hosts + [Host.named(self.name(claim), [claim.offering]) for claim in coming.values()]

    def _overhead(self, offerings: Sequence[Offering]) -> Counter[str]:
        templates = [each["spec"]["template"] for each in list(self._daemon_sets.objects.values())]
        return requests(
            *(pod for pod in templates if any(Requirements.of(pod).allows(it.labels) for it in offerings))
        )
