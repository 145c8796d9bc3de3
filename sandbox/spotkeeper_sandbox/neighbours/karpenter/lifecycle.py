"""A NodeClaim's life: its Node is registered, and in the end deleted, tainted, drained and let go."""

import math

from spotkeeper.kube.client import Api
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.objects import is_ready
from spotkeeper_sandbox.neighbours.karpenter import pods
from spotkeeper_sandbox.neighbours.karpenter.evictions import EvictionQueue
from spotkeeper_sandbox.neighbours.karpenter.settings import DISRUPTED, FINALIZER
from spotkeeper_sandbox.neighbours.karpenter.state import NodeClaim, State
from spotkeeper_sandbox.neighbours.objects import EXCLUDED, has_taint

REGISTERED = "karpenter.sh/registered"
INITIALIZED = "karpenter.sh/initialized"


class Lifecycle:
    def __init__(self, api: Api, state: State, queue: EvictionQueue) -> None:
        self._api, self._state, self._queue = api, state, queue

    def step(self, claim: NodeClaim, now: float) -> None:
        """Raises ClusterError where the Node has changed meanwhile. The next step reads it again."""
        state, node = self._state, self._state.node(claim)
        if claim.deleted_at is None and self._is_lost(claim, node, now):
            claim.delete()
        if node is None or (claim.deleted_at and FINALIZER not in node["metadata"].get("finalizers", [])):
            if claim.deleted_at and self._terminate(claim, now):
                state.claims.remove(claim)
        elif claim.deleted_at and pods.deletion_time(node) is None:
            self._api.delete(_path(node))
        elif patch := _changes(claim, node):
            self._patch(node, patch)
        elif claim.deleted_at:
            self._finalize(claim, node, claim.deleted_at, now)
        else:
            claim.initialized = INITIALIZED in node["metadata"]["labels"]

    def _is_lost(self, claim: NodeClaim, node: Json | None, now: float) -> bool:
        state, timings = self._state, self._state.timings
        if node is None and (claim.node_uid or now > claim.created + timings.registration):
            return True
        if node and pods.deletion_time(node):
            return True
        if now < claim.next_look:
            return False
        claim.next_look = now + timings.garbage_poll
        return not (node and is_ready(node)) and state.provider.is_gone(claim.instance.id)

    def _finalize(self, claim: NodeClaim, node: Json, deleted_at: float, now: float) -> None:
        state, timings = self._state, self._state.timings
        if claim.draining_since is None:
            claim.draining_since = claim.next_look = now
        if now < claim.next_look:
            return
        if is_ready(node) or not state.provider.is_gone(claim.instance.id):
            grace = state.pool.termination_grace
            deadline = math.inf if grace is None else deleted_at + grace
            if self._drain(claim, deadline, now) or now < claim.draining_since + timings.shortest_drain:
                claim.next_look = now + timings.relist
                return
            if not self._terminate(claim, now):
                return
        others = [each for each in node["metadata"]["finalizers"] if each != FINALIZER]
        self._patch(node, {"metadata": {"finalizers": others}})

    def _drain(self, claim: NodeClaim, deadline: float, now: float) -> bool:
        """Whether a pod is still waited for."""
        state = self._state
        waiting = [
            pod
            for pod in state.pods_on(claim)
            if pods.is_drainable(pod) and now < (pods.deletion_time(pod) or now) + state.timings.stuck
        ]
        first = min(map(pods.tier, waiting), default=None)
        for pod in waiting:
            ends = pods.deletion_time(pod) or now + pod["spec"]["terminationGracePeriodSeconds"]
            if ends > deadline:
                self._queue.force(pod, max(int(deadline - now), 1))
            elif pods.tier(pod) == first and pods.is_active(pod) and not state.is_protected(pod):
                self._queue.add(pod)
        return bool(waiting)

    def _terminate(self, claim: NodeClaim, now: float) -> bool:
        """Whether the instance is gone."""
        if claim.terminating and now < claim.next_look:
            return False
        claim.terminating = True
        gone = self._state.provider.terminate(claim.instance.id)
        claim.next_look = now if gone else now + self._state.timings.instance_poll
        return gone

    def _patch(self, node: Json, patch: Json) -> None:
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        self._api.patch(_path(node), patch | {"metadata": patch["metadata"] | version})


def _changes(claim: NodeClaim, node: Json) -> Json | None:
    metadata, taints = node["metadata"], node["spec"].get("taints", [])
    labels = {REGISTERED: "true"}
    if is_ready(node) and not has_taint(node, "node.kubernetes.io/not-ready"):
        labels[INITIALIZED] = "true"
    if claim.deleted_at:
        labels[EXCLUDED] = "karpenter"
    if labels.items() <= metadata["labels"].items() and (DISRUPTED in taints) == claim.leaving:
        return None
    return {
        "metadata": {"labels": labels, "finalizers": sorted({*metadata.get("finalizers", []), FINALIZER})},
        "spec": {"taints": [taint for taint in taints if taint != DISRUPTED] + [DISRUPTED] * claim.leaving},
    }


def _path(node: Json) -> str:
    return f"/api/v1/nodes/{node['metadata']['name']}"
