"""What a drainer does to a cluster, as a user of its own with only the rights of a drainer."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from spotkeeper.clock import Clock
from spotkeeper.kube.client import ClusterError, despite_conflicts
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.kubelet import pod_path
from spotkeeper_sandbox.cluster.plane import ControlPlane, unless_gone
from spotkeeper_sandbox.neighbours.objects import name_of
from spotkeeper_sandbox.neighbours.tasks import Steps
from spotkeeper_sandbox.waiting import until

_READ = ["get", "list"]
_RULES = [
    {"apiGroups": [""], "resources": ["nodes"], "verbs": [*_READ, "patch"]},
    {"apiGroups": [""], "resources": ["pods"], "verbs": [*_READ, "delete"]},
    {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
    {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": _READ},
]


@dataclass(frozen=True)
class Eviction:
    """One request to evict."""

    pod: str  # namespace/name
    node: str
    time: float
    status: int  # 201, the status of the refusal, or 0 for no answer
    message: str = ""

    @property
    def accepted(self) -> bool:
        return self.status in (201, 404)


class Client:
    """`evictions` is the list that it records in."""

    def __init__(self, plane: ControlPlane, user: str, clock: Clock, evictions: list[Eviction]) -> None:
        rbac = "rbac.authorization.k8s.io"
        named = {"apiVersion": f"{rbac}/v1", "metadata": {"name": f"sandbox:{user}"}}
        role = {"apiGroup": rbac, "kind": "ClusterRole", "name": f"sandbox:{user}"}
        subjects = [{"apiGroup": rbac, "kind": "User", "name": user}]
        plane.apply(
            named | {"kind": "ClusterRole", "rules": _RULES},
            named | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects},
        )
        self.api = plane.api_as(user)
        until(self._is_authorized, f"the rights of {user}", timeout=10, every=0.01)
        self._clock, self._evictions = clock, evictions
        self._free_at = 0.0
        self._lock = threading.Lock()

    def _is_authorized(self) -> bool:
        try:
            return bool(self.api.get("/api/v1/nodes", limit=1))
        except ClusterError as error:
            if error.status != 403:
                raise
            return False

    def nodes(self, labels: str = "") -> list[Json]:
        return list(self.api.items("/api/v1/nodes", labelSelector=labels))

    def pods(self, node: str | None = None) -> list[Json]:
        return list(self.api.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}" if node else ""))

    def turn(self, gap: float, burst: int = 1) -> Steps[None]:
        """Waits as a client's rate limit makes it: `burst` requests at once, then one each `gap`."""
        with self._lock:
            now = self._clock.now()
            self._free_at = max(self._free_at, now) + gap
            wait = self._free_at - now - burst * gap
        if wait > 0.001:
            yield wait

    def evict(self, pod: Json, version: str = "v1", **options: object) -> Eviction:
        metadata = {key: pod["metadata"][key] for key in ("namespace", "name")}
        body = {"apiVersion": f"policy/{version}", "kind": "Eviction", "metadata": metadata}
        time, status, message = self._clock.now(), 201, ""
        try:
            self.api.create(f"{pod_path(pod)}/eviction", body | {"deleteOptions": options or None})
        except ClusterError as error:
            status, message = error.status, error.body.get("message", str(error))
        self._evictions.append(made := Eviction(name_of(pod), pod["spec"]["nodeName"], time, status, message))
        return made

    def taint(self, node: str, key: str, value: str, effect: str, **spec: object) -> None:
        taint = {"key": key, "value": value, "effect": effect}
        self._retaint(node, key, lambda found: found or [taint], spec)

    def untaint(self, node: str, key: str, **spec: object) -> None:
        self._retaint(node, key, lambda _: [], spec)

    def patch(self, node: str, labels: Mapping[str, str | None] | None = None, **spec: object) -> None:
        with unless_gone():
            self.api.patch(
                f"/api/v1/nodes/{node}", {"metadata": {"labels": dict(labels or {})}, "spec": spec}
            )

    @despite_conflicts
    def _retaint(self, node: str, key: str, change: Callable[[list[Json]], list[Json]], spec: Json) -> None:
        path = f"/api/v1/nodes/{node}"
        if found := self.api.find(path):
            taints = found["spec"].get("taints", [])
            kept = [each for each in taints if each["key"] != key]
            changed = kept + change([each for each in taints if each["key"] == key])
            version = {"resourceVersion": found["metadata"]["resourceVersion"]}
            self.api.patch(path, {"metadata": version, "spec": {"taints": changed, **spec}})
