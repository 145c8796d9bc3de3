"""Measures what a disruption costs, from the API server's own word on each pod."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.objects import is_serving, selects

if TYPE_CHECKING:
    from spotkeeper_sandbox.cluster.plane import ControlPlane


@dataclass
class Workload:
    selector: Json
    replicas: int
    serving: set[str] = field(default_factory=set)
    fewest: int = 0
    most: int = 0
    outages: int = 0  # how often it fell to no serving replica
    seconds_at_zero: float = 0
    replica_seconds_lost: float = 0
    counted_until: float = 0

    def count(self, now: float) -> None:
        seconds, self.counted_until = now - self.counted_until, now
        self.replica_seconds_lost += seconds * max(0, self.replicas - len(self.serving))
        if self.replicas and not self.serving:
            self.seconds_at_zero += seconds


class Meter:
    """Follows the Deployments and StatefulSets that exist on entry, at the size that they have then.

    A pod counts while it is Ready, not terminating and matched by the workload's selector, whoever owns it.
    """

    def __init__(self, plane: "ControlPlane", namespace: str | None = None) -> None:
        scope = f"/namespaces/{namespace}" if namespace else ""
        self.workloads: dict[str, Workload] = {}  # by "namespace/name"
        self._by_label: dict[tuple[str, tuple[str, str] | None], list[Workload]] = defaultdict(list)
        for kind in ("deployments", "statefulsets"):
            for item in plane.api.items(f"/apis/apps/v1{scope}/{kind}"):
                workload = Workload(item["spec"]["selector"], item["spec"]["replicas"])
                self.workloads["{namespace}/{name}".format(**item["metadata"])] = workload
                label = max(workload.selector.get("matchLabels", {}).items(), default=None)
                self._by_label[item["metadata"]["namespace"], label].append(workload)
        self._lock = threading.Lock()
        self._running = False
        self._pods = plane.mirror(f"/api/v1{scope}/pods", self._changed)

    def __enter__(self) -> Self:
        self._pods.start()
        with self._lock:
            self._running = True
            for workload in self.workloads.values():
                workload.counted_until = time.monotonic()
                workload.fewest = workload.most = len(workload.serving)
                workload.outages = int(workload.replicas > 0 and not workload.serving)
        return self

    def __exit__(self, *_: object) -> None:
        self._pods.close()
        self._count()
        self._running = False

    @property
    def replica_seconds_lost(self) -> float:
        self._count()
        return sum(workload.replica_seconds_lost for workload in self.workloads.values())

    @property
    def outages(self) -> dict[str, int]:
        """The workloads that had a moment with no serving replica, and how many such moments."""
        return {name: workload.outages for name, workload in self.workloads.items() if workload.outages}

    def _count(self) -> None:
        with self._lock:
            if self._running:
                now = time.monotonic()
                for workload in self.workloads.values():
                    workload.count(now)

    def _changed(self, before: Json | None, pod: Json | None) -> None:
        uid = (pod or before or {})["metadata"]["uid"]
        was, now = self._served_by(before), self._served_by(pod)
        with self._lock:
            for key in was.keys() ^ now.keys():
                workload = now.get(key) or was[key]
                if self._running:
                    workload.count(time.monotonic())
                workload.serving ^= {uid}
                workload.fewest = min(workload.fewest, len(workload.serving))
                workload.most = max(workload.most, len(workload.serving))
                workload.outages += not workload.serving

    def _served_by(self, pod: Json | None) -> dict[int, Workload]:
        if not (pod and is_serving(pod)):
            return {}
        labels = pod["metadata"].get("labels", {})
        return {
            id(workload): workload
            for label in [None, *labels.items()]
            for workload in self._by_label.get((pod["metadata"]["namespace"], label), [])
            if selects(workload.selector, labels)
        }
