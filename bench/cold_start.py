"""The built functions under Lambda's own runtime client: from a process's start to the cordon, or an answer.

The peer is a plain build of the same libraries, with no bytecode and nowhere to write any, which only
imports them and makes its clients. Lambda's own start of the machine is in neither figure.
"""

import json
import platform
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Empty, Queue
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from bench.rows import Row
from scripts import build_layer
from spotkeeper.drain.api import marks
from spotkeeper.shares.model.shares import SPOT_PERCENT
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.values import Instance
from spotkeeper_sandbox.cluster.objects import deployment, pod, replica_set, template
from spotkeeper_sandbox.sandbox import CLUSTER, Sandbox
from spotkeeper_sandbox.waiting import until

UV = build_layer.ROOT / ".tools/bootstrap/bin/uv"
PYTHON = build_layer.ROOT / ".tools/python/bin/python3.13"
RUNTIME_CLIENT = "awslambdaric==4.2.3"
PODS = 15  # on each node
TARGET = 0.25  # of the plain build's time
PLAIN_START = """
import os, aws_lambda_powertools, boto3, kubernetes, pydantic
from pydantic import BaseModel
for service in ("autoscaling", "dynamodb", "ec2", "eks", "sts"):
    boto3.client(service)
kubernetes.client.CoreV1Api()
os._exit(0)
"""


class RuntimeApi(ThreadingHTTPServer):
    """Gives out one event, and keeps the function's answer."""

    def __init__(self, event: Json) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.events = [event]
        self.answered = threading.Event()
        self.answered_at, self.outcome, self.answer = 0.0, "", b""
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Exchange(BaseHTTPRequestHandler):
    server: RuntimeApi

    def do_GET(self) -> None:
        if not self.server.events:
            self.rfile.read()  # until the function's process ends
            return
        self.send_response(200)
        self.send_header("Lambda-Runtime-Aws-Request-Id", "cold-start")
        self.send_header("Lambda-Runtime-Deadline-Ms", f"{(time.time() + 900) * 1000:.0f}")
        self.send_header("Lambda-Runtime-Invoked-Function-Arn", "arn:aws:lambda:::function:drain")
        self.send_header("Lambda-Runtime-Trace-Id", "Root=1-00000000-000000000000000000000000;Sampled=0")
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(self.server.events.pop()).encode())

    def do_POST(self) -> None:
        self.server.answered_at = time.perf_counter()
        self.server.outcome = self.path.rpartition("/")[2]
        self.server.answer = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.answered.set()
        self.send_response(202)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def _build(folder: Path) -> None:
    build_layer.build(UV, folder / "layer")
    build_layer.install_libraries(UV, folder / "plain")
    install = [UV, "pip", "install", "--quiet", "--python", PYTHON, "--target"]
    subprocess.run([*map(str, install), folder / "runtime", RUNTIME_CLIENT, "--compile-bytecode"], check=True)
    subprocess.run([*map(str, install), folder / "plain", "kubernetes"], check=True)


def _environment(sandbox: Sandbox, name: str, *paths: Path) -> dict[str, str]:
    own = {"PYTHONPATH": ":".join(map(str, paths)), "PYTHONDONTWRITEBYTECODE": "1"}
    return {**sandbox.stack.functions[name].environment, **own}


@contextmanager
def _function(sandbox: Sandbox, name: str, folder: Path, api: RuntimeApi) -> Iterator[int]:
    """Gives the process's id. Leaving waits for the invocation to succeed."""
    function = sandbox.stack.functions[name]
    with api:
        environment = _environment(sandbox, name, folder / "layer", folder / "runtime")
        environment["AWS_LAMBDA_RUNTIME_API"] = f"127.0.0.1:{api.server_port}"
        command = [str(PYTHON), "-m", "awslambdaric", function.handler]
        with subprocess.Popen(
            command, cwd=function.code, env=environment, stdout=subprocess.DEVNULL
        ) as process:
            try:
                yield process.pid
                api.answered.wait(timeout=60)
            except Empty:
                raise RuntimeError(f"the function stalled; it answered {api.answer!r}") from None
            finally:
                process.kill()
                api.shutdown()
    if api.outcome != "response":
        raise RuntimeError(f"the function failed: {api.answer.decode() or 'no answer'}")


