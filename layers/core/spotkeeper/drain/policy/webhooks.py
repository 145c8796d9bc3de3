"""Admission webhooks that run on doomed nodes. Other pods' successors need them, and so do our own writes.

Their pods are handed over first and stopped last. Of those that can only be evicted, all but one go at once,
so that their successors start while the last still admits them.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from math import inf

from spotkeeper.drain.model.decisions import HOLDING, ClusterCache, Decision
from spotkeeper.drain.policy.grace import largest_reserve, stop_by
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.model.selectors import Selector

AHEAD_SECONDS = 2  # for the other pods' last calls to pass a webhook before its own


class Webhooks:
    """The serving pods of webhooks, among the decisions of one pass."""

    def __init__(self, decisions: Sequence[Decision], marked: Collection[str], cache: ClusterCache) -> None:
        self._serving: set[str] = set()
        self._last: dict[str, Decision] = {}  # the pods that their webhooks would be down without
        self._guards: list[Decision] = []  # those of them without which no pod can be stopped
        self._cache = cache
        webhooks = cache.webhooks()
        self.known = webhooks is not None
        guarding = {(each.namespace, each.service) for each in webhooks or () if each.guards_stops}
        doomed = [each for each in decisions if each.verdict in HOLDING]
        members = self._by_service(doomed, {(each.namespace, each.service) for each in webhooks or ()})
        for (namespace, name, selector), pods in members.items():
            self._serving |= {each.pod.uid for each in pods}
            for each in pods:
                each.queued_at = inf
            staying = [each for each in pods if each.pod.serving and not each.draining.leaving]
            everywhere = cache.selected(namespace, selector)
            if staying and not any(pod.serving and pod.node not in marked for pod in everywhere or ()):
                last = max(staying, key=lambda each: (each.request.deadline or inf, each.due, each.pod.name))
                self._last[last.pod.uid] = last
                self._guards += [last] if everywhere is not None and (namespace, name) in guarding else []
        self._others = [each for each in doomed if not self.serves(each.pod)]

    def serves(self, pod: Pod) -> bool:
        return pod.uid in self._serving

    def is_needed(self, decision: Decision) -> bool:
        """Whether this pod of a webhook must wait for other pods to leave."""
        pod, deadline = decision.pod, decision.request.deadline or inf
        if pod.uid in self._last:
            # A pod that has only just gone counts too: a StatefulSet creates its successor then.
            return any(
                each.pod.node == pod.node
                or (each.request.forced and (each.request.deadline or 0) <= deadline)
                for each in self._others
            )
        standing_in = self.serves(pod) and pod.ready and decision.draining.released
        return standing_in and any(d.pod.node == pod.node and not d.draining.gone_at for d in self._others)

    def bring_last_calls_forward(self) -> None:
        """A last call that came after such a webhook's own would be refused.

        One that stops early is left out: its successor has time to start, and the other pods keep theirs.
        """
        ends = [each.due if each.draining.released else each.due_alone for each in self._guards]
        for each in (each for each in self._others if ends and each.last_call < inf):
            request, lead = each.request, AHEAD_SECONDS + each.draining.call_seconds
            late = stop_by(request, largest_reserve(request) + lead)
            latest = min((end for end in ends if end >= late), default=inf) - lead
            each.last_call, each.due = min(each.last_call, latest), min(each.due, latest)

    def _by_service(
        self, decisions: Sequence[Decision], services: Collection[tuple[str, str]]
    ) -> dict[tuple[str, str, Selector], list[Decision]]:
        found, namespaces = defaultdict(list), {namespace for namespace, _ in services}
        for decision in decisions:
            pod = decision.pod
            if pod.namespace in namespaces and (namespace := self._cache.namespace(pod.namespace)):
                for service in namespace.services.selecting(pod.labels):
                    if service.selector and (pod.namespace, service.name) in services:
                        found[pod.namespace, service.name, service.selector].append(decision)
        return found
