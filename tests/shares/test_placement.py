"""The real API server calls the real function, and the stock scheduler places the pods."""

import json
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from spotkeeper.kube.model.scheduling import PREFERRED
from spotkeeper.names import DELETION_COST
from spotkeeper.shares import store
from spotkeeper.shares.api.counts import MOST_RANKED
from spotkeeper.shares.api.webhook import webhook_manifest
from spotkeeper.shares.model.shares import Counts, MoveRecord, Round
from spotkeeper_sandbox.cloud import AwsError
from spotkeeper_sandbox.cluster import objects
from spotkeeper_sandbox.waiting import until
from tests.shares.scenes import (
    APPS,
    PODS,
    add_nodes,
    apart,
    both_markets,
    dry_run,
    market,
    scale,
    settled,
    shared,
    side_label,
    zone_spread,
)

pytestmark = pytest.mark.usefixtures("sandbox")


def delete(cluster, pods):
    for pod in pods:
        cluster.api.delete(f"{PODS}/{pod['metadata']['name']}")


def on(cluster, wanted):
    return [pod for pod in cluster.serving("app=web") if market(pod) == wanted]


def test_a_hundred_pods_created_at_once_land_seventy_to_thirty_and_larger_workloads_stay_exact(cluster):
    both_markets(cluster)
    cluster.apply(objects.deployment("web", 100, shared(70)))
    assert settled(cluster, 100) == (70, 30)
    on_each = Counter(pod["spec"]["nodeName"] for pod in on(cluster, "spot"))
    assert len(on_each) == 3
    assert max(on_each.values()) - min(on_each.values()) <= 5

    assert MOST_RANKED < 130  # from here on, pods are counted from table rows
    assert scale(cluster, 130) == (91, 39)
    cluster.kubelet.stop_seconds = 60
    delete(cluster, on(cluster, "on-demand")[:3] + on(cluster, "spot")[:2])
    assert settled(cluster, 130) == (91, 39)


def test_a_rolling_update_ends_with_the_split_in_the_new_revision(cluster):
    both_markets(cluster)
    strategy = {"rollingUpdate": {"maxSurge": "25%"}}
    cluster.apply(objects.deployment("web", 10, shared(80), strategy=strategy))
    assert settled(cluster, 10) == (8, 2)
    for version, percent, expected in (("2", 80, (8, 2)), ("3", 30, (3, 7))):
        pods = shared(percent, annotations={"version": version})
        cluster.apply(objects.deployment("web", 10, pods, strategy=strategy))
        cluster.settle()
        assert settled(cluster, 10) == expected
        assert {pod["metadata"]["annotations"]["version"] for pod in cluster.serving()} == {version}


def test_the_split_holds_at_every_size_down_to_an_on_demand_survivor_and_up_again(cluster):
    both_markets(cluster)
    cluster.apply(objects.deployment("web", 10, shared(50)))
    assert settled(cluster, 10) == (5, 5)
    sizes = [scale(cluster, replicas) for replicas in (7, 4, 1, 6, 0, 3)]
    assert sizes == [(3, 4), (2, 2), (0, 1), (3, 3), (0, 0), (1, 2)]


def test_a_replacement_takes_the_market_and_the_rank_of_the_pod_that_went(cluster):
    both_markets(cluster)
    cluster.apply(objects.replica_set("web", 10, shared(70)))
    settled(cluster, 10)

    def slots():
        return {pod["metadata"]["annotations"][DELETION_COST]: market(pod) for pod in cluster.serving()}

    before = slots()
    for on_demand, spot in ((1, 0), (0, 1), (3, 2), (1, 0)):
        delete(cluster, on(cluster, "on-demand")[:on_demand] + on(cluster, "spot")[:spot])
        settled(cluster, 10)
        assert slots() == before
    scale(cluster, 12, "replicasets")
    assert len(slots()) == 12
    before = slots()
    name = on(cluster, "on-demand")[0]["metadata"]["name"]
    cluster.api.patch(f"{PODS}/{name}/status", {"status": {"phase": "Failed", "conditions": []}})
    settled(cluster, 12)
    assert slots() == before


def test_pods_that_a_quota_refused_after_admission_leave_no_gap(cluster):
    both_markets(cluster)
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    cluster.apply(quota | {"spec": {"hard": {"pods": "3"}}})
    until(lambda: cluster.api.get("/api/v1/namespaces/default/resourcequotas/few")["status"])
    cluster.apply(objects.replica_set("web", 10, shared(70)))
    until(
        lambda: (
            len(cluster.serving()) == 3
            and cluster.api.get(f"{APPS}/replicasets/web")["status"].get("conditions")
        )
    )
    cluster.api.delete("/api/v1/namespaces/default/resourcequotas/few")
    assert settled(cluster, 10) == (7, 3)


