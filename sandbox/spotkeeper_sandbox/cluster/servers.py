"""Runs etcd, the API server, the controller manager and the scheduler, with their keys and tokens."""

import base64
import json
import os
import secrets
import ssl
import subprocess
from collections.abc import Callable
from ipaddress import IPv4Network
from pathlib import Path

import trustme
import urllib3

from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.names import KUBERNETES_GROUP
from spotkeeper.values import Json
from spotkeeper_sandbox.cluster import binaries
from spotkeeper_sandbox.processes import Processes, free_port
from spotkeeper_sandbox.real.machines import TUNNEL, Machines
from spotkeeper_sandbox.real.network import ROUTER
from spotkeeper_sandbox.waiting import until
from spotkeeper_sandbox.web import PUBLIC_AUTHORITY

_CONTROLLERS = "*,-ttl-controller,-horizontal-pod-autoscaler-controller"
# A played kubelet sends no heartbeats, so the node controller would take every Node for dead.
_PLAYED_CONTROLLERS = f"{_CONTROLLERS},-node-lifecycle-controller"
_SERVICES = IPv4Network("172.20.0.0/16")
_ETCD = "unix://etcd:0"  # a socket in our private folder, since etcd asks for no login
_GROUPS = {"admin": "system:masters", "member": KUBERNETES_GROUP}


class Servers:
    def __init__(
        self, processes: Processes, name: str, token_webhook: str, machines: Machines | None
    ) -> None:
        self._processes = processes
        self._programs = binaries.folder()
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._port = free_port()
        self._name = name
        self.url = f"https://127.0.0.1:{self._port}"
        self.tokens = {user: secrets.token_hex(16) for user in _GROUPS}
        self.kubectl = self._programs / "kubectl"

        authority = trustme.CA()
        self.certificate_authority = base64.b64encode(authority.cert_pem.bytes()).decode()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.configure_trust(self.tls)
        folder = processes.folder
        serving = authority.issue_cert("127.0.0.1", "localhost", ROUTER, str(_SERVICES[1]))
        serving.private_key_and_cert_chain_pem.write_to_path(folder / "serving.pem")
        authority.cert_pem.write_to_path(folder / "ca.pem")
        PUBLIC_AUTHORITY.cert_pem.write_to_path(folder / "roots.pem")
        trustme.CA().private_key_pem.write_to_path(folder / "accounts.pem")
        rows = [f"{self.tokens[user]},{user},{user},{group}\n" for user, group in _GROUPS.items()]
        (folder / "tokens.csv").write_text("".join(rows))
        cluster = {"server": self.url, "certificate-authority-data": self.certificate_authority}
        self.kubeconfigs = {
            user: self._write_kubeconfig(user, cluster, {"token": token})
            for user, token in self.tokens.items()
        }
        self._webhook = self._write_kubeconfig("webhook", {"server": token_webhook}, {})
        self._controllers = _CONTROLLERS if machines else _PLAYED_CONTROLLERS
        self._node_flags = self._reach(machines, cluster) if machines else []

    def _reach(self, machines: Machines, cluster: Json) -> list[str]:
        """Joins real nodes to the API server both ways. Gives the flags that it needs for that."""
        inside = cluster | {"server": f"https://{ROUTER}"}
        machines.join(self._write_kubeconfig("node", inside, {"token": self.tokens["admin"]}), self._port)
        # Or else it would look for a kubelet's or a pod's address on the host's own network.
        tunnel = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": TUNNEL}}}
        egress = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": tunnel}],
        }
        (self._processes.folder / "egress.json").write_text(json.dumps(egress))
        return [
            "--egress-selector-config-file=egress.json",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-aggregator-routing",  # the router has no kube-proxy
        ]

    def api(self, user: str) -> Api:
        return Api(self.url, self.tls, lambda: f"Bearer {self.tokens[user]}")

    def start(self, controller_rate: int, scheduler_rate: int) -> None:
        self._run(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--election-timeout=500",  # a lone member still waits out one; quicker heartbeats cost CPU
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
            "--listen-peer-urls=unix://peer:0",
        )
        self._wait((self._processes.folder / "etcd:0").exists, "etcd")
        self.start_api_server()
        self.start_controllers(controller_rate)
        rate = [f"--kube-api-qps={scheduler_rate}", f"--kube-api-burst={scheduler_rate * 2}"]
        self._run("kube-scheduler", *self._client_flags(), *rate)
        self._wait_for("/api/v1/namespaces/default/serviceaccounts/default", "the controller manager")

    def start_controllers(self, rate: int) -> None:
        self._run(
            "kube-controller-manager",
            *self._client_flags(),
            f"--controllers={self._controllers}",
            f"--kube-api-qps={rate}",
            f"--kube-api-burst={rate * 3 // 2}",
            "--root-ca-file=ca.pem",
            "--service-account-private-key-file=accounts.pem",
            "--flex-volume-plugin-dir=plugins",
        )

    def _client_flags(self) -> list[str]:
        return [f"--kubeconfig={self.kubeconfigs['admin']}", "--leader-elect=false", "--secure-port=0"]

    def start_api_server(self) -> None:
        self._run(
            "kube-apiserver",
            f"--etcd-servers={_ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=serving.pem",
            "--tls-private-key-file=serving.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pem",
            "--service-account-signing-key-file=accounts.pem",
            f"--service-cluster-ip-range={_SERVICES}",
            "--allow-privileged",
            "--delete-collection-workers=8",
            "--profiling=false",
            "--authentication-token-webhook-version=v1",
            "--authentication-token-webhook-cache-ttl=5s",
            f"--authentication-token-webhook-config-file={self._webhook}",
            *self._node_flags,
        )
        self._wait_for(
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:discovery", "the API server"
        )
        self._wait_for("/api/v1/namespaces/default", "the API server")
        with urllib3.PoolManager(ssl_context=self.tls) as pool:  # the controllers wait only 10 s for this
            self._wait(lambda: pool.request("GET", f"{self.url}/healthz").status == 200, "the API server")

    def stop(self, program: str) -> None:
        server = self._running.pop(program)
        server.kill()
        server.wait()

    def _run(self, program: str, *flags: str) -> None:
        # Memory is cheaper than the collector's time on a small machine.
        environment = {"GOGC": "300", "SSL_CERT_FILE": "roots.pem"}
        if threads := os.environ.get("GOMAXPROCS"):
            environment["GOMAXPROCS"] = threads
        command = [str(self._programs / program), *flags]
        self._running[program] = self._processes.start(program, command, env=environment)

    def _wait_for(self, path: str, what: str) -> None:
        api = self.api("admin")

        def answers() -> bool:
            try:
                return bool(api.get(path))
            except ClusterError:
                return False

        self._wait(answers, what)

    def _wait(self, check: Callable[[], bool], what: str) -> None:
        def is_up() -> bool:
            for program, process in self._running.items():
                if process.poll() is not None:
                    raise SpotkeeperError(f"{program} stopped:\n{self._processes.last_words(program)}")
            return check()

        until(is_up, what, timeout=120)

    def _write_kubeconfig(self, user: str, cluster: Json, login: Json) -> Path:
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": self._name, "cluster": cluster}],
            "users": [{"name": user, "user": login}],
            "contexts": [{"name": self._name, "context": {"cluster": self._name, "user": user}}],
            "current-context": self._name,
        }
        path = self._processes.folder / f"{user}.kubeconfig"
        path.write_text(json.dumps(config, indent=2))
        return path
