"""Running instances boot into Nodes, and a dead instance takes its pods with it."""

import base64
import math
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter

from spotkeeper.kube.client import ClusterError
from spotkeeper_sandbox.cloud import Cloud
from spotkeeper_sandbox.cloud.values import Ending, Instance
from spotkeeper_sandbox.cluster.objects import belongs_to_node
from spotkeeper_sandbox.cluster.plane import ControlPlane, unless_gone

# Kubernetes takes 50 s to miss a silent node, and its cloud controller then deletes the Node.
FORGET_SECONDS = 60


@dataclass(frozen=True)
class Casualty:
    """A pod that was still running when its instance ended."""

    pod: str  # namespace/name
    instance_id: str
    ending: Ending | None


@dataclass
class _Joined:
    plane: ControlPlane
    name: str
    died_at: float | None = None


class Nodes:
    """`boot` is from launch to Ready, and `math.inf` for never. All settings may be changed at any time."""

    def __init__(self, cloud: Cloud, planes: Mapping[str, ControlPlane], boot: float) -> None:
        self.boot = boot
        self.pods = 110
        self.name_of: Callable[[Instance], str] = attrgetter("private_dns")
        self.never_join: set[str] = set()  # instance ids
        self.killed: list[Casualty] = []  # DaemonSet pods aside, which are meant to stay to the end
        self._cloud = cloud
        self._planes = planes
        self._joined: dict[str, _Joined] = {}
        self._lock = threading.Lock()

    def tick(self, booted: frozenset[str] = frozenset()) -> None:
        """Do all that has fallen due. The instances in `booted` join without waiting, and are Ready."""
        with self._lock, ThreadPoolExecutor(32) as workers:
            steps = [
                workers.submit(_patiently, step, instance)
                for instance in self._cloud.instances()
                if (step := self._next_step(instance, instance.id in booted))
            ]
        for done in steps:
            done.result()
        for joined in filter(None, map(self._joined.get, booted)):
            if joined.plane.real_nodes:
                joined.plane.await_node(joined.name)

    def _next_step(self, instance: Instance, booted: bool) -> Callable[[Instance], None] | None:
        now, joined = self._cloud.clock.now(), self._joined.get(instance.id)
        if not joined:
            due = booted or now >= instance.launched_at + self.boot
            able = instance.state == "running" and instance.id not in self.never_join
            return self._join if due and able and self._plane_of(instance) else None
        if joined.died_at is None:
            return None if instance.alive else self._die
        return self._forget if now >= joined.died_at + FORGET_SECONDS else None

    def _plane_of(self, instance: Instance) -> ControlPlane | None:
        for name, plane in list(self._planes.items()):
            if (
                f"kubernetes.io/cluster/{name}" in instance.tags
                or instance.tags.get("eks:cluster-name") == name
            ):
                return plane
        return None

    def _join(self, instance: Instance) -> None:
        plane, name = self._plane_of(instance), self.name_of(instance)
        assert plane
        # Less what EKS keeps back for the system.
        cpu, memory = f"{instance.vcpus * 995 - 60}m", f"{instance.memory_mib * 7 // 8}Mi"
        labels = _labels(instance, self._cloud.region)
        # A real node takes seconds to turn Ready, and no other instance's end may wait for that.
        with unless_gone():  # a reply may have been lost
            plane.add_node(name, cpu, memory, self.pods, labels, instance.provider_id, not plane.real_nodes)
        self._joined[instance.id] = _Joined(plane, name)

    def _die(self, instance: Instance) -> None:
        joined = self._joined[instance.id]
        ago = max(0, self._cloud.clock.now() - (instance.reclaim_at or math.inf))
        self.killed += [
            Casualty("{namespace}/{name}".format(**pod["metadata"]), instance.id, instance.ending)
            for pod in joined.plane.kill_node(joined.name, ago)
            if not belongs_to_node(pod)
        ]
        joined.died_at = self._cloud.clock.now()

    def _forget(self, instance: Instance) -> None:
        joined = self._joined[instance.id]
        with unless_gone():
            joined.plane.api.delete(f"/api/v1/nodes/{joined.name}")
        del self._joined[instance.id]


def user_data(labels: Mapping[str, str]) -> str:
    """For a launch template whose instances are to join with these labels."""
    pairs = ",".join(f"{key}={value}" for key, value in labels.items())
    return base64.b64encode(f"#!/bin/sh\nexec kubelet --node-labels={pairs}\n".encode()).decode()


def _patiently(step: Callable[[Instance], None], instance: Instance) -> None:
    with suppress(ClusterError):  # the API server is down, and the next tick tries again
        step(instance)


def _labels(instance: Instance, region: str) -> dict[str, str]:
    labels = {
        "topology.kubernetes.io/region": region,
        "topology.kubernetes.io/zone": instance.zone,
        "node.kubernetes.io/instance-type": instance.instance_type,
    }
    if nodegroup := instance.tags.get("eks:nodegroup-name"):
        labels["eks.amazonaws.com/nodegroup"] = nodegroup
        labels["eks.amazonaws.com/capacityType"] = instance.market.upper().replace("-", "_")
    with suppress(ValueError):  # user data may be anything
        script = base64.b64decode(instance.template.get("UserData", "")).decode()
        for pairs in re.findall(r"--node-labels=([\w./=,-]+)", script):
            labels |= dict(pair.split("=") for pair in pairs.split(","))
    return labels