def test_a_stateful_sets_pods_get_their_market_by_ordinal(cluster):
    both_markets(cluster)
    options = {"podManagementPolicy": "Parallel", "ordinals": {"start": 5}}
    cluster.apply(objects.stateful_set("web", 5, shared(75, 2), **options))
    assert settled(cluster, 5) == (3, 2)
    assert [pod["metadata"]["name"] for pod in on(cluster, "on-demand")] == ["web-5", "web-6"]
    assert scale(cluster, 2, "statefulsets") == (0, 2)


def test_a_crowded_market_wins_against_empty_nodes_and_the_pods_own_preferences(cluster):
    both_markets(cluster)
    zone = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["zone-1"]}
    own = {"weight": 100, "preference": {"matchExpressions": [zone]}}
    specs = {
        "a": {"affinity": {"nodeAffinity": {PREFERRED: [own]}}},
        "b": {"affinity": apart("b")},
        "c": {},
    }
    for name, spec in specs.items():
        cluster.apply(objects.deployment(name, 6, shared(0, name=name, cpu="220m", spec=spec)))
    assert [settled(cluster, 6, name) for name in specs] == [(0, 6)] * 3
    assert cluster.pods("app=a")[0]["spec"]["affinity"]["nodeAffinity"][PREFERRED][0] == own


def test_the_share_outweighs_every_mix_of_a_pods_own_spreading_and_preferences(cluster):
    add_nodes(cluster, "spot", 3)
    add_nodes(cluster, "on-demand", 9)
    liked = {
        "key": "kubernetes.io/hostname",
        "operator": "In",
        "values": [f"on-demand.{n}" for n in range(9)],
    }
    likes = {"nodeAffinity": {PREFERRED: [{"weight": 90, "preference": {"matchExpressions": [liked]}}]}}
    specs = {
        "hard": {"topologySpreadConstraints": zone_spread("hard"), "affinity": apart("hard")},
        "soft": {
            "topologySpreadConstraints": zone_spread("soft", "ScheduleAnyway"),
            "affinity": apart("soft"),
        },
        "fond": {"topologySpreadConstraints": zone_spread("fond"), "affinity": apart("fond") | likes},
    }
    for name, spec in specs.items():
        cluster.apply(objects.deployment(name, 10, shared(70, name=name, cpu="100m", spec=spec)))
    assert {name: settled(cluster, 10, name) for name in specs} == dict.fromkeys(specs, (7, 3))


def test_what_a_pod_requires_is_kept_and_overrules_its_market(cluster):
    both_markets(cluster)
    rule = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["spot.1"]}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [rule]}]
        }
    }
    pods = shared(0, spec={"affinity": {"nodeAffinity": required}}, annotations={DELETION_COST: "7"})
    cluster.apply(objects.deployment("web", 2, pods))
    assert settled(cluster, 2) == (2, 0)
    for pod in cluster.pods():
        assert required.items() < pod["spec"]["affinity"]["nodeAffinity"].items()
        assert pod["metadata"]["annotations"][DELETION_COST] == "7"


@pytest.mark.parametrize(("small", "expected"), [("spot", (2, 18)), ("on-demand", (18, 2))])
def test_pods_spill_to_the_other_market_when_theirs_is_full(cluster, small, expected):
    for each in ("spot", "on-demand"):
        add_nodes(cluster, each, pods=2 if each == small else 110)
    cluster.apply(objects.deployment("web", 20, shared(70)))
    assert settled(cluster, 20) == expected


def test_the_labels_of_managed_node_groups_and_karpenter_count_and_unknown_nodes_come_last(cluster):
    eks, karpenter = "eks.amazonaws.com/capacityType", "karpenter.sh/capacity-type"
    cluster.add_node("spot.eks", pods=4, labels={eks: "SPOT"})
    cluster.add_node("spot.karpenter", pods=4, labels={karpenter: "spot"})
    cluster.add_node("on-demand.eks", pods=2, labels={eks: "ON_DEMAND"})
    cluster.add_node("on-demand.karpenter", pods=2, labels={karpenter: "reserved"})
    cluster.add_node("unknown")
    cluster.apply(objects.deployment("web", 12, shared(100, 4)))
    assert settled(cluster, 12) == (8, 4)


def test_pods_are_still_created_when_the_webhook_is_down_or_throttled(cluster, sandbox):
    both_markets(cluster)
    throttle = sandbox.triggers.throttle("admit")
    burst, throttle.burst = throttle.burst, 0
    try:
        cluster.apply(objects.deployment("web", 3, shared(70)))
        assert sum(settled(cluster, 3)) == 3
    finally:
        throttle.burst = burst
    cluster.apply(webhook_manifest("https://127.0.0.1:1/admit/demo/nobody-listens"))
    until(lambda: not side_label(dry_run(cluster)))
    assert sum(scale(cluster, 6)) == 6
    assert not any(map(side_label, cluster.pods()))


def test_with_the_table_down_a_replacement_still_gets_its_market(cluster, sandbox):
    def refuse(call):
        if call.service == "dynamodb":
            raise AwsError("InternalServerError", "down", 500)

    both_markets(cluster)
    cluster.apply(objects.deployment("web", 4, shared(75)))
    settled(cluster, 4)
    with sandbox.cloud.intercept(before=refuse):
        delete(cluster, on(cluster, "on-demand"))
        assert settled(cluster, 4) == (3, 1)
        scale(cluster, 8)
    assert all(map(side_label, cluster.pods()))
    assert sandbox.logs.lines("table_unavailable")


