"""One node's scale-down: taint, evict, wait and terminate, or give up and put the node back."""

from contextlib import suppress
from dataclasses import dataclass

from spotkeeper.kube.client import ClusterError
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.cluster.kubelet import pod_path
from spotkeeper_sandbox.cluster.objects import belongs_to_node
from spotkeeper_sandbox.neighbours.autoscaler import rules
from spotkeeper_sandbox.neighbours.autoscaler.provider import Provider
from spotkeeper_sandbox.neighbours.autoscaler.values import (
    ANNOTATION,
    REQUEST_BURST,
    AutoscalerTimings,
    ScaleDown,
)
from spotkeeper_sandbox.neighbours.client import Client
from spotkeeper_sandbox.neighbours.objects import AUTOSCALER_TAINT, name_of, owned_by
from spotkeeper_sandbox.neighbours.tasks import Steps, Tasks


@dataclass(frozen=True)
class Actuator:
    client: Client
    provider: Provider
    tasks: Tasks
    timings: AutoscalerTimings

    def budgets(self) -> list[Json]:
        return list(self.client.api.items("/apis/policy/v1/poddisruptionbudgets"))

    def remove(self, node: str, instance_id: str, drain: bool) -> Steps[ScaleDown]:
        began = self.tasks.clock.now()
        try:
            self.client.taint(node, AUTOSCALER_TAINT, str(int(began)), "NoSchedule", unschedulable=True)
            yield self.timings.after_taint
            failure = yield from self._empty(node, drain)
            if not failure:
                self.provider.terminate(instance_id)
        except (ClusterError, AwsError) as error:
            failure = str(error)
        if failure:
            with suppress(ClusterError):  # it uncordons, whoever else had cordoned
                self.client.untaint(node, AUTOSCALER_TAINT, unschedulable=None)
        return ScaleDown(node, began, self.tasks.clock.now(), failure or "")

    def _empty(self, node: str, drain: bool) -> Steps[str | None]:
        """Gives why it could not. The rules are asked once more after the taint, and then never again."""
        now = self.tasks.clock.now()
        pods = list(filter(rules.counts, self.client.pods(node)))
        workload = [pod for pod in pods if not belongs_to_node(pod)]
        if obstacle := rules.obstacle(workload, self.budgets(), now):
            return obstacle
        if workload and not drain:
            return "the node is not empty"
        evicted = workload + [pod for pod in pods if _is_evicted_daemon(pod, drain)]
        refusals = yield from self.tasks.together([self._evict(pod, now) for pod in evicted])
        if failures := [each for each in refusals[: len(workload)] if each]:
            return "; ".join(failures)
        patience = self.tasks.clock.now() + self.timings.termination + self.timings.headroom
        gone = yield from self.tasks.wait_for(
            lambda: all(map(self._is_gone, workload)), patience, self.timings.poll
        )
        return None if gone else "pods remain after the timeout"

    def _evict(self, pod: Json, began: float) -> Steps[str | None]:
        grace = int(min(pod["spec"].get("terminationGracePeriodSeconds", 30), self.timings.termination))
        while True:
            yield from self.client.turn(self.timings.request_gap, REQUEST_BURST)
            if (eviction := self.client.evict(pod, "v1beta1", gracePeriodSeconds=grace)).accepted:
                return None
            yield self.timings.eviction_retry
            if self.tasks.clock.now() >= began + self.timings.eviction:
                return f"{name_of(pod)} could not be evicted in time: {eviction.message}"

    def _is_gone(self, pod: Json) -> bool:
        with suppress(ClusterError):
            found = self.client.api.find(pod_path(pod))
            return not found or found["spec"].get("nodeName") != pod["spec"]["nodeName"]
        return False


def _is_evicted_daemon(pod: Json, by_default: bool) -> bool:
    setting = pod["metadata"].get("annotations", {}).get(f"{ANNOTATION}enable-ds-eviction")
    return owned_by(pod, "DaemonSet") and (setting == "true" or (by_default and setting != "false"))
