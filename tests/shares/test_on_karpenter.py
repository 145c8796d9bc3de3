"""A share where the model of Karpenter buys the nodes."""

import json
import math
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import pytest

from spotkeeper.drain.api import pods
from spotkeeper.kube.model.markets import KARPENTER_MARKET, PINNED
from spotkeeper.kube.model.pods import RELEASED, Pod
from spotkeeper.kube.model.scheduling import PREFERRED, Node
from spotkeeper.shares import store
from spotkeeper.shares.policy.moves import FIRST_WAIT
from spotkeeper_sandbox.cluster import objects
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.neighbours.karpenter import Karpenter, NodePool, Timings
from spotkeeper_sandbox.waiting import until
from tests.shares.scenes import PODS, apart, shared, zone_spread


@pytest.fixture
def start(sandbox):
    with ExitStack() as exits:
        exits.callback(sandbox.cloud.set_capacity, "spot", True)
        exits.callback(lambda: sandbox.cloud.crash(each.id for each in sandbox.cloud.instances()))
        pool, timings = NodePool(consolidate_after=math.inf), Timings().faster(5)
        yield lambda **options: exits.enter_context(Karpenter(sandbox, pool, timings, **options))


def split(cluster, karpenter, name="web"):
    cluster.settle()
    counts = Counter(
        karpenter.nodes()[pod["spec"]["nodeName"]].market for pod in cluster.serving(f"app={name}")
    )
    return counts["spot"], counts["on-demand"]


@pytest.mark.parametrize("auto_mode", [False, True])
def test_a_pending_pod_gets_a_node_of_its_market_and_of_the_type_that_it_prefers(cluster, start, auto_mode):
    karpenter = start(auto_mode=auto_mode)
    kind = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m6i.xlarge"]}
    likes = {"nodeAffinity": {PREFERRED: [{"weight": 100, "preference": {"matchExpressions": [kind]}}]}}
    spec = {"affinity": likes, "topologySpreadConstraints": zone_spread("web")}
    cluster.apply(objects.deployment("web", 3, shared(70, cpu="3", spec=spec)))
    assert split(cluster, karpenter) == (2, 1)
    assert [each.instance_type for each in karpenter.launched] == ["m6i.xlarge"] * 3


def test_with_spot_sold_out_its_pods_share_one_on_demand_node(cluster, sandbox, start):
    sandbox.cloud.set_capacity("spot", False)
    karpenter = start()
    cluster.apply(objects.deployment("web", 10, shared(100)))
    assert split(cluster, karpenter) == (0, 10)
    assert len(karpenter.launched) == 1


def test_a_crowded_market_wins_against_karpenters_empty_nodes(cluster, start, keep):
    karpenter = start()
    karpenter.add_nodes(3, "spot")
    karpenter.add_nodes(9, "on-demand")
    keep()
    chart = {"topologySpreadConstraints": zone_spread("chart"), "affinity": apart("chart")}
    cluster.apply(
        objects.deployment("chart", 10, shared(70, name="chart", cpu="50m", spec=chart)),
        objects.deployment("web", 20, shared(90, cpu="150m")),
    )
    assert (split(cluster, karpenter, "chart"), split(cluster, karpenter)) == ((7, 3), (18, 2))


def test_a_move_has_karpenter_buy_the_market_that_is_missing_and_keeps_a_hard_spread(cluster, start, keep):
    karpenter = start()
    karpenter.add_nodes(3, "spot")
    spec = {"topologySpreadConstraints": zone_spread("web")}
    cluster.apply(objects.deployment("web", 4, shared(75, spec=spec)))
    assert split(cluster, karpenter) == (4, 0)

    def zones():
        return Counter(karpenter.nodes()[pod["spec"]["nodeName"]].zone for pod in cluster.serving())

    before = zones()
    with Meter(cluster) as meter:
        keep()
    assert (split(cluster, karpenter), zones(), meter.replica_seconds_lost) == ((3, 1), before, 0)
    assert [each.market for each in karpenter.launched[3:]] == ["on-demand"]
    # A drain may look for its successor's room on any node.
    [moved] = (pod for pod in cluster.serving() if KARPENTER_MARKET in pod["spec"].get("nodeSelector", ()))
    assert all(Pod.parse(moved).constraints.selects(Node.parse(cluster.node(n))) for n in karpenter.nodes())


@pytest.mark.parametrize("ending", ["time runs out", "the old pod dies"])
def test_no_pod_goes_on_waiting_for_a_market_that_karpenter_cannot_buy(cluster, sandbox, start, keep, ending):
    karpenter = start()
    karpenter.add_nodes(1, "on-demand")
    sandbox.cloud.set_capacity("spot", False)
    cluster.apply(objects.deployment("web", 1, shared(100)))
    cluster.settle()
    keep(0)
    until(lambda: karpenter.failed)
    [old] = cluster.serving(RELEASED)

    def age(seconds):
        record = json.loads(old["metadata"]["annotations"][RELEASED])
        record["keep_until"] -= seconds
        cluster.api.patch(Pod.parse(old).path, {"metadata": {"annotations": {RELEASED: json.dumps(record)}}})
        keep(0)

    age(120)
    assert len(cluster.pods()) == 2 and cluster.serving(RELEASED)
    if ending == "time runs out":
        age(301)
    else:
        pods.evict(cluster.api, Pod.parse(old))
        until(lambda: len(cluster.pods()) == 1)
        keep(0)
    until(lambda: not any(PINNED in pod["metadata"]["annotations"] for pod in cluster.api.items(PODS)))
    assert (split(cluster, karpenter), len(karpenter.launched)) == ((0, 1), 1)


def test_after_a_move_that_did_not_help_the_successor_is_pinned_though_there_is_room(
    cluster, start, keep, table
):
    karpenter = start()
    karpenter.add_nodes(1, "on-demand")
    [shunned] = karpenter.add_nodes(1, "spot")
    cluster.kubectl("taint", "node", shunned.private_dns, "avoid:PreferNoSchedule")
    cluster.apply(objects.deployment("web", 1, shared(100)))
    cluster.settle()
    keep()
    assert split(cluster, karpenter) == (0, 1)
    key = f"demo#{Pod.parse(cluster.serving()[0]).owner_uid}"
    last = store.read_move(table, key)
    store.write_move(table, key, replace(last, at=last.at - FIRST_WAIT), last)
    keep()
    assert (split(cluster, karpenter), len(karpenter.launched)) == ((1, 0), 2)
