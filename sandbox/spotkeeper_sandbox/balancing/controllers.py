"""The AWS Load Balancer Controller and Kubernetes' service controller: targets, and readiness gates."""

import math
import time
from contextlib import suppress

from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.values import Json
from spotkeeper_sandbox.balancing import gates, targets
from spotkeeper_sandbox.balancing.view import View
from spotkeeper_sandbox.cloud import Cloud


class Controllers:
    def __init__(self, cloud: Cloud, api: Api, view: View, gate_poll: float) -> None:
        self.classics: list[str] = []  # the balancers that the service controller keeps
        self._cloud, self._api, self._view, self._gate_poll = cloud, api, view, gate_poll
        self._polled_at: dict[str, float] = {}  # by target group

    def reconcile(self) -> None:
        for name in self.classics:
            self._register_only(name, targets.of_classic(self._view))
        for binding in self._view.bindings:
            self._reconcile_binding(binding)

    def _reconcile_binding(self, binding: Json) -> None:
        """A new target's gate is closed, even one that was open. Health is read at a change or a poll."""
        arn, now = binding["spec"]["targetGroupARN"], time.monotonic()
        wanted = targets.of_binding(binding, self._view)
        before = self._register_only(arn, wanted)
        if before == wanted and now < self._polled_at.get(arn, -math.inf) + self._gate_poll:
            return
        self._polled_at[arn] = now
        with self._cloud.balancers() as balancers:
            healthy = {id for id in wanted if balancers.get(arn).state(id, balancers.now) == "healthy"}
        for address, pod in self._view.pods.items():
            if address in healthy or address in wanted - before:
                with suppress(ClusterError):  # it is gone, or the next poll tries again
                    gates.set_gate(self._api, pod, binding, address in healthy)

    def _register_only(self, balancer: str, wanted: set[str]) -> set[str]:
        """Gives the targets that it had."""
        with self._cloud.balancers() as balancers:
            before = balancers.get(balancer).registered
            for target in before - wanted:
                balancers.deregister([balancer], target)
            for target in wanted - before:
                balancers.register([balancer], target)
        return before
