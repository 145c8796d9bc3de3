"""The objects of one case while it is simulated, as the planner reads them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from spotkeeper.assess.policy.cases import Case
from spotkeeper.assess.policy.changes import Change
from spotkeeper.assess.policy.profiles import Profile, constraints_of
from spotkeeper.drain.model.occupancy import Occupancy, Volume
from spotkeeper.kube.model.networks import Policies, Service
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Amounts, Constraints, Node
from spotkeeper.kube.model.selectors import Index, Labels, Selector
from spotkeeper.kube.model.webhooks import Webhook
from spotkeeper.kube.model.workloads import Admission, Budget, Claim, Namespace, Quota, Workload


class CaseCache:
    """Implements `ClusterCache`. `simulated` is what stands for each of the case's workloads."""

    def __init__(self, case: Case, simulated: Mapping[Profile, Profile], changes: Collection[Change]) -> None:
        self._case, self._snapshot, self.doomed = case, case.snapshot, case.scenario.nodes
        self.pods: dict[str, Pod] = {}
        self.profile_of: dict[str, Profile] = {}
        self._revisions: dict[str | None, Workload] = {}
        self._on_node: dict[str, dict[str, Pod]] = {}
        self._occupancies: dict[str, Occupancy] = {}
        self._workloads: dict[str | None, Workload] = {}
        self._namespaces: dict[str, Namespace] = {}
        self._selected: dict[tuple[str, Selector], list[Pod]] = {}
        self._matches: dict[tuple[str, Selector], dict[str, bool]] = {}
        for profile, changed_profile in simulated.items():
            self._add(profile, changed_profile)
        self._nodes = {name: self._sized(node, free) for name, (node, free) in case.offers.items()}
        self._budgets = {
            (each.namespace, budget.name): budget for each in simulated for budget in each.budgets
        }
        self._others_healthy = {
            key: each.healthy - self._healthy(key[0], each) for key, each in self._budgets.items()
        }
        self._most_pods: dict[str, int] = {}
        for name in (
            {each.demand.pod.namespace for each in case.assignments if each.over_quota}
            if Change.QUOTA not in changes
            else ()
        ):
            copies = sum(
                not each.over_quota for each in case.assignments if each.demand.pod.namespace == name
            )
            self._most_pods[name] = self._count(name) + copies

    def put(self, pod: Pod) -> None:
        self.remove(pod.uid, keep_place=True)
        self.pods[pod.uid] = self._on_node.setdefault(pod.node, {})[pod.uid] = pod
        self._occupancies.pop(pod.node, None)

    def remove(self, uid: str, keep_place: bool = False) -> None:
        if old := self.pods.get(uid) if keep_place else self.pods.pop(uid, None):
            del self._on_node[old.node][uid]
            self._occupancies.pop(old.node, None)
        self._workloads, self._selected = {}, {}
        if self._budgets or self._most_pods:
            self._namespaces = {}

    def on_doomed_nodes(self) -> list[Pod]:
        return [pod for name, pods in self._on_node.items() if name in self.doomed for pod in pods.values()]

    def add_replacements(self, created: float) -> None:
        new = (replace(node, allocatable=free, created=created) for node, free in self._case.replacements())
        self._nodes = {node.name: node for node in new} | self._nodes

    def shrink(self, name: str, like: Pod) -> None:
        """Another workload takes as much of the node as this pod does."""
        if node := self._nodes.get(name):
            left = Counter(node.allocatable) - Counter(dict(like.constraints.requests))
            self._nodes[name] = replace(node, allocatable=left)

    def remove_doomed_nodes(self) -> None:
        for pod in self.on_doomed_nodes():
            self.remove(pod.uid)
        self._nodes = {name: node for name, node in self._nodes.items() if name not in self.doomed}

    def constraints(self, pod: Pod) -> Constraints:
        return constraints_of(pod, self._snapshot)

    def has_quota_for(self, pod: Pod) -> bool:
        return (
            pod.namespace not in self._most_pods
            or self._count(pod.namespace) < self._most_pods[pod.namespace]
        )

    def namespace(self, name: str) -> Namespace:
        if name not in self._namespaces:
            budgets = [self._counted(name, each) for key, each in self._budgets.items() if key[0] == name]
            quotas: tuple[Quota, ...] = ()
            if name in self._most_pods:
                quotas = (Quota("", {"count/pods": 1000 * (self._most_pods[name] - self._count(name))}),)
            real = self._snapshot.namespace(name)
            self._namespaces[name] = Namespace(
                real.services, Index(budgets), real.adopters, real.policies, quotas
            )
        return self._namespaces[name]

    def workload(self, pod: Pod) -> Workload:
        if not self._workloads:
            owned: dict[str | None, list[Pod]] = {uid: [] for uid in self._revisions}
            for each in self.pods.values():
                if not each.release:
                    owned[each.owner_uid].append(each)
            for uid, known in self._revisions.items():
                pods = owned[uid] if known.replica_set else ()
                self._workloads[uid] = Workload(
                    known.replica_set, known.deployment, pods, policies=known.policies
                )
        return self._workloads.get(pod.owner_uid) or Workload(None, None)

    def selected(self, namespace: str, selector: Selector) -> Sequence[Pod]:
        if (found := self._selected.get((namespace, selector))) is None:
            # A pod keeps its labels until it is released.
            known = self._matches.setdefault((namespace, selector), {})
            found = []
            for uid, pod in self.pods.items():
                if pod.release or uid not in known:
                    known[uid] = namespace in ("", pod.namespace) and selector.matches(pod.present_labels)
                if known[uid]:
                    found.append(pod)
            self._selected[namespace, selector] = found
        return found

    def occupancy(self, node: str) -> Occupancy:
        if node not in self._occupancies:
            pods = self._on_node.get(node, {}).values()
            self._occupancies[node] = Occupancy.total([*map(Occupancy.of, pods)])
        return self._occupancies[node]

    def repelling(self) -> Collection[str]:
        return self._on_node.keys() if len(self._case.group.profiles) > 1 else ()

    def nodes(self) -> Mapping[str, Node]:
        return self._nodes

    def claims(self, pod: Pod) -> Sequence[Claim]:
        return self._snapshot.claims_of(pod)

    def admission(self, pod: Pod) -> Admission:
        return self._snapshot.admission(pod)

    def webhooks(self) -> Sequence[Webhook]:
        return self._snapshot.webhooks

    def policies(self) -> Policies:
        return self._snapshot.policies

    def namespace_labels(self) -> Mapping[str, Labels]:
        return self._snapshot.namespace_labels

    def unlisted_since(self, pod: Pod, services: Collection[str], now: float) -> float | None:
        return pod.release.withdrawn_at if pod.release and pod.withdrawn else None

    def confirm(self, node: str) -> bool:
        return True

    # The allotment has counted volumes. The rest a forced drain does without.

    def volume_limits(self) -> Mapping[str, Mapping[str, int]]:
        return {}

    def volume(self, namespace: str, claim: str) -> Volume:
        return Volume()

    def nominees(self) -> Sequence[Pod]:
        return ()

    def spot_nodes(self) -> Sequence[Node]:
        return ()

    def balanced(self) -> Sequence[Service]:
        return ()

    def targets(self, balancer: str, now: float) -> None:
        return None

    def _add(self, profile: Profile, changed_profile: Profile) -> None:
        self._revisions |= changed_profile.revisions
        own = changed_profile.pod.constraints.affinity
        is_met = all(
            any(rule.selector.matches(e.pod.labels) for e in self._case.group.profiles) for rule in own
        )
        for pod in changed_profile.settled_pods:
            if not is_met:  # it runs beside a DaemonSet's pod, say, which a new node will have too
                pod = replace(pod, constraints=replace(pod.constraints, affinity=()))
            self.profile_of[pod.uid] = profile
            self.pods[pod.uid] = self._on_node.setdefault(pod.node, {})[pod.uid] = pod

    def _sized(self, node: Node, free: Amounts) -> Node:
        """A node holds the group's pods, and has what is `free` besides."""
        allocatable = Counter(free)
        for pod in self._on_node.get(node.name, {}).values() if free else ():
            allocatable.update(dict(pod.constraints.requests))
        is_open = node.open and bool(free) and node.name not in self.doomed
        return Node(node.name, node.labels, allocatable, node.taints, is_open)

    def _count(self, namespace: str) -> int:
        return sum(pod.namespace == namespace for pod in self.pods.values())

    def _healthy(self, namespace: str, budget: Budget) -> int:
        return sum(pod.serving for pod in self.selected(namespace, budget.selector)) if budget.selector else 0

    def _counted(self, namespace: str, budget: Budget) -> Budget:
        healthy = self._others_healthy[namespace, budget.name] + self._healthy(namespace, budget)
        allowed = 0 if budget.failure else max(0, healthy - budget.desired)
        return replace(budget, healthy=healthy, allowed=allowed, disrupted=frozenset())
