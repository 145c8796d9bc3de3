"""The model of cluster-autoscaler, on a virtual clock, with no spotkeeper."""

import math
from collections import Counter

import pytest

from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.cluster.objects import budget, daemon_set, deployment, pod, template
from spotkeeper_sandbox.neighbours.autoscaler import USER, AutoscalerTimings, ClusterAutoscaler
from spotkeeper_sandbox.neighbours.objects import is_unschedulable
from spotkeeper_sandbox.waiting import until
from tests.sandbox.neighbour_kit import only_for, play, sizes

ON_REQUEST = AutoscalerTimings(unneeded=math.inf)


def group(sandbox, size, **options):
    members = sandbox.add_group("g", size, on_demand_percent=0, zones=1, min_size=0, **options)
    return [member.private_dns for member in members]


def pass_time(sandbox, seconds):
    end = sandbox.cloud.clock.now() + seconds
    play(sandbox, lambda: sandbox.cloud.clock.now() >= end, step=10)


def await_pending(cluster, count):
    until(lambda: sum(map(is_unschedulable, cluster.pods())) == count)


def run_on(cluster, node, *objects):
    """Start pods on one node, which are free to move."""
    others = [each["metadata"]["name"] for each in cluster.api.items("/api/v1/nodes")]
    for cordoned in (True, None):
        for name in set(others) - {node}:
            cluster.api.patch(f"/api/v1/nodes/{name}", {"spec": {"unschedulable": cordoned}})
        cluster.apply(*objects)
        cluster.settle()


def marks(cluster, node):
    spec = cluster.node(node)["spec"]
    taints = {taint["key"] for taint in spec.get("taints", []) if "Autoscaler" in taint["key"]}
    return taints | ({"cordon"} if spec.get("unschedulable") else set())


@pytest.mark.parametrize(("size", "nodegroup"), [(0, "workers"), (1, None)])
def test_it_buys_once_for_pending_pods_and_never_for_expendable_ones(still, size, nodegroup):
    group(still, size, nodegroup=nodegroup)
    still.nodes.boot = 100
    low = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}}
    still.cluster.apply(low | {"value": -11}, deployment("web", 5, template("web", cpu="900m")))
    await_pending(still.cluster, 5 - 2 * size)
    still.cluster.apply(
        deployment("idle", 3, template("idle", cpu="1500m", spec={"priorityClassName": "low"}))
    )
    await_pending(still.cluster, 8 - 2 * size)

    with ClusterAutoscaler(still) as autoscaler:
        pass_time(still, 200)

    assert [(each.before, each.after) for each in autoscaler.scale_ups] == [(size, 3)]
    until(lambda: len(still.cluster.serving("app=web")) == 5)


def test_it_takes_back_a_size_that_the_group_cannot_launch(still):
    group(still, 0)
    still.cloud.set_capacity("spot", False)
    still.cluster.apply(deployment("web"))
    await_pending(still.cluster, 1)

    with ClusterAutoscaler(still) as autoscaler:
        play(still, lambda: autoscaler.failures, step=10)
        pass_time(still, 250)

    assert (len(autoscaler.scale_ups), sizes(still, "g")[0]) == (1, 0)


def test_a_node_that_is_unneeded_for_ten_minutes_is_drained_and_ended_with_a_decrement(still):
    busy, pinned, idle = group(still, 3)
    run_on(still.cluster, busy, deployment("big", 1, template("big", cpu="1200m")))
    run_on(still.cluster, pinned, pod("bare"))
    run_on(still.cluster, idle, deployment("web", 2))
    still.cluster.apply(daemon_set("logs"))
    still.cluster.settle()
    only_for(still.cluster, USER)
    began = still.cloud.clock.now()

    with ClusterAutoscaler(still) as autoscaler:
        pass_time(still, 590)
        candidate = {"DeletionCandidateOfClusterAutoscaler"}
        assert [marks(still.cluster, each) for each in (busy, pinned, idle)] == [set(), set(), candidate]
        (done,) = play(still, lambda: autoscaler.scale_downs)

    assert (done.node, done.failure, round(done.began - began)) == (idle, "", 600)
    assert [(round(each.time - done.began), each.status) for each in autoscaler.evictions] == [(5, 201)] * 3
    assert marks(still.cluster, idle) == candidate | {"ToBeDeletedByClusterAutoscaler", "cordon"}
    assert [each.ended_by for each in still.cloud.instances()] == ["", "", "cluster-autoscaler"]
    assert (sizes(still, "g")[0], still.nodes.killed) == (2, [])


def test_evictions_that_are_refused_for_two_minutes_fail_the_scale_down_and_the_node_is_put_back(still):
    node, _ = group(still, 2)
    run_on(still.cluster, node, deployment("web", 2))

    with ClusterAutoscaler(still, ON_REQUEST) as autoscaler:
        outcome = autoscaler.scale_down(node)
        only_for(still.cluster, "nobody")
        play(still, outcome.done, step=5)

    assert list(Counter(each.pod for each in autoscaler.evictions).values()) == [12, 12]
    assert 125 <= outcome.result().ended - outcome.result().began <= 130
    assert "could not be evicted" in autoscaler.failures[0]
    assert marks(still.cluster, node) <= {"DeletionCandidateOfClusterAutoscaler"}
    assert sizes(still, "g")[0] == 2


def test_a_pod_with_no_controller_that_appears_just_after_the_taint_ends_the_scale_down(still):
    node, _ = group(still, 2)
    run_on(still.cluster, node, deployment("web"))

    with ClusterAutoscaler(still, ON_REQUEST) as autoscaler:
        outcome = autoscaler.scale_down(node)
        still.tick()
        still.cluster.apply(pod("bare", nodeName=node))
        play(still, outcome.done)

    assert (outcome.result().failure, autoscaler.evictions) == ("default/bare is not replicated", [])


def test_what_keeps_a_node(still):
    safe = "cluster-autoscaler.kubernetes.io/safe-to-evict"
    disk = {"volumes": [{"name": "data", "emptyDir": {}}]}
    cases = {
        "not safe to evict": [deployment("a", 1, template("a", annotations={safe: "false"}))],
        "local storage": [deployment("b", 1, template("b", spec=disk))],
        "allows nothing": [deployment("c"), budget("c", minAvailable=1)],
    }
    *nodes, spared = group(still, 4)
    run_on(still.cluster, spared, pod("d", template("d", annotations={safe: "true"}, spec=disk)))

    with ClusterAutoscaler(still, ON_REQUEST) as autoscaler:
        for node, (reason, objects) in zip(nodes, cases.items(), strict=True):
            run_on(still.cluster, node, *objects)
            with pytest.raises(AwsError, match=reason):
                autoscaler.scale_down(node)
        autoscaler.scale_down(spared)
        assert play(still, lambda: autoscaler.scale_downs)[0].failure == ""
