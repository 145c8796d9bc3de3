import math
import time

import pytest

from spotkeeper.drain.api import pods
from spotkeeper.drain.examination import blockers, is_empty
from spotkeeper.drain.model.requests import Phase, ReplacementStatus
from spotkeeper.kube.model.pods import Pod
from spotkeeper_sandbox.cluster.objects import (
    budget,
    daemon_set,
    deployment,
    job,
    pod,
    service,
    stateful_set,
    template,
)
from spotkeeper_sandbox.waiting import until
from tests.drain.site import HOSTNAME, ZONE, forced, graces, last_call_in, unrouted, voluntary

RECREATE = {"type": "Recreate"}


def held(app, **pods):
    return stateful_set(app, 1, template(app, stop=60, **pods)), budget(app, minAvailable=1)


def test_a_budget_holds_a_pod_until_its_last_call_and_a_long_grace_is_cut(site, cluster):
    site.deploy(*held("short"), *held("long", grace=300), *held("none", grace=0), *held("slow"))
    pods.delete(site.api, Pod.parse(cluster.pods("app=slow")[0]), grace=600)
    with site.controller():
        site.mark(request := last_call_in(1.5))
        calls = [site.hears("last-call", app) for app in ("long", "short")]
        until(lambda: site.progress().cut_off == 2)
    assert all(site.when(call) > request.deadline - 33 for call in calls)
    assert graces(cluster)["short"] == 30
    assert 25 < graces(cluster)["long"] <= 33
    assert "none" not in graces(cluster)
    assert (graces(cluster)["slow"] <= 30, len(site.told("evicted", "slow", "outlast"))) == (True, 1)


def test_past_the_deadline_pods_still_get_a_second_and_the_drain_is_overdue(site, cluster):
    site.deploy(*held("web"), *held("none", grace=0))
    progress = site.drain(forced(-5), Phase.OVERDUE)
    until(lambda: len(site.told("last-call")) == 2)
    assert set(graces(cluster).values()) == {1}
    assert "the deadline passed" in progress.reason


def test_a_voluntary_drain_never_overrides_a_budget(site, cluster):
    site.deploy(*held("web", grace=300))
    progress = site.drain(voluntary(1), Phase.REFUSED)
    assert "budget web" in progress.reason
    assert (graces(cluster), cluster.node("doomed")["spec"]) == ({}, {})


def test_a_pod_is_evicted_once_its_budget_allows(site, cluster):
    site.deploy(stateful_set("db"), budget("db", minAvailable=1))
    with site.controller():
        site.mark(forced())
        site.hears("waiting", saying="budget db")
        cluster.apply(stateful_set("db", 2))
        site.reaches()
    assert len(site.told("evicted")) == 1


def test_only_the_last_ready_pod_of_a_service_trades_its_long_grace_for_serving_on(site, cluster):
    web = deployment("web", 2, template("web", grace=300, stop=60))
    site.deploy(web, service("web"), deployment("worker", 1, template("worker", grace=300)), spare=False)
    with site.controller():
        site.mark(forced(replacement=ReplacementStatus.COMING))
        site.hears("last-call", "worker")
        site.hears("last-call", "web")
        site.hears("waiting", "web", "room")
    assert len(cluster.serving("app=web")) == 1


def test_grace_seconds_on_a_pod_beats_the_pools_which_beats_the_declared(site, cluster):
    own = {"spotkeeper.io/grace-seconds": " 7S"}
    site.deploy(
        stateful_set("own", 1, template("own", stop=60, annotations=own)),
        stateful_set("pool", 1, template("pool", stop=60, grace=300)),
    )
    with site.controller():
        site.mark(forced(grace_seconds=45))
        site.hears("evicted", count=2)
    assert graces(cluster) == {"own": 7, "pool": 45}


