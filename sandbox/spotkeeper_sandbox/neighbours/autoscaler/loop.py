"""The scan: buy for pods that fit nowhere, and remove nodes that have long been unneeded."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Self

from spotkeeper.kube.client import ClusterError
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.neighbours.autoscaler import rules, values
from spotkeeper_sandbox.neighbours.autoscaler.provider import Provider
from spotkeeper_sandbox.neighbours.autoscaler.scale_down import Planner
from spotkeeper_sandbox.neighbours.autoscaler.scale_up import Orchestrator
from spotkeeper_sandbox.neighbours.autoscaler.simulation import Host, Pod, place
from spotkeeper_sandbox.neighbours.autoscaler.values import AutoscalerTimings, ScaleDown
from spotkeeper_sandbox.neighbours.client import Client, Eviction
from spotkeeper_sandbox.neighbours.objects import is_unschedulable
from spotkeeper_sandbox.neighbours.tasks import Steps
from spotkeeper_sandbox.sandbox import CLUSTER, Sandbox


class ClusterAutoscaler:
    """`with ClusterAutoscaler(sandbox) as autoscaler:` scales every group of the cluster, or `groups`."""

    def __init__(
        self,
        sandbox: Sandbox,
        timings: AutoscalerTimings | None = None,
        *,
        groups: Collection[str] | None = None,
        cluster: str = CLUSTER,
    ) -> None:
        self.timings = timings or AutoscalerTimings()
        self.evictions: list[Eviction] = []
        self._clock, self._tasks = sandbox.cloud.clock, sandbox.new_tasks()
        self._client = Client(sandbox.clusters[cluster], values.USER, self._clock, self.evictions)
        self._provider = Provider(sandbox.cloud, cluster, groups)
        self._up = Orchestrator(self._provider, self._clock, self.timings)
        self._down = Planner(self._client, self._provider, self._tasks, self.timings)
        self.scale_ups = self._up.scale_ups
        self.scale_downs = self._down.scale_downs  # as they end, well or not

    def __enter__(self) -> Self:
        self._tasks.start(self._run())
        return self

    def __exit__(self, *_: object) -> None:
        self._tasks.close()

    @property
    def failures(self) -> list[str]:
        failed = [f"{each.node} stays: {each.failure}" for each in self.scale_downs if each.failure]
        return self._up.failures + failed

    def scale_down(self, node: str) -> Future[ScaleDown]:
        """Start now, as if the node had long been unneeded. Its pods and its group's minimum still count."""
        self._provider.refresh()
        hosts = _hosts(self._client.nodes(), self._client.pods())
        host = next((each for each in hosts if each.node.name == node), None)
        if not host or not (group := self._provider.group_of(host.node.instance_id)):
            raise AwsError("ValidationError", f"{node} is not a node of a group that the autoscaler scales")
        if obstacle := self._down.obstacle(host, group):
            raise AwsError("ValidationError", f"the autoscaler would not remove {node}: {obstacle}")
        return self._down.remove(host)

    def _run(self) -> Steps[None]:
        while True:
            with suppress(ClusterError, AwsError):  # the next scan tries again
                self._scan()
            yield self.timings.scan

    def _scan(self) -> None:
        if self._clock.now() >= self._provider.read_at + self.timings.cache:
            self._up.refresh()
        nodes, pods = self._client.nodes(), self._client.pods()
        hosts = _hosts(nodes, pods)
        pending = [Pod.parse(pod) for pod in pods if rules.counts(pod) and is_unschedulable(pod)]
        # Every pod that is still on a node under drain needs a place, whether or not it has a successor.
        draining = [pod for host in hosts if host.node.name in self._down.removing for pod in host.workload()]
        pending = [pod for pod in pending + draining if "deletionTimestamp" not in pod.raw["metadata"]]
        staying = [host for host in hosts if host.node.name not in self._down.removing]
        hosts, left = place(pending, [*staying, *self._up.upcoming(hosts, nodes)])
        if left and all(rules.age(pod.raw, self._clock.now()) < self.timings.new_pods for pod in left):
            return
        if left:
            self._up.buy(left, hosts)
        grown_at = self.scale_ups[-1].time if self.scale_ups else -math.inf
        self._down.update(hosts, {node["metadata"]["name"]: node for node in nodes}, grown_at)


def _hosts(nodes: Sequence[Json], pods: Sequence[Json]) -> list[Host]:
    """A pod that waits for those that it has preempted counts as on its node."""
    on = defaultdict(list)
    for pod in filter(rules.counts, pods):
        if node := pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName"):
            on[node].append(Pod.parse(pod))
    return [Host(Node.parse(node), tuple(on[node["metadata"]["name"]])) for node in nodes]
