"""Karpenter's controllers on one thread, and what a test holds of them."""

import logging
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import cycle
from typing import Self

from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import ClusterError
from spotkeeper.values import Json, Market
from spotkeeper_sandbox.cloud.values import Instance
from spotkeeper_sandbox.neighbours.karpenter.disruption import Disruption, Reason
from spotkeeper_sandbox.neighbours.karpenter.evictions import EvictionQueue
from spotkeeper_sandbox.neighbours.karpenter.install import installed
from spotkeeper_sandbox.neighbours.karpenter.lifecycle import Lifecycle
from spotkeeper_sandbox.neighbours.karpenter.pods import is_active
from spotkeeper_sandbox.neighbours.karpenter.provider import ROLE, Provider
from spotkeeper_sandbox.neighbours.karpenter.provisioning import Provisioner
from spotkeeper_sandbox.neighbours.karpenter.settings import NodePool, Timings, Version
from spotkeeper_sandbox.neighbours.karpenter.state import NodeClaim, State
from spotkeeper_sandbox.neighbours.objects import owned_by
from spotkeeper_sandbox.sandbox import CLUSTER, Sandbox
from spotkeeper_sandbox.waiting import until

TICK_SECONDS = 0.02
AUTO_MODE_LABELS = {"eks.amazonaws.com/compute-type": "auto"}
AUTO_MODE_RESTRICTED = ("eks.amazonaws.com/capacityType", "eks.amazonaws.com/nodegroup")
AUTO_MODE_GRACE = 24 * 3600
_ENDED = ("stopping", "stopped", "shutting-down", "terminated")


