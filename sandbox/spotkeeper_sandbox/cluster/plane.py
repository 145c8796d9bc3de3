"""One cluster, and what tests and benchmarks do to it."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self
from uuid import uuid4

from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError, Patch
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster.kubelet import NOT_READY_TAINT, Kubelet, mark_unready, node_condition
from spotkeeper_sandbox.cluster.mirror import Listener, Mirror
from spotkeeper_sandbox.cluster.objects import is_serving, selects
from spotkeeper_sandbox.cluster.servers import Servers
from spotkeeper_sandbox.processes import Processes
from spotkeeper_sandbox.real.machines import Machines, api_endpoints
from spotkeeper_sandbox.waiting import until
from spotkeeper_sandbox.web import Request, Server


class ControlPlane:
    """Rates are requests a second. Kubernetes' defaults are 20 for controllers, 50 for the scheduler.

    With `real_nodes`, each node that is added runs a kubelet and containers, and no kubelet is played.
    """

    def __init__(
        self,
        name: str = "sandbox",
        *,
        real_nodes: bool = False,
        pod_start: float = 0,
        pod_stop: float = 0,
        controller_rate: int = 200,
        scheduler_rate: int = 50,
    ) -> None:
        self.name = name
        self.real_nodes = real_nodes
        self._machines: Machines | None = None
        self._pod_seconds = pod_start, pod_stop
        self._rates = controller_rate, scheduler_rate
        # Asked about each bearer token that the API server does not know: gives a username and groups.
        self.authenticate: Callable[[str], Json | None] = lambda token: None
        self._resources: dict[tuple[str, str], Json] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            processes = Processes()
            stack.callback(processes.close)
            if self.real_nodes:
                self._machines = stack.enter_context(Machines(processes))
            reviewer = Server(self._review_token)
            stack.callback(reviewer.close)
            self._servers = servers = Servers(processes, self.name, reviewer.url, self._machines)
            servers.start(*self._rates)
            self.url, self.certificate_authority = servers.url, servers.certificate_authority
            self.api, self.kubeconfig = servers.api("admin"), servers.kubeconfigs["admin"]
            # In the functions' Kubernetes group, so allowed only what the shipped RBAC grants.
            self.member_api, self.member_kubeconfig = servers.api("member"), servers.kubeconfigs["member"]
            if self.real_nodes:
                self.apply(api_endpoints())
            else:
                self.kubelet = Kubelet(self.api, self.mirror, *self._pod_seconds)
                stack.callback(self.kubelet.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def machines(self) -> Machines:
        if not self._machines:
            raise SpotkeeperError(f"the cluster {self.name} has no real nodes; start it with real_nodes=True")
        return self._machines

    @contextmanager
    def api_server_down(self) -> Iterator[None]:
        """Kills the API server, and starts it again on the same port at the end of the block."""
        self._servers.stop("kube-apiserver")
        try:
            yield
        finally:
            self._servers.start_api_server()

    def freeze(self) -> None:
        """Ends the controllers, the scheduler and the kubelet, so that objects stay as they are written."""
        self.kubelet.close()
        for program in ("kube-controller-manager", "kube-scheduler"):
            self._servers.stop(program)

    def restart_controllers(self, rate: int) -> None:
        """With another limit on requests a second, so that a cluster need not be filled at that rate."""
        self._servers.stop("kube-controller-manager")
        self._servers.start_controllers(rate)
        self.add_namespace(f"restarted-{uuid4().hex[:8]}")  # which waits for a controller

    def api_as(self, user: str) -> Api:
        """Impersonates, so that RBAC and webhooks see that user."""
        token = f"Bearer {self._servers.tokens['admin']}"
        return Api(self.url, self._servers.tls, lambda: token, headers=[("Impersonate-User", user)])

    def mirror(self, path: str, listener: Listener) -> Mirror:
        return Mirror(self.url + path, self._servers.tls, self._servers.tokens["admin"], listener)

    def kubectl_command(self, *arguments: str | Path) -> list[str | Path]:
        cache = f"--cache-dir={self.kubeconfig.parent / 'kubectl'}"
        return [self._servers.kubectl, f"--kubeconfig={self.kubeconfig}", cache, *arguments]

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        done = subprocess.run(self.kubectl_command(*arguments), input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise ClusterError(f"kubectl {' '.join(map(str, arguments))}: {done.stderr.strip()}")
        return done.stdout

    def apply(self, *items: Json, namespace: str = "default") -> None:
        """Create or update. `namespace` serves the objects that name none."""
        for item in items:
            version, metadata = item["apiVersion"], item["metadata"]
            root = f"/apis/{version}" if "/" in version else f"/api/{version}"
            resource = self._resource(root, item["kind"])
            scope = f"/namespaces/{metadata.get('namespace', namespace)}" if resource["namespaced"] else ""
            path = f"{root}{scope}/{resource['name']}/{metadata['name']}"
            self.api.patch(path, item, Patch.APPLY, fieldManager="sandbox", force="true")

    def add_namespace(self, name: str) -> str:
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        until(lambda: self.api.find(f"/api/v1/namespaces/{name}/serviceaccounts/default"), every=0.01)
        return name

    def add_node(
        self,
        name: str,
        cpu: str | float = 4,
        memory: str = "16Gi",
        pods: int = 110,
        labels: Mapping[str, str] | None = None,
        provider_id: str | None = None,
        ready: bool = True,
    ) -> str:
        """Returns once a ready Node can take pods. A real one that is not `ready` is still booting."""
        room = {"cpu": str(cpu), "memory": memory, "pods": str(pods)}
        if self.real_nodes:
            self.machines.boot(name, room, labels or {}, provider_id)
        else:
            self._play_node(name, room, labels, provider_id, ready)
        if ready:
            self.await_node(name)
        return name

    def await_node(self, name: str) -> None:
        def takes_pods() -> bool:
            if self.real_nodes and not self.machines.routes_services(name):
                return False
            node = self.api.find(f"/api/v1/nodes/{name}")
            return node is not None and NOT_READY_TAINT not in node["spec"].get("taints", [])

        until(takes_pods, f"the node {name} to be Ready", 120, every=0.1 if self.real_nodes else 0.03)

    def _play_node(
        self, name: str, room: Json, labels: Mapping[str, str] | None, provider_id: str | None, ready: bool
    ) -> None:
        standard = {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
        }
        condition = node_condition(str(ready))
        node = {
            "metadata": {"name": name, "labels": {**standard, **(labels or {})}},
            "spec": {"providerID": provider_id},
            "status": {"capacity": room, "allocatable": room, "conditions": [condition]},
        }
        self.api.create("/api/v1/nodes", node)

    def set_node_ready(self, name: str, status: str = "True") -> None:
        body = {"status": {"conditions": [node_condition(status)]}}
        self.api.patch(f"/api/v1/nodes/{name}/status", body, Patch.STRATEGIC)

    def kill_node(self, name: str, ago: float = 0) -> list[Json]:
        """The machine dies and its Node stays. Gives the pods that were running on it, so long `ago`."""
        if self.real_nodes:
            self.machines.kill(name)
            return self._running(name)  # the node controller will miss it in its own time
        began = time.monotonic()
        with unless_gone():
            self.set_node_ready(name, "Unknown")
        running = self._running(name)
        for pod in running:
            with unless_gone():
                mark_unready(self.api, pod)
        return [pod for pod in running if not self.kubelet.had_exited(pod, ago + time.monotonic() - began)]

    def _running(self, node: str) -> list[Json]:
        return [pod for pod in self.pods(node=node) if pod["status"]["phase"] == "Running"]

    def node(self, name: str) -> Json:
        return self.api.get(f"/api/v1/nodes/{name}")

    def pods(self, labels: str = "", *, node: str | None = None, namespace: str | None = None) -> list[Json]:
        scope = f"/namespaces/{namespace}" if namespace else ""
        fields = "" if node is None else f"spec.nodeName={node}"
        return list(self.api.items(f"/api/v1{scope}/pods", labelSelector=labels, fieldSelector=fields))

    def serving(
        self, labels: str = "", *, node: str | None = None, namespace: str | None = None
    ) -> list[Json]:
        return [pod for pod in self.pods(labels, node=node, namespace=namespace) if is_serving(pod)]

    def settle(self, namespace: str | None = None, timeout: float = 120) -> None:
        """Wait until every workload has all of its pods Ready, and every budget has counted them."""
        scope = f"/namespaces/{namespace}" if namespace else ""
        for kind in ("deployments", "replicasets", "statefulsets", "daemonsets"):
            self._wait_for_all(f"/apis/apps/v1{scope}/{kind}", _is_whole, timeout)
        self._wait_for_all(f"/apis/policy/v1{scope}/poddisruptionbudgets", self._has_counted, timeout)

    def _review_token(self, request: Request) -> tuple[int, str]:
        review = json.loads(request.body)
        user = self.authenticate(review["spec"]["token"])
        return 200, json.dumps(review | {"status": {"authenticated": bool(user), "user": user or {}}})

    def _wait_for_all(self, path: str, check: Callable[[Json], bool], timeout: float) -> None:
        until(lambda: all(map(check, self.api.items(path))), f"{path} to settle", timeout, every=0.1)

    def _has_counted(self, budget: Json) -> bool:
        pods = self.serving(namespace=budget["metadata"]["namespace"])
        selector = budget["spec"].get("selector")
        healthy = sum(
            selector is not None and selects(selector, pod["metadata"].get("labels", {})) for pod in pods
        )
        return _is_observed(budget) and budget["status"]["currentHealthy"] == healthy

    def _resource(self, root: str, kind: str) -> Json:
        if (root, kind) not in self._resources:
            # A definition that was just created takes a moment to be served.
            until(lambda: self._discover(root, kind), f"the kind {kind} in {root}", timeout=10)
        return self._resources[root, kind]

    def _discover(self, root: str, kind: str) -> bool:
        resources = (self.api.find(root) or {}).get("resources", [])
        self._resources |= {(root, each["kind"]): each for each in resources if "/" not in each["name"]}
        return (root, kind) in self._resources


def _is_observed(item: Json) -> bool:
    return bool(item["status"].get("observedGeneration") == item["metadata"]["generation"])


def _is_whole(workload: Json) -> bool:
    status = workload["status"]
    wanted = workload["spec"].get("replicas", status.get("desiredNumberScheduled"))
    ready = status.get("readyReplicas", status.get("numberReady", 0))
    return _is_observed(workload) and ready == wanted == status.get("replicas", ready)


@contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        if error.status not in (404, 409):
            raise
