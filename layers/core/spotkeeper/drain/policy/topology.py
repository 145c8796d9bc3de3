"""Hard topology spreads and anti-affinities: where a successor may go, and what that would leave."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from spotkeeper.kube.model.pods import HASH_LABEL, Pod
from spotkeeper.kube.model.scheduling import HOSTNAME, Constraints, Node, TopologyRule


class Domains:
    """How many selected pods each domain of one rule holds."""

    def __init__(
        self,
        rule: TopologyRule,
        constraints: Constraints,
        selected: Iterable[Pod],
        nodes: Mapping[str, Node],
        marked: Collection[str],
    ) -> None:
        self.rule = rule
        counted = (node for node in nodes.values() if self._counts(node, constraints))
        self._domain_of = {node.name: node.labels[rule.topology_key] for node in counted}
        self._held = Counter(dict.fromkeys(self._domain_of.values(), 0))
        self._released: Counter[str] = Counter()
        self._members: set[str] = set()
        for pod in selected:
            if pod.live and (domain := self._domain_of.get(pod.node)) is not None:
                self._members.add(pod.uid)
                self._held[domain] += 1
                self._released[domain] += pod.release is not None
        # A zone gets a new node when one goes. A host name does not.
        by_node = rule.topology_key == HOSTNAME
        self._lasting = {d for name, d in self._domain_of.items() if not (by_node and name in marked)}

    def of(self, node: Node) -> str | None:
        return node.labels.get(self.rule.topology_key)

    def add(self, node: Node) -> None:
        if (domain := self.of(node)) is not None:
            self._held[domain] += 1

    def closed(self, pod: Pod, beside: bool) -> set[str | None]:
        """The domains that the scheduler refuses to the pod's successor, with the pod `beside` it or gone."""
        spread = self.rule.max_skew is not None
        # Released, a pod drops out of a spread that selects by hash. Its own anti-affinity still repels.
        stays = beside and not (spread and self.rule.selector.mentions(HASH_LABEL))
        held = self._held if stays else self._without(pod)
        if self.rule.max_skew is None:
            return {domain for domain, count in held.items() if count}
        fewest = min(held.values()) if len(held) >= max(1, self.rule.min_domains) else 0
        own = self.rule.selector.matches(pod.labels)
        return {None, *(d for d, count in held.items() if count + own - fewest > self.rule.max_skew)}

    def unbalancing(self, pod: Pod) -> set[str]:
        """The domains in which a successor would leave the spread broken once the old pod has gone."""
        if self.rule.max_skew is None or pod.uid not in self._members:
            return set()
        before = {domain: self._held[domain] - self._released[domain] for domain in self._lasting}
        without = self._without(pod)
        after = {domain: without[domain] - self._released[domain] for domain in self._lasting}
        if not after:
            return set()
        tolerated = max(self.rule.max_skew, max(before.values()) - min(before.values()))
        fewest = min(after.values())
        return {domain for domain, count in after.items() if count + 1 - fewest > tolerated}

    def _without(self, pod: Pod) -> Counter[str]:
        held = self._held.copy()
        if pod.uid in self._members:
            held[self._domain_of[pod.node]] -= 1
        return held

    def _counts(self, node: Node, constraints: Constraints) -> bool:
        rule = self.rule
        if rule.topology_key not in node.labels:
            return False
        return rule.max_skew is None or (
            (not rule.honours_affinity or constraints.selects(node))
            and (not rule.honours_taints or constraints.tolerates(*node.taints))
        )
