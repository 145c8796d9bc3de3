"""The objects that load balancers depend on, as the API server tells of them."""

import time
from collections.abc import Iterator

from spotkeeper.values import Json
from spotkeeper_sandbox.balancing import bindings
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.neighbours.objects import instance_of

Name = tuple[str, str]  # a namespace, and a name in it


class View:
    def __init__(self, plane: ControlPlane) -> None:
        self.deleted_at: dict[str, float] = {}  # of each pod by its UID, on the monotonic clock
        self._pods = plane.mirror("/api/v1/pods", self._pod_changed)
        paths = (
            "/api/v1/nodes",
            "/api/v1/services",
            "/apis/discovery.k8s.io/v1/endpointslices",
            bindings.PATH,
        )
        others = [plane.mirror(path, lambda *_: None) for path in paths]
        self._nodes, self._services, self._slices, self._bindings = others
        self._mirrors = [self._pods, *others]
        for mirror in self._mirrors:
            mirror.start()

    def close(self) -> None:
        for mirror in self._mirrors:
            mirror.close()

    @property
    def bindings(self) -> list[Json]:
        return list(self._bindings.objects.values())

    @property
    def services(self) -> dict[Name, Json]:
        found = list(self._services.objects.values())
        return {(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in found}

    @property
    def nodes(self) -> dict[str, Json]:
        return {node["metadata"]["name"]: node for node in list(self._nodes.objects.values())}

    @property
    def instances(self) -> dict[str, Json]:
        """The Nodes that have one, by instance id."""
        return {instance_of(node): node for node in self.nodes.values() if instance_of(node)}

    @property
    def pods(self) -> dict[str, Json]:
        """By address."""
        found = list(self._pods.objects.values())
        return {pod["status"]["podIP"]: pod for pod in found if "podIP" in pod["status"]}

    def endpoints(self, service: Name) -> Iterator[Json]:
        for each in list(self._slices.objects.values()):
            meta = each["metadata"]
            if (meta["namespace"], meta.get("labels", {}).get("kubernetes.io/service-name")) == service:
                yield from each.get("endpoints") or ()

    def _pod_changed(self, _: Json | None, pod: Json | None) -> None:
        if pod and "deletionTimestamp" in pod["metadata"]:
            self.deleted_at.setdefault(pod["metadata"]["uid"], time.monotonic())