def test_with_no_room_pods_serve_and_stay_routed_until_a_node_comes(site, cluster):
    site.deploy(stateful_set("db"), deployment("app", strategy=RECREATE), job("batch"), spare=False)
    until(lambda: len(cluster.serving()) == 3)
    with site.controller():
        site.mark(forced(replacement=ReplacementStatus.COMING))
        site.hears("waiting", saying="room", count=3)
        assert len(cluster.serving()) == 3 and not unrouted(cluster)
        cluster.add_node("spare")
        site.reaches()
    assert len(site.told("evicted")) == 3 and unrouted(cluster)


def test_nodes_that_cannot_take_the_pod_are_not_room(site, cluster):
    spec = {"nodeSelector": {ZONE: "a"}}
    site.deploy(stateful_set("db", 1, template("db", cpu="2", spec=spec)), spare=False, labels={ZONE: "a"})
    cluster.add_node("elsewhere", labels={ZONE: "b"})
    cluster.add_node("booting", labels={ZONE: "a"}, ready=False)
    for node in ("busy", "tainted"):
        cluster.add_node(node, labels={ZONE: "a"})
    cluster.kubectl("taint", "node", "tainted", "gpu=yes:NoSchedule")
    cluster.apply(pod("hog", template("hog", cpu="3"), nodeName="busy"))
    with site.controller():
        site.mark(forced(replacement=ReplacementStatus.COMING))
        site.hears("waiting", saying="room")
        assert not site.told("evicted")
        cluster.api.delete("/api/v1/namespaces/default/pods/hog")
        site.reaches()
    until(lambda: cluster.serving("app=db", node="busy"))


@pytest.mark.parametrize("keep_unplaced", [False, True])
def test_when_nothing_could_be_bought_pods_serve_to_their_last_call_or_to_the_end(
    site, cluster, keep_unplaced
):
    site.deploy(stateful_set("db"), deployment("web"), spare=False)
    with site.controller():
        site.mark(
            request := last_call_in(1, replacement=ReplacementStatus.FAILED, keep_unplaced=keep_unplaced)
        )
        if keep_unplaced:
            site.hears("waiting", "db", "to the end")
            assert len(cluster.serving()) == 2
        else:
            assert site.reaches().cut_off == 2
            assert site.when(site.hears("last-call")) >= request.deadline - 33


def test_no_pod_moves_while_the_drain_is_on_hold(site):
    site.deploy(deployment("web"))
    request = forced(hold_until=time.time() + 1)
    site.drain(request)
    assert site.when(site.hears("released")) >= request.hold_until


def test_the_drain_waits_for_the_old_pod_to_go_and_leaves_its_namesake_alone(site, cluster):
    site.deploy(stateful_set("db", 1, template("db", stop=0.7)))
    old = Pod.parse(cluster.pods()[0])
    site.drain(forced())
    assert site.left() == []
    until(lambda: cluster.serving("app=db", node="spare"))
    pods.evict(site.api, old)
    pods.delete(site.api, old)
    assert len(cluster.serving("app=db")) == 1


def test_a_pod_that_lands_after_the_node_was_drained_is_evicted_too(site, cluster):
    site.deploy()
    with site.controller():
        site.mark(forced())
        site.reaches()
        cluster.apply(pod("late", nodeName="doomed"))
        site.hears("gone", "late")
        site.reaches()


def test_daemons_stay_and_critical_pods_outlive_the_apps(site, cluster):
    critical = template("dns", spec={"priorityClassName": "system-cluster-critical"})
    static = pod(
        "static", template("static", annotations={"kubernetes.io/config.mirror": "x"}), nodeName="doomed"
    )
    static["spec"]["automountServiceAccountToken"] = False
    site.deploy(
        daemon_set("logs"),
        deployment("dns", 1, critical),
        deployment("app", 1, template("app", stop=1)),
        static,
    )
    assert not is_empty(site.api, cluster.node("doomed"))
    site.drain(forced())
    assert site.when(site.hears("gone", "app")) <= site.when(site.hears("evicted", "dns"))
    assert sorted(each.split("-")[0] for each in site.left()) == ["logs", "static"]
    assert is_empty(site.api, cluster.node("doomed"))


