"""The model of EKS, on a virtual clock, with no spotkeeper."""

import math
from itertools import pairwise

import pytest

from spotkeeper_sandbox.cloud import AwsError, Ending
from spotkeeper_sandbox.cluster.objects import budget, daemon_set, deployment
from spotkeeper_sandbox.neighbours.eks import Update
from tests.sandbox.neighbour_kit import only_for, play, sizes


def start(sandbox, *objects, size=1):
    members = sandbox.add_group("g", size, nodegroup="workers", on_demand_percent=0, zones=1, min_size=0)
    sandbox.cluster.apply(*objects)
    sandbox.cluster.settle()
    return members


def spec(sandbox, instance):
    return sandbox.cluster.node(instance.private_dns)["spec"]


def test_ten_seconds_after_a_notice_it_evicts_in_turn_as_itself_with_no_replacement_ready(still):
    (old,) = start(still, deployment("web", 3), daemon_set("logs"))
    only_for(still.cluster, "eks:node-manager")
    still.nodes.boot = math.inf
    still.cloud.interrupt([old.id], announce=False)
    noticed = still.cloud.clock.now()

    play(still, lambda: len(still.eks.evictions) == 3, step=0.25)

    first, second, third = still.eks.evictions
    assert 10 <= first.time - noticed <= 10.5 and first.time < second.time < third.time
    assert {(each.pod[:11], each.status) for each in still.eks.evictions} == {("default/web", 201)}
    assert spec(still, old)["unschedulable"]
    play(still, lambda: not still.cloud.instance(old.id).alive)
    assert still.cloud.instance(old.id).ending is Ending.CAPACITY_REBALANCE


def test_after_a_recommendation_it_leaves_the_node_alone_until_the_replacement_is_ready(still):
    (old,) = start(still, deployment("web"))
    still.nodes.boot = 70
    still.cloud.recommend_rebalance([old.id])

    play(still, lambda: still.eks.evictions, step=2)

    (new,) = still.cloud.instances("g")
    assert 70 <= still.eks.evictions[0].time - new.launched_at < 76
    play(still, lambda: not still.cloud.instance(old.id).alive)
    assert still.nodes.killed == []


def test_a_scale_down_retries_a_refusal_and_ends_the_node_after_15_minutes(still):
    (old,) = start(still, deployment("a"), budget("a", minAvailable=1), deployment("b"))
    still.eks.resize("workers", 0)
    began = still.cloud.clock.now()

    play(still, lambda: still.nodes.killed, step=10)

    assert 900 <= still.cloud.instance(old.id).since - began <= 950
    assert {(each.pod[:9], each.status) for each in still.eks.evictions} == {("default/a", 429)}
    assert {round(b.time - a.time) for a, b in pairwise(still.eks.evictions)} == {10}
    assert len(still.nodes.killed) == 2


def test_a_deletion_ends_the_node_after_5_minutes(still):
    (old,) = start(still, deployment("web"), budget("web", minAvailable=1))
    still.cloud.client("eks").delete_nodegroup(clusterName="demo", nodegroupName="workers")
    began = still.cloud.clock.now()

    play(still, lambda: still.nodes.killed, step=10)

    assert 300 <= still.cloud.instance(old.id).since - began <= 350


def test_an_upgrade_replaces_one_node_at_a_time_and_returns_to_its_sizes(still):
    old = start(still, deployment("web", 4), size=2)
    upgrade = still.eks.upgrade("workers")
    with pytest.raises(AwsError, match="already"):
        still.eks.upgrade("workers")

    play(still, lambda: still.eks.evictions)
    assert sizes(still, "g") == (4, 14)
    assert sorted(bool(spec(still, each).get("unschedulable")) for each in old) == [False, True]
    for each in old:
        node = still.cluster.node(each.private_dns)
        assert "eks.amazonaws.com/nodegroup" in {taint["key"] for taint in node["spec"]["taints"]}
        assert node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"] == "true"
    play(still, upgrade.done, step=3)

    assert (upgrade.result(), sizes(still, "g"), still.nodes.killed) == (Update("Successful"), (2, 12), [])
    alive = [each for each in still.cloud.instances() if each.alive]
    assert [each.tags["aws:ec2launchtemplate:version"] for each in alive] == ["2", "2"]
    last = {each.node: each.time for each in still.eks.evictions}
    assert all(still.cloud.instance(each.id).since - last[each.private_dns] >= 60 for each in old)


def test_a_budget_fails_an_upgrade_after_15_minutes_unless_it_is_forced(still):
    (old,) = start(still, deployment("web"), budget("web", minAvailable=1))

    upgrade = still.eks.upgrade("workers")
    play(still, upgrade.done, step=30)

    assert upgrade.result() == Update("Failed", "PodEvictionFailure", (old.private_dns,))
    assert still.cloud.clock.now() - still.eks.evictions[0].time >= 900
    assert ([each.id for each in still.cloud.instances("g")], sizes(still, "g")) == ([old.id], (1, 12))
    assert not spec(still, old).get("unschedulable") and still.cluster.serving(node=old.private_dns)

    forced = still.eks.upgrade("workers", force=True)
    play(still, forced.done, step=30)
    assert forced.result() == Update("Successful") and not still.cloud.instance(old.id).alive


def test_an_upgrade_that_gets_no_nodes_evicts_nothing(still):
    start(still, deployment("web"))
    still.cloud.set_capacity("spot", False)
    upgrade = still.eks.upgrade("workers")
    play(still, upgrade.done, step=100)
    assert (upgrade.result().reason, sizes(still, "g")) == ("NodeCreationFailure", (1, 12))
    assert still.eks.evictions == []
