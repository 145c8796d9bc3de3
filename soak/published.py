"""Published manifests, unedited: what the command says of them, and what a notice then costs them."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from soak import assessing, manifests
from soak.judge import OURS, Judgement
from soak.stage import Stage
from spotkeeper.assess.model.report import Effect
from spotkeeper.capacity.model.departures import Cause
from spotkeeper.drain.api import marks
from spotkeeper.drain.model.requests import DrainRequest, Origin, ReplacementStatus
from spotkeeper.values import NOTICE_SECONDS
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.cluster.plane import ControlPlane
from spotkeeper_sandbox.waiting import until

FOLDER = Path(__file__).parents[2] / "shared" / "data" / "workloads"
FILES = {
    "ingress-nginx": ["ingress-nginx-*.yaml"],
    "argocd": ["argo-cd-ha.yaml"],
    "boutique": ["microservices-demo.yaml"],
    "monitoring": ["prometheus*.yaml", "alertmanager-*.yaml", "nodeExporter-*.yaml"],
}
ACCOUNTS = ("prometheus-adapter", "node-exporter")  # which their projects keep in other files
DOOMED = "doomed"
LOOK_SECONDS = 0.1


@dataclass(frozen=True)
class Setting:
    boot: float
    start: float
    room: bool

    def __str__(self) -> str:
        return f"a boot of {self.boot:g} s, a start of {self.start:g} s and {'' if self.room else 'no '}room"


SETTINGS = (Setting(150, 10, room=True), Setting(70, 10, room=False), Setting(110, 20, room=False))


def play(setting: Setting) -> Judgement:
    """A pod of every workload is on the one spot node."""
    with ControlPlane(pod_start=setting.start, pod_stop=1) as plane, Stage(plane):
        _build(plane, setting)
        told = _assess(plane, setting)
        with Meter(plane) as meter:
            counts, end = _reclaim(plane, setting, meter)
    judgement = Judgement()
    for name, workload in meter.workloads.items():
        found = assessing.measure(counts[name], end, workload.replicas)
        assessing.compare(judgement, OURS, f"{name} with {setting}", found, told[name], told[name])
    return judgement


def _build(plane: ControlPlane, setting: Setting) -> None:
    plane.add_node(DOOMED, cpu=16, labels={manifests.MARKET: "SPOT"})
    for namespace, patterns in FILES.items():
        plane.add_namespace(namespace)
        for name in ACCOUNTS:
            plane.apply(
                {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}},
                namespace=namespace,
            )
        for file in (file for pattern in patterns for file in FOLDER.glob(pattern)):
            plane.kubectl("apply", "--server-side", "-n", namespace, "-f", file)
    with Meter(plane) as placing:
        until(lambda: all(each.serving for each in placing.workloads.values()), "a pod of each", timeout=120)
    # Argo CD keeps three replicas apart.
    others = [plane.add_node(name, labels={manifests.MARKET: "ON_DEMAND"}) for name in ("a", "b")]
    if setting.room:
        plane.add_node("spare", cpu=16, labels={manifests.MARKET: "ON_DEMAND"})
    plane.settle()
    for name in () if setting.room else others:
        plane.api.patch(f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})


def _assess(plane: ControlPlane, setting: Setting) -> dict[str, Effect]:
    command = [str(Path(sys.executable).with_name("spotkeeper")), "assess", "--no-aws", "--output=json"]
    command += [f"--kubeconfig={plane.member_kubeconfig}", f"--boot={setting.boot}"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return {f"{each['namespace']}/{each['name']}": Effect.load(each) for each in report["workloads"]}


def _reclaim(
    plane: ControlPlane, setting: Setting, meter: Meter
) -> tuple[dict[str, list[tuple[float, int]]], float]:
    began = time.time()
    request = DrainRequest(
        cause=Cause.SPOT,
        origin=Origin.STACK,
        deadline=began + NOTICE_SECONDS,
        replacement=ReplacementStatus.COMING,
    )
    marks.mark(plane.member_api, plane.node(DOOMED), request, began)
    cues: dict[float, Callable[[], object]] = {
        setting.boot: lambda: plane.add_node("new", cpu=16),
        NOTICE_SECONDS: lambda: plane.kill_node(DOOMED),
    }
    counts = {name: [(0.0, each.replicas)] for name, each in meter.workloads.items()}
    while (now := time.time() - began) < NOTICE_SECONDS + assessing.AFTERMATH_SECONDS:
        for at in [at for at in cues if at <= now]:
            cues.pop(at)()
        for name, each in meter.workloads.items():
            # The meter's own fewest also has a dip that fell between two looks.
            dips = [each.fewest] * (each.fewest < min(count for _, count in counts[name]))
            counts[name] += [(now, count) for count in (*dips, len(each.serving))]
        if NOTICE_SECONDS not in cues and all(len(e.serving) >= e.replicas for e in meter.workloads.values()):
            break
        time.sleep(LOOK_SECONDS)
    return counts, now
