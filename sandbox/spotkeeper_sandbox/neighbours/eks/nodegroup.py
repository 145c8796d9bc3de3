"""One managed node group's nodes, and how EKS drains them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from spotkeeper.kube.client import ClusterError
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import Cloud
from spotkeeper_sandbox.cluster.objects import belongs_to_node, is_ready
from spotkeeper_sandbox.neighbours.client import Client
from spotkeeper_sandbox.neighbours.eks.values import NODEGROUP, EksTimings
from spotkeeper_sandbox.neighbours.objects import instance_of
from spotkeeper_sandbox.neighbours.tasks import Steps, Tasks

T = TypeVar("T")


@dataclass(frozen=True)
class NodeGroup:
    name: str
    group: str  # its Auto Scaling group
    cloud: Cloud
    client: Callable[[], Client]
    tasks: Tasks
    timings: EksTimings

    def call(self, operation: str, **params: object) -> None:
        self.cloud.call("autoscaling", operation, {"AutoScalingGroupName": self.group, **params})

    def nodes(self) -> dict[str, Json]:
        """By instance."""
        return {instance_of(node): node for node in self.client().nodes(f"{NODEGROUP}={self.name}")}

    def ready(self) -> set[str]:
        with suppress(ClusterError):
            return {instance for instance, node in self.nodes().items() if is_ready(node)}
        return set()

    def pods(self, node: str) -> list[Json]:
        return [pod for pod in self.client().pods(node) if not belongs_to_node(pod)]

    def wait_for(self, check: Callable[[], bool], deadline: float) -> Steps[bool]:
        return self.tasks.wait_for(check, deadline, self.timings.poll)

    def patiently(self, work: Callable[[], T]) -> Steps[T]:
        """Through an outage of the API server."""
        while True:
            with suppress(ClusterError):
                return work()
            yield self.timings.poll

    def drain(self, instance_id: str, deadline: float) -> Steps[bool]:
        """False if time ran out with pods on the node. A pod that is refused holds up those after it."""
        while self.cloud.instance(instance_id).alive:
            with suppress(ClusterError):
                node = self.nodes().get(instance_id)
                if node and not node["spec"].get("unschedulable"):
                    self.client().patch(node["metadata"]["name"], unschedulable=True)
                if not node or not (pods := self.pods(node["metadata"]["name"])):
                    break
                for pod in pods:
                    if "deletionTimestamp" not in pod["metadata"]:
                        yield from self._evict(pod, instance_id, deadline)
            if self.cloud.clock.now() >= deadline:
                return False
            yield self.timings.poll
        return True

    def _evict(self, pod: Json, instance_id: str, deadline: float) -> Steps[None]:
        while self.cloud.instance(instance_id).alive and self.cloud.clock.now() < deadline:
            yield from self.client().turn(self.timings.eviction_gap)
            if self.client().evict(pod).accepted:
                return
            yield min(self.timings.eviction_retry, deadline - self.cloud.clock.now())
