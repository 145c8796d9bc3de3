"""Affinities to and from pods that no simulation of a workload holds, such as a DaemonSet's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from spotkeeper.assess.model.snapshot import Snapshot
from spotkeeper.assess.policy.profiles import Profile
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.scheduling import Node, TopologyRule
from spotkeeper.kube.model.selectors import Index

Domains = dict[TopologyRule, set[str]]  # values of each rule's topology key


@dataclass(frozen=True, slots=True)
class Bounds:
    """Where one workload's successors may go."""

    needed: Sequence[tuple[str, set[str]]] = ()
    barred: Sequence[tuple[str, set[str]]] = ()

    def admit(self, node: Node) -> bool:
        return self.are_met_by(node) and not any(node.labels.get(key) in own for key, own in self.barred)

    def are_met_by(self, node: Node) -> bool:
        return all(node.labels.get(key) in own for key, own in self.needed)


def bounds_of(profiles: Sequence[Profile], snapshot: Snapshot) -> dict[Profile, Bounds]:
    """Of the few workloads that have any."""
    if not snapshot.sees_room:
        return {}
    simulated = {pod.uid for profile in profiles for pod in profile.pods}
    outside = [pod for pod in snapshot.pods if pod.uid not in simulated and pod.live and not pod.release]
    affinities = {rule for each in profiles for rule in each.pod.constraints.affinity}
    aversions = {rule for each in profiles for rule in each.pod.constraints.anti_affinity}
    selected = _selected(affinities | aversions, outside, snapshot)
    met = _selected(affinities, (each.pod for each in profiles), snapshot)
    repelled: Domains = {}
    for pod in (*outside, *(pod for each in profiles if each.apart for pod in each.pods)):
        for rule in pod.constraints.anti_affinity:
            _note(repelled, rule, pod, snapshot)
    repelling, found = Index(repelled), {}
    for profile in profiles:
        pod, own = profile.pod, profile.pod.constraints
        needed = [(r.topology_key, selected.get(r, set())) for r in own.affinity if r not in met]
        barred = [(r.topology_key, selected[r]) for r in own.anti_affinity if r in selected]
        barred += [
            (rule.topology_key, repelled[rule])
            for rule in _selecting(repelling, pod, snapshot)
            if rule not in own.anti_affinity
        ]
        if needed or barred:
            found[profile] = Bounds(needed, barred)
    return found


def _selected(rules: set[TopologyRule], pods: Iterable[Pod], snapshot: Snapshot) -> Domains:
    index, found = Index(rules), Domains()
    for pod in pods if rules else ():
        for rule in _selecting(index, pod, snapshot):
            _note(found, rule, pod, snapshot)
    return found


def _selecting(rules: Index[TopologyRule], pod: Pod, snapshot: Snapshot) -> list[TopologyRule]:
    candidates = rules.selecting(pod.labels)
    return [rule for rule in candidates if rule.selects(pod.namespace, pod.labels, snapshot.namespace_labels)]


def _note(domains: Domains, rule: TopologyRule, pod: Pod, snapshot: Snapshot) -> None:
    if (node := snapshot.nodes.get(pod.node)) and rule.topology_key in node.labels:
        domains.setdefault(rule, set()).add(node.labels[rule.topology_key])
