"""Answering one eviction. All that counts is read from the cluster, since anyone with the URL can ask."""

from collections.abc import Callable
from dataclasses import dataclass

from spotkeeper.drain.api import deferrals as records
from spotkeeper.drain.api import marks
from spotkeeper.drain.model.deferrals import Deferral
from spotkeeper.drain.model.requests import Progress
from spotkeeper.drain.policy import deferrals
from spotkeeper.guard import policy
from spotkeeper.guard.model import Eviction
from spotkeeper.kube.client import Api
from spotkeeper.kube.election import LEASE, LEASES
from spotkeeper.kube.model.objects import moment
from spotkeeper.kube.model.pods import Pod
from spotkeeper.kube.nodes import name_of, node_path
from spotkeeper.telemetry import log
from spotkeeper.values import Json


@dataclass(frozen=True)
class Review:
    api: Api
    eviction: Eviction
    now: float
    covers: Callable[[Json], bool]  # a Node
    wake_drain: Callable[[], None]

    def puts_off(self) -> bool:
        eviction = self.eviction
        raw = self.api.find(f"/api/v1/namespaces/{eviction.namespace}/pods/{eviction.name}")
        if raw is None or not (pod := Pod.parse(raw)).node or eviction.pod_uid not in ("", pod.uid):
            return False
        node = self.api.find(node_path(pod.node))
        if node is None or not deferrals.closing_taints(node):
            return False
        drain = marks.request_of(node)
        if policy.keeps_daemon(pod, node, drain, marks.progress_of(node) or Progress(), self.now):
            young = drain and self.now < (drain.since or 0) + policy.SILENT_SECONDS
            return bool(young or self._is_drain_at_work()) if drain else self.covers(node)
        request, standing = marks.own_request_of(node), self._standing(node)
        deferral = self._after(node)
        if policy.reason_to_pass(pod, node, request, self.now) or policy.reason_to_let_go(
            pod, node, request, deferral, eviction, self.now
        ):
            if standing:  # its drainer is still at work
                records.amend(self.api, node, lambda node: self._standing(node) and self._deferral(node))
            return False
        return bool(standing or self.covers(node)) and self._defer(pod, node)

    def _defer(self, pod: Pod, node: Json) -> bool:
        """The Node first: a note is void without it, and only its drain clears one away."""
        known = marks.request_of(node)
        node, wrote = records.amend(self.api, node, self._deferral, drain=True)
        if (deferral := marks.deferral_of(node)) is None:  # it was opened meanwhile
            return False
        young = self.now < deferral.since + policy.SILENT_SECONDS or known is None
        attended = young or self._is_drain_at_work()
        # Of all the evictions that come together, one writes the Node, and that one calls.
        if wrote and (marks.request_of(node) != known or not attended):
            self.wake_drain()
            log.info("evictions_deferred", node=name_of(node), drainer=deferral.drainer)
        note = None if marks.own_request_of(node) else policy.note_after(pod, deferral, self.eviction)
        if attended and note:
            records.write_note(self.api, pod, note)
        return attended

    def _deferral(self, node: Json) -> Deferral | None:
        return self._after(node) if deferrals.closing_taints(node) else None

    def _after(self, node: Json) -> Deferral:
        marked = marks.request_of(node) is not None
        return policy.deferral_after(marks.deferral_of(node), node, marked, self.eviction, self.now)

    def _standing(self, node: Json) -> Deferral | None:
        return policy.standing(marks.deferral_of(node), node, marks.request_of(node) is not None, self.now)

    def _is_drain_at_work(self) -> bool:
        lease = self.api.find(f"{LEASES}/{LEASE}") or {}
        return self.now < (moment(lease.get("spec", {}).get("renewTime")) or 0) + policy.SILENT_SECONDS
