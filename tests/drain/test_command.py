import json
import math
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from spotkeeper.drain.api import marks
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.cluster.objects import deployment, pod, template
from spotkeeper_sandbox.waiting import until


def command(cluster, *arguments):
    program = Path(sys.executable).with_name("spotkeeper")
    return [program, "drain", "--kubeconfig", cluster.member_kubeconfig, *arguments]


def drain(cluster, *arguments):
    return subprocess.run(command(cluster, *arguments), capture_output=True, text=True, timeout=60)


def test_a_finished_drain_leaves_only_a_cordon_as_kubectl_does(site, cluster):
    site.deploy(deployment("web"))
    before = cluster.node("doomed")
    done = drain(cluster, "doomed")
    assert done.returncode == 0, done.stderr
    assert all(
        word in done.stdout for word in ("cordoned", "released", "evicted", "drained", "kubectl uncordon")
    )
    after = cluster.node("doomed")
    assert (after["spec"], after["metadata"]["labels"]) == (
        {"unschedulable": True},
        before["metadata"]["labels"],
    )


def test_a_forced_drain_reports_in_json_and_can_be_undone(site, cluster):
    site.deploy(deployment("web"), pod("bare"))
    before = cluster.node("doomed")
    report = json.loads(drain(cluster, "doomed", "--deadline", "120", "--output", "json").stdout)
    assert (report["emptied"], report["phase"], report["steps"][0]["kind"]) == (True, "drained", "cordoned")
    assert marks.marked_nodes(site.api) == []
    assert cluster.node("doomed")["spec"] == {"unschedulable": True, "taints": [marks.TAINT]}
    assert drain(cluster, "doomed", "--undo").returncode == 0
    after = cluster.node("doomed")
    assert (after["spec"], after["metadata"]["labels"]) == ({}, before["metadata"]["labels"])


def test_a_refused_drain_names_the_pod_and_writes_nothing(site, cluster):
    site.deploy(pod("bare"))
    before = cluster.node("doomed")
    done = drain(cluster, "doomed")
    assert done.returncode == 1 and "default/bare" in done.stderr
    assert cluster.node("doomed") == before


def test_a_pod_that_outlasts_the_deadline_fails_the_command(site, cluster):
    stuck = template("stuck", stop=60)
    stuck["metadata"]["finalizers"] = ["example.com/hold"]
    site.deploy(pod("stuck", stuck))
    cluster.set_node_ready("doomed", "Unknown")
    done = drain(cluster, "doomed", "--deadline", "1")
    assert done.returncode == 1 and "default/stuck" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_undoes_a_voluntary_drain(site, cluster, number):
    site.deploy(deployment("web"), spare=False)
    with subprocess.Popen(command(cluster, "doomed")) as process:
        until(site.released)
        process.send_signal(number)
    assert (process.returncode, site.released(), cluster.node("doomed")["spec"]) == (1, [], {})


def test_a_killed_drain_is_finished_by_the_next_from_what_the_cluster_says(site, cluster):
    site.deploy(deployment("web", 2))
    cluster.kubelet.start_seconds = math.inf
    with Meter(cluster) as meter:
        with subprocess.Popen(command(cluster, "doomed", "--deadline", "120")) as process:
            successors = site.successors("web", 2)
            process.kill()
        for successor in successors:
            site.start(successor)
        with site.controller():
            site.reaches()
    assert (meter.workloads["default/web"].fewest, meter.workloads["default/web"].most) == (2, 4)
    assert (site.left(), marks.marked_nodes(site.api)) == ([], [])


def test_the_command_follows_a_drain_that_another_controller_carries_out(site, cluster):
    site.deploy(deployment("web", 1, template("web", start=0.3)))
    with site.controller():
        done = drain(cluster, "node/doomed")
    assert done.returncode == 0 and "drained" in done.stdout
    assert site.told("released")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no node named 'nowhere'"),
        (["doomed", "--deadline", "nan"], "number of seconds"),
        (["doomed", "--deadline", "5", "--timeout", "5"], "only one of"),
        (["doomed", "--kubeconfig", __file__], "cannot use the kubeconfig"),
    ],
)
def test_bad_input_gets_a_message_that_names_the_cause(control_plane, rbac, arguments, message):
    done = drain(control_plane, *arguments)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