class Karpenter:
    """`with Karpenter(sandbox) as karpenter:` runs it with one NodePool, on the real clock.

    queue      whether it has its interruption queue; without, it ignores spot warnings
    auto_mode  EKS Auto Mode's label, node names and termination grace period
    version    the release whose treatment of do-not-disrupt it has

    To read: `launched` instances, ids that it `terminated`, launches that `failed`, its `evictions`,
    and the nodes that it `disrupted` by choice.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        pool: NodePool | None = None,
        timings: Timings | None = None,
        *,
        queue: bool = True,
        auto_mode: bool = False,
        version: Version = (1, 14),
        cluster: str = CLUSTER,
    ) -> None:
        pool, timings = pool or NodePool(), timings or Timings()
        if auto_mode:
            grace = pool.termination_grace or AUTO_MODE_GRACE
            pool = replace(pool, labels={**pool.labels, **AUTO_MODE_LABELS}, termination_grace=grace)
            pool = replace(pool, restricted=AUTO_MODE_RESTRICTED)
        self._sandbox, self._plane = sandbox, sandbox.clusters[cluster]
        self._has_queue, self._auto_mode = queue or auto_mode, auto_mode
        self._messages: deque[Json] = deque()
        self._changes: deque[tuple[Json | None, Json | None]] = deque()
        provider = Provider(sandbox, cluster, pool, timings)
        self._state = State(
            self._plane, provider, pool, timings, version, lambda *change: self._changes.append(change)
        )
        self._provisioner, self._disruption = Provisioner(self._state), Disruption(self._state)
        self._zones = cycle(provider.subnets)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self.launched, self.terminated, self.failed = provider.launched, provider.terminated, provider.failed
        self.disrupted = self._disruption.disrupted

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            api = exits.enter_context(installed(self._plane))
            for mirror in self._state.mirrors:
                mirror.start()
                exits.callback(mirror.close)
            exits.callback(self._state.workers.shutdown)
            queue = EvictionQueue(api, self._state)
            exits.callback(queue.close)
            self.evictions, self._lifecycle = queue.attempts, Lifecycle(api, self._state, queue)
            if self._has_queue:
                exits.callback(self._sandbox.cloud.subscribe(self._messages.append))
            if self._auto_mode:
                nodes, usual = self._sandbox.nodes, self._sandbox.nodes.name_of
                nodes.name_of = lambda each: each.id if each.launched_by == ROLE else usual(each)
                exits.callback(setattr, nodes, "name_of", usual)
            thread = threading.Thread(target=self._run, name="karpenter", daemon=True)
            thread.start()
            exits.callback(thread.join)
            exits.callback(self._stopped.set)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def add_nodes(
        self, count: int, market: str = Market.SPOT, instance_type: str | None = None
    ) -> list[Instance]:
        """Initialized nodes with no wait for a boot, in each zone by turns."""
        state, cloud = self._state, self._sandbox.cloud
        kind = instance_type or state.pool.types[0]
        with self._lock:
            tries = [
                state.launch([state.provider.offering(kind, next(self._zones), market)]) for _ in range(count)
            ]
        if len(claims := list(filter(None, tries))) < count:
            raise SpotkeeperError(f"Karpenter could not launch {kind}: {self.failed[-1]}")
        ids = frozenset(claim.instance.id for claim in claims)
        until(lambda: all(cloud.instance(each).state == "running" for each in ids), "the instances to run")
        self._sandbox.nodes.tick(booted=ids)
        until(lambda: all(claim.initialized for claim in claims), "the nodes to be initialized")
        return [cloud.instance(claim.instance.id) for claim in claims]

    def nodes(self) -> dict[str, Instance]:
        """Its instances that it has not let go of yet, by Node name, or by id while they have no Node."""
        with self._lock:
            return {self._state.name(claim): claim.instance for claim in self._state.claims}

    def consolidate(self, node: str) -> None:
        """Start now, whatever the price and the NodePool's budget. What protects a pod still holds."""
        disruption = self._disruption
        with self._lock:
            (claim,) = (each for each in self._state.claims if self._state.name(each) == node)
            obstacle = disruption.obstacle(claim, Reason.UNDERUTILIZED)
            if obstacle or not (simulation := disruption.simulate_removal(claim)):
                raise SpotkeeperError(
                    f"Karpenter leaves {node} alone: {obstacle or 'its pods find no place'}"
                )
            disruption.start(claim, Reason.UNDERUTILIZED, simulation, time.time())

    def consolidate_after(self, seconds: float) -> None:
        """Change the NodePool's setting, as when a scene has been laid out under `math.inf`."""
        self._state.pool = replace(self._state.pool, consolidate_after=seconds)

    def drift(self) -> None:
        """As a new image does: every present node is to be replaced, within the NodePool's budget."""
        with self._lock:
            for claim in self._state.claims:
                claim.drifted = True

    def _run(self) -> None:
        while not self._stopped.wait(TICK_SECONDS):
            try:
                with self._lock:
                    self._step(time.time())
            except Exception:
                logging.getLogger(__name__).exception("the model of Karpenter failed in a step")

    def _step(self, now: float) -> None:
        while self._messages:
            self._hear(self._messages.popleft())
        while self._changes:
            self._see(*self._changes.popleft(), now)

        def reconcile(claim: NodeClaim) -> None:
            with suppress(ClusterError):
                self._lifecycle.step(claim, now)

        claims = list(self._state.claims)
        tainting = [each for each in claims if each.deleted_at and each.draining_since is None]
        list(self._state.workers.map(reconcile, tainting))
        for claim in (each for each in claims if each not in tainting):  # these seldom make a call
            reconcile(claim)
        self._provisioner.step(now)
        self._disruption.step(now)

    def _hear(self, event: Json) -> None:
        """A rebalance recommendation changes nothing, and a warning sets no deadline."""
        detail, warned = event["detail"], event["detail-type"] == "EC2 Spot Instance Interruption Warning"
        ids = [
            detail.get("instance-id"),
            *(each["entityValue"] for each in detail.get("affectedEntities", [])),
        ]
        if warned or detail.get("state") in _ENDED or detail.get("eventTypeCategory") == "scheduledChange":
            for claim in self._state.claims:
                if claim.instance.id in ids:
                    self._interrupt(claim, warned)

    def _interrupt(self, claim: NodeClaim, warned: bool) -> None:
        if warned:
            self._state.provider.avoid(claim.instance.instance_type, claim.instance.zone, Market.SPOT)
        claim.delete()

    def _see(self, before: Json | None, after: Json | None, now: float) -> None:
        if after is None:
            return
        self._provisioner.notice(after["metadata"]["uid"])
        node = after["spec"].get("nodeName")
        same = before and (before["spec"].get("nodeName"), is_active(before)) == (node, is_active(after))
        if node and not same and not owned_by(after, "DaemonSet"):
            for claim in self._state.claims:
                if self._state.name(claim) == node:
                    claim.last_pod_event = now