def _cold_drain(sandbox: Sandbox, folder: Path, instance: Instance) -> tuple[float, float]:
    """Seconds to the cordon, and megabytes at most until the node is empty."""
    cordons: Queue[float] = Queue()

    def note(_: Json | None, node: Json | None) -> None:
        if node and node["metadata"]["name"] == instance.private_dns and node["spec"].get("unschedulable"):
            cordons.put(time.perf_counter())

    mirror = sandbox.cluster.mirror("/api/v1/nodes", note)
    mirror.start()
    (event,) = sandbox.cloud.interrupt([instance.id], announce=False)
    began = time.perf_counter()
    with _function(sandbox, "drain", folder, RuntimeApi(event)) as pid:
        seconds = cordons.get(timeout=60) - began
        until(lambda: not sandbox.cluster.pods(node=instance.private_dns), "the node to empty")
        (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        sandbox.cloud.crash([instance.id])
    mirror.close()
    return seconds, int(kilobytes) / 1024


def _cold_answer(sandbox: Sandbox, name: str, folder: Path, url: str, request: Json) -> tuple[float, Json]:
    """Seconds to a webhook's answer, and its response to the API server."""
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    path = {"cluster": CLUSTER, "secret": url.rpartition("/")[2]}
    api = RuntimeApi({"pathParameters": path, "body": json.dumps(review)})
    began = time.perf_counter()
    with _function(sandbox, name, folder, api):
        pass
    return api.answered_at - began, json.loads(json.loads(api.answer)["body"])["response"]


def _cold_admit(sandbox: Sandbox, folder: Path, name: str) -> float:
    """Seconds to the answer about a new ReplicaSet's pod, which is the most that a call does."""
    pods = template(name, labels={SPOT_PERCENT: "70"})
    made = sandbox.cluster.api.create(
        "/apis/apps/v1/namespaces/default/replicasets", replica_set(name, 0, pods)
    )
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": made["metadata"]["uid"]}
    new = pod(name, pods)
    new["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    request = {"uid": "1", "operation": "CREATE", "namespace": "default", "object": new}
    seconds, response = _cold_answer(sandbox, "admit", folder, sandbox.webhook_url(CLUSTER) or "", request)
    if "patch" not in response:
        raise RuntimeError(f"admit chose no market: {response}")
    return seconds


def _cold_guard(sandbox: Sandbox, folder: Path, instance: Instance) -> float:
    """Seconds to the answer to a node's first eviction, which is the most that a call does."""
    cluster, url = sandbox.cluster, sandbox.guard_url(CLUSTER) or ""
    where = {"namespace": "default", "name": cluster.pods(node=instance.private_dns)[0]["metadata"]["name"]}
    cluster.kubectl("cordon", instance.private_dns)
    request = {"uid": "1", "subResource": "eviction", **where}
    seconds, response = _cold_answer(sandbox, "guard", folder, url, request)
    if response["allowed"]:
        raise RuntimeError("the guard let the eviction pass")
    marks.end_deferral(cluster.api, cluster.node(instance.private_dns), keep_record=False)
    cluster.kubectl("uncordon", instance.private_dns)
    return seconds


def _plain_start(sandbox: Sandbox, folder: Path) -> float:
    began = time.perf_counter()
    subprocess.run(
        [PYTHON, "-c", PLAIN_START], env=_environment(sandbox, "drain", folder / "plain"), check=True
    )
    return time.perf_counter() - began


def run(repeats: int) -> list[Row]:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return [Row("cold start: the built layer runs only on x86-64 Linux", "", [])]
    seconds, megabytes, plain, guarding, admitting = [], [], [], [], []
    with TemporaryDirectory() as scratch, Sandbox(functions=False, webhook=True) as sandbox:
        _build(folder := Path(scratch))
        sandbox.cluster.kubelet.start_seconds = sandbox.cluster.kubelet.stop_seconds = 0
        doomed = sandbox.add_group("pool", repeats, max_size=repeats, on_demand_percent=0)
        sandbox.cluster.apply(deployment("web", PODS * repeats, template("web", cpu="100m")))
        sandbox.cluster.settle()
        sandbox.cluster.add_node("spare")
        sandbox.lambdas.add(sandbox.stack.functions["reconcile"])
        sandbox.run_schedule()  # as it has within the last minute, on any real stack
        sandbox.cloud.serve("lambda", "Invoke", lambda call: {"StatusCode": 202})  # a drain would take cores
        for number, instance in enumerate(doomed):
            sandbox.cluster.settle()
            plain.append(_plain_start(sandbox, folder))
            guarding.append(_cold_guard(sandbox, folder, instance))
            admitting.append(_cold_admit(sandbox, folder, f"shared-{number}"))
            took, peak = _cold_drain(sandbox, folder, instance)
            seconds.append(took)
            megabytes.append(peak)

    def against_plain(measure: str, ours: list[float]) -> Row:
        met = median(ours) <= TARGET * median(plain)
        return Row(measure, "s", ours, plain, "plain build's imports", f"{TARGET}x its time", met)

    return [
        against_plain("cold start of drain, to the cordon", seconds),
        against_plain("cold start of the guard, to its answer", guarding),
        against_plain("cold start of admit, to its answer", admitting),
        Row(
            f"memory of drain, for a node of {PODS} pods",
            "MB",
            megabytes,
            target="under 256 MB",
            met=max(megabytes) < 256,
        ),
    ]
