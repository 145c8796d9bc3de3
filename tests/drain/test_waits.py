"""No wait is unbounded, or outlives its purpose."""

import math
import time

import pytest

from spotkeeper.drain.examination import blockers, is_empty
from spotkeeper.drain.model.requests import ReplacementStatus
from spotkeeper.kube.client import Patch
from spotkeeper_sandbox.cluster.kubelet import mark_unready
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.cluster.objects import budget, deployment, pod, service, stateful_set, template
from spotkeeper_sandbox.waiting import until
from tests.drain.site import HOSTNAME, by_choice, forced, voluntary
from tests.drain.webhooks import Webhooks

HOOK = 2700


def test_a_kubelet_that_is_gone_holds_the_drain_only_for_its_pods_grace(site, cluster):
    held = {"karpenter.sh/do-not-disrupt": "true"}
    site.deploy(
        deployment("web", 1, template("web", grace=1, annotations=held)),
        *(stateful_set("db", 1, template("db", grace=1)), budget("db", minAvailable=1)),
    )
    cluster.kill_node("doomed")
    with site.controller():
        site.warn(0, notice=HOOK)
        progress = site.reaches()
    assert [each.verdict for each in progress.pods] == ["abandoned"] * 2
    assert len(site.left()) == 2 and is_empty(site.api, cluster.node("doomed"))


def test_a_node_that_has_long_been_not_ready_does_not_hold_a_hook_for_the_budget_that_it_broke(site, cluster):
    site.deploy(stateful_set("db"), budget("db", minAvailable=1))
    cluster.set_node_ready("doomed", "False")
    mark_unready(cluster.api, *cluster.pods())
    until(lambda: '"currentHealthy": 0' in cluster.kubectl("get", "pdb", "db", "-o", "json"))
    with site.controller():
        site.warn(600, notice=HOOK)
        site.hears("waiting", saying="budget")  # the node may be back in a moment
        old = {"type": "Ready", "lastTransitionTime": time.strftime("%FT%TZ", time.gmtime(time.time() - 60))}
        cluster.api.patch("/api/v1/nodes/doomed/status", {"status": {"conditions": [old]}}, Patch.STRATEGIC)
        site.hears("last-call")


@pytest.mark.parametrize("earlier", [lambda: forced(HOOK - 800), by_choice], ids=["hook", "move"])
def test_a_notice_on_a_node_that_is_already_draining_still_has_its_120_seconds(site, cluster, earlier):
    site.deploy(
        deployment("web", 3, template("web", grace=300)), service("web"), budget("web", maxUnavailable=1)
    )
    cluster.kubelet.start_seconds = 0.5
    site.mark(earlier(), ago=800)
    with Meter(cluster) as meter:
        site.drain(forced(120, ReplacementStatus.COMING))
    assert (meter.workloads["default/web"].fewest, site.told("last-call")) == (3, [])


def test_a_lone_replica_that_shuns_its_own_host_serves_on_while_an_autoscaler_sees_its_successor(site):
    rule = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}}
    site.deploy(deployment("web", 1, template("web", spec=apart)), spare=False)
    with site.controller():
        site.mark(voluntary(570), ago=30)
        site.successors("web", node="")
        assert site.released()


def test_an_unready_sibling_does_not_hold_up_a_hand_over(site, cluster):
    site.place(["safe", "doomed"], lambda n: deployment("web", n))
    mark_unready(cluster.api, *cluster.pods(node="safe"))
    cluster.add_node("spare")
    cluster.kubelet.start_seconds = 0.5
    with Meter(cluster) as meter:
        site.drain(voluntary(20))
    assert site.told("evicted", saying="successor is available") and meter.outages == {}


def test_a_successor_that_needs_the_old_pods_lock_gets_it_where_a_rollout_would_go_on(site, cluster):
    gives_way = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}
    site.deploy(deployment("leader", strategy=gives_way), deployment("strict"))
    cluster.kubelet.start_seconds = math.inf
    with site.controller():
        site.mark(voluntary(10))
        site.hears("evicted", "leader", "does not turn Ready")
    assert cluster.serving("app=strict", node="doomed")


def test_an_autoscaler_is_shown_one_pending_pod_once_no_room_has_come_by_itself(site, cluster):
    site.deploy(stateful_set("db", 3, podManagementPolicy="Parallel"), spare=False)
    with Meter(cluster) as meter, site.controller():
        request = site.warn(28, notice=HOOK)
        site.successors("db", node="")
        assert time.time() > request.deadline - HOOK + 30
        site.hears("waiting", saying="another replica")
        cluster.add_node("bought")
        site.reaches()
    assert meter.workloads["default/db"].fewest == 2


def test_a_replacement_that_can_no_longer_be_in_time_is_not_waited_for(site, cluster):
    """The estimate leaves out the room of ordinary pods of a lower priority. The scheduler does not."""
    important = template("web", grace=10, spec={"priorityClassName": "system-cluster-critical"})
    held = template("held", grace=10, spec=important["spec"])
    site.deploy(
        deployment("web", 1, important),
        deployment("held", 1, held),
        budget("held", minAvailable=1),
        spare=False,
    )
    cluster.add_node("full", pods=1)
    cluster.apply(pod("lesser", nodeName="full"))
    with site.controller():
        request = site.warn(101, replacement=ReplacementStatus.COMING)
        released = site.hears("released", "web")
        site.hears("last-call", "held")
    assert not site.told("released", "held")
    assert request.deadline - 18 < site.when(released) < request.deadline - 13


def test_a_budget_that_shows_none_is_asked_all_the_same_and_its_override_is_announced(site, cluster):
    site.deploy(stateful_set("kafka"), budget("kafka", maxUnavailable=0))
    with Webhooks(cluster) as webhooks, site.controller():
        asked = heard_by_an_operator(webhooks)
        request = site.warn(0, notice=HOOK)
        until(lambda: "kafka-0" in asked)
        (override,) = until(lambda: (progress := site.progress()) and progress.overrides)
    assert (override.budget, override.at) == ("kafka", round(request.deadline - 33))
    assert cluster.serving("app=kafka", node="doomed")


def test_a_person_may_drain_the_pods_of_an_operator_that_moves_them_on_request(site, cluster):
    site.deploy(stateful_set("kafka", 2), budget("kafka", maxUnavailable=0))
    with Webhooks(cluster) as webhooks:
        asked = heard_by_an_operator(webhooks)
        assert blockers(site.api, "doomed") and not blockers(site.api, "doomed", by_choice=False)
        with site.controller():
            site.mark(voluntary())
            until(lambda: asked == {"kafka-0", "kafka-1"})
            cluster.kubectl("delete", "pods", *asked, "--wait=false")
            site.reaches()


def heard_by_an_operator(webhooks):
    asked = set()
    webhooks.deny("pods/eviction CREATE", when=lambda request: asked.add(request["name"]))
    return asked