def test_the_node_is_drained_only_once_its_volumes_are_detached(site, cluster):
    site.deploy(stateful_set("db"))
    cluster.api.patch(
        "/api/v1/nodes/doomed/status", {"status": {"volumesAttached": [{"name": "disk", "devicePath": ""}]}}
    )
    spec = {"attacher": "ebs.csi.aws.com", "nodeName": "doomed", "source": {"persistentVolumeName": "disk"}}
    cluster.apply(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "VolumeAttachment",
            "metadata": {"name": "disk"},
            "spec": spec,
        }
    )
    with site.controller():
        site.mark(forced())
        until(lambda: (progress := site.progress()) and "detach" in progress.reason)
        assert [taint["key"] for taint in cluster.node("doomed")["spec"]["taints"]] == [
            "spotkeeper.io/draining"
        ]
        cluster.api.delete("/apis/storage.k8s.io/v1/volumeattachments/disk")
        site.reaches()


def test_what_forbids_a_voluntary_drain_is_found_before_any_pod_is_touched(site, cluster):
    second = budget("twice", minAvailable=0) | {"metadata": {"name": "again"}}
    site.deploy(
        deployment("free"),
        deployment(
            "karpenter", 1, template("karpenter", annotations={"karpenter.sh/do-not-disrupt": "True"})
        ),
        deployment(
            "scaler",
            1,
            template("scaler", annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}),
        ),
        *(deployment("frozen"), budget("frozen", maxUnavailable=0)),
        *(deployment("twice"), budget("twice", minAvailable=0), second),
        deployment("tied", 1, template("tied", spec={"nodeSelector": {HOSTNAME: "doomed"}})),
        pod("bare"),
    )
    found = blockers(site.api, "doomed")
    expected = [
        "no controller",
        "maxUnavailable 0",
        "do-not-disrupt",
        "safe-to-evict",
        "ties it",
        "several budgets",
    ]
    assert len(found) == len(expected) and all(map(str.__contains__, found, expected))
    progress = site.drain(voluntary(), Phase.REFUSED)
    assert "default/bare" in progress.reason
    assert [event.kind for event in site.events] == ["refused"]

    site.drain(request := last_call_in(1.5))
    for app in ("karpenter", "scaler", "twice", "tied"):
        assert site.when(site.hears("last-call", app)) >= request.deadline - 33


def test_pods_that_will_not_go_delay_no_other(site, cluster):
    """The policy's refusal has the status of a wrong UID, and quotes a name with those letters in it."""
    stuck = template("stuck")
    stuck["metadata"]["finalizers"] = ["example.com/hold"]
    policy = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "guard"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"]}
    guard = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods", "pods/eviction"]}]},
        "validations": [
            {"expression": "!request.name.startsWith('squid') || request.userInfo.username != 'member'"}
        ],
    }
    site.deploy(stateful_set("stuck", 1, stuck), deployment("squid"), deployment("web"))
    cluster.apply(
        policy | {"kind": "ValidatingAdmissionPolicy", "spec": guard},
        policy
        | {
            "kind": "ValidatingAdmissionPolicyBinding",
            "spec": {"policyName": "guard", "validationActions": ["Deny"]},
        },
    )
    path = "/api/v1/namespaces/default/pods/" + cluster.pods("app=squid")[0]["metadata"]["name"]

    def in_force():
        try:
            site.api.patch(path, {"metadata": {"labels": {"probe": str(time.time())}}})
        except pods.ClusterError:
            return True

    until(in_force)
    with site.controller():
        site.mark(last_call_in(2))
        site.hears("gone", "squid")
    assert site.told("error", "squid", "denied")
    assert site.when(site.hears("gone", "web")) < site.when(site.hears("last-call", "squid"))


def test_a_pod_that_is_not_ready_is_evicted_without_waiting_for_a_successor(site, cluster):
    cluster.add_node("doomed")
    cluster.apply(deployment("web", 1, template("web", start=math.inf)))
    site.successors("web", node="doomed")
    site.drain(voluntary())
    assert site.told("evicted", saying="not Ready")