def test_a_jobs_pods_are_split_by_taking_turns(cluster):
    both_markets(cluster)
    cluster.apply(objects.job("web", shared(70), parallelism=10, completions=10, completionMode="Indexed"))
    assert settled(cluster, 10) == (7, 3)


def test_a_dry_run_shows_the_placement_and_writes_nothing(cluster, sandbox):
    cluster.apply(objects.replica_set("web", 0, shared(70)))
    uid = cluster.api.get(f"{APPS}/replicasets/web")["metadata"]["uid"]
    owned = objects.pod("web-x", shared(70))
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": uid, "controller": True}
    owned["metadata"]["ownerReferences"] = [owner]
    sandbox.cloud.clear_calls()
    assert [side_label(dry_run(cluster, pod)) for pod in (owned, owned, None)] == ["on-demand"] * 3
    assert not [call for call in sandbox.cloud.calls if call.service == "dynamodb"]


@pytest.mark.parametrize(
    ("pods", "warning"),
    [
        (shared("lots"), "spot-percent is 'lots'; expected a whole number from 0 to 100"),
        (shared(70, "20%"), "min-on-demand is '20%'; expected a whole number"),
        (shared(70, spec={"nodeName": "spot.0"}), "has no effect on a pod that is tied to its node"),
    ],
)
def test_a_bad_declaration_admits_the_pod_unchanged_with_a_warning(cluster, sandbox, pods, warning):
    pods["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    command = cluster.kubectl_command("create", "--filename=-", "--output=json")
    done = subprocess.run(command, input=json.dumps(objects.pod("web", pods)), capture_output=True, text=True)
    created = json.loads(done.stdout)
    assert warning in done.stderr
    assert created["metadata"]["labels"] == pods["metadata"]["labels"]
    assert "affinity" not in created["spec"]
    logged = str(sandbox.logs.lines())
    assert warning in logged
    assert "hunter2" not in logged


def test_pods_without_the_label_are_not_sent(cluster, sandbox):
    before = len(sandbox.lambdas.invocations)
    dry_run(cluster, objects.pod("plain"))
    assert len(sandbox.lambdas.invocations) == before


def test_a_round_outlives_an_edit_of_the_spec_but_not_a_new_status_a_pause_or_its_last_slot(table):
    first = Round("default", "app=web", status="a", version="1", generation=1, replicas=5)
    counts = Counts(1, 1, frozenset({1, 2}))

    def join(now=0, **changes):
        return store.join_round(table, "round", now, replace(first, **changes))

    assert join() is None
    assert store.open_round(table, "round", 0, first, counts)
    assert not store.open_round(table, "round", 0, first, Counts())
    assert [join(status="b"), join(version="2"), join(now=60)] == [None] * 3
    assert [join(), join(version="2", generation=2), join()] == [(counts, 1), (counts, 2), None]
    assert [join(refused=True), join(edited=True)] == [(counts, 3), (counts, 4)]


def test_a_cluster_that_cannot_be_read_still_gets_its_new_pods_split(cluster, sandbox):
    both_markets(cluster)
    path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/spotkeeper-admit"
    cluster.api.delete(path)
    try:
        cluster.apply(objects.deployment("web", 10, shared(70)))
        assert settled(cluster, 10) == (7, 3)
        assert "spotkeeper connect demo" in sandbox.logs.lines("workload_unreadable")[-1].fields["reason"]
    finally:
        sandbox.connect("demo")


def test_the_items_of_the_first_release_are_read_and_spelled_the_same(table):
    def stored(sk):
        key = {"pk": {"S": "share#old"}, "sk": {"S": sk}}
        item = table.aws.call("dynamodb", "get_item", TableName=table.name, Key=key)["Item"]
        return {name: value for name, value in item.items() if name not in key}

    table.put({"pk": "share#old", "sk": "move", "attempt": "[10.5, 3, 1]"})
    assert store.write_move(table, "old", MoveRecord(20.25, 2, 1), store.read_move(table, "old"))
    assert not store.write_move(table, "old", MoveRecord(30, 2, 1), MoveRecord(10.5, 3, 1))
    assert stored("move") == {"attempt": {"S": "[20.25, 2, 1]"}, "expires": {"N": "86420"}}
    round_ = Round("ns", "app=web", "digest", "7", 2, 9)
    assert store.open_round(table, "old", 0.5, round_, Counts(1, 1, frozenset([4])))
    assert stored("round") == {
        "digest": {"S": "digest"},
        "version": {"S": "7"},
        "generation": {"N": "2"},
        "census": {"S": "[1, 1, 4]"},
        "filled": {"N": "3"},
        "touched": {"N": "0.5"},
        "expires": {"N": "86400"},
    }
