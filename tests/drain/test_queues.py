"""A storm's pods, and the rates of the control plane."""

from dataclasses import replace
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spotkeeper.drain.model.decisions import Act, Decision, DrainingPod
from spotkeeper.drain.model.requests import DrainRequest, Origin, ReplacementStatus
from spotkeeper.drain.policy import queues
from spotkeeper.drain.policy.evictions import plan
from spotkeeper.kube.model.networks import Service
from spotkeeper.kube.model.pods import CRITICAL_PRIORITY, DO_NOT_DISRUPT, Owner
from spotkeeper.kube.model.scheduling import Node
from spotkeeper.kube.model.selectors import Selector
from spotkeeper.kube.model.webhooks import Webhook
from spotkeeper.kube.model.workloads import Budget
from tests.drain.test_policy import NOW, FakeCache, doing, quick, replica


def notice(ago):
    return DrainRequest(
        cause="test",
        origin=Origin.STACK,
        since=NOW - ago,
        deadline=NOW - ago + 120,
        replacement=ReplacementStatus.COMING,
    )


@pytest.mark.parametrize(
    ("pods", "ago", "released"), [(30, 80, False), (600, 55, False), (600, 65, True), (1500, 2, True)]
)
def test_successors_wait_for_their_nodes_only_while_all_could_still_be_created_in_time(pods, ago, released):
    owned = [replica(n, "doomed", ready=True) for n in range(pods)]
    draining = [DrainingPod(pod, notice(ago)) for pod in owned]
    decisions = plan(draining, {"doomed"}, FakeCache(pods, owned=owned), NOW)
    assert bool(doing(decisions, Act.RELEASE)) == released


@pytest.mark.parametrize(("pods", "bound_ago", "stopped"), [(40, 1, 0), (40, 10, 40), (2, 1, 2)])
def test_a_storms_pods_serve_on_for_unschedulable_successors_while_the_scheduler_binds(
    pods, bound_ago, stopped
):
    old = [replica(n, "doomed", ready=True, released=True, replicas=pods + 1) for n in range(pods)]
    bound = replace(
        replica("new", "new", ready=True), scheduled_at=NOW - bound_ago, ready_since=NOW - bound_ago
    )
    waiting = [replace(replica(pods + n, "", ready=False), unschedulable=True) for n in range(pods)]
    draining = [DrainingPod(pod, notice(90)) for pod in old]
    decisions = plan(draining, {"doomed"}, FakeCache(pods + 1, owned=[bound, *waiting]), NOW)
    assert len(doing(decisions, Act.LAST_CALL)) == stopped


def test_a_long_drain_elsewhere_releases_none_of_a_notices_pods_early():
    owned = [replica(n, "spot" if n < 5 else "hooked", ready=True) for n in range(1600)]
    requests = {"spot": notice(1), "hooked": replace(notice(0), deadline=NOW + 3600)}
    draining = [DrainingPod(pod, requests[pod.node]) for pod in owned]
    decisions = plan(draining, requests, FakeCache(len(owned), owned=owned), NOW, held={"hooked"})
    assert doing(decisions, Act.RELEASE) == []


@pytest.mark.parametrize("kind", ["lone", "budget", "critical", "protected", "webhook"])
def test_a_pod_that_matters_most_goes_after_the_queue_though_its_notice_came_first(kind):
    mine = Selector.of({"app": "mine"})
    special = replace(
        replica("mine", "early", ready=True),
        owner=Owner("ReplicaSet", "mine", "mine"),
        priority=CRITICAL_PRIORITY * (kind == "critical"),
        annotations={DO_NOT_DISRUPT: "true"} if kind == "protected" else {},
    )
    special = replace(special, labels=special.labels | {"app": "mine"})
    bulk = [replica(n, "late", ready=True) for n in range(2000)]
    cache = FakeCache(
        2000, 0, bulk, [Budget("mine", mine, 0)] * (kind == "budget"), {}, [Service("mine", mine)]
    )
    cache.webhooks = lambda: [Webhook("ns", "mine", True)] * (kind == "webhook")
    draining = [
        DrainingPod(special, notice(1 if kind == "lone" else 20)),
        *(DrainingPod(p, notice(0)) for p in bulk),
    ]
    queued = {each.pod.uid: each.queued_at for each in plan(draining, {"early", "late"}, cache, NOW)}
    assert queued[special.uid] == inf and min(queued.values()) < NOW + 87


def test_a_pod_leaves_its_service_before_its_place_in_the_queue_comes():
    old = [replica(n, "doomed", ready=True, released=True, replicas=1001) for n in range(1000)]
    new = [replace(replica(1000 + n, "new", ready=False), scheduled_at=NOW - 1) for n in range(1000)]
    pods = [
        replace(pod, labels=pod.labels | {"app": "web"})
        for pod in (*old, *new, replica("peer", "safe", True))
    ]
    cache = FakeCache(1001, owned=pods[1000:], services=[Service("web", Selector.of({"app": "web"}))])
    decisions = plan([DrainingPod(pod, notice(94)) for pod in pods[:1000]], {"doomed"}, cache, NOW)
    assert doing(decisions, Act.WITHDRAW) and not doing(decisions, Act.LAST_CALL)


def test_the_first_of_very_many_last_calls_are_made_before_their_time():
    owned = [replica(n, "doomed", ready=True) for n in range(2000)]
    draining = [DrainingPod(pod, notice(80)) for pod in owned]
    decisions = plan(draining, {"doomed"}, FakeCache(len(owned), max_surge=0, owned=owned), NOW)
    assert len(doing(decisions, Act.LAST_CALL)) == pytest.approx(2000 - 250 - 30 * 50, abs=1)


@quick
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 40)), max_size=40), st.integers(1, 50))
def test_every_last_call_can_be_made_before_its_deadline(nodes, workloads):
    decisions = []
    for ago, tens in nodes:
        for n in range(len(decisions), len(decisions) + 2 * tens):
            pod = replace(
                replica(n, "doomed", ready=True), owner=Owner("ReplicaSet", "web", f"{n % workloads}")
            )
            decisions.append(Decision(DrainingPod(pod, notice(ago)), last_call=NOW - ago + 102))
    queues.line_up(decisions, NOW)
    done_at = 0
    for each in sorted(decisions, key=lambda each: min(each.last_call, each.queued_at)):
        done_at = max(done_at, min(each.last_call, each.queued_at)) + 1 / queues.STOPS_PER_SECOND
        assert done_at < each.request.deadline - 2
    assert len(decisions) > queues.STOP_BURST or all(each.queued_at > each.last_call for each in decisions)


@pytest.mark.parametrize(
    ("pods", "tainted", "room", "ago", "released"),
    [
        (30, True, 0, 1, True),
        (600, True, 0, 11, False),
        (600, True, 0, 13, True),
        (600, True, 5, 1, True),
        (600, False, 0, 1, False),
        (600, False, 0, 5, True),
    ],
)
def test_a_storms_releases_wait_for_karpenter_to_buy_for_the_old_pods(pods, tainted, room, ago, released):
    owned = [replica(n, "doomed", ready=True) for n in range(pods)]
    request = replace(notice(ago), replacement=ReplacementStatus.NONE)
    draining = [DrainingPod(pod, request, by_karpenter=True, karpenter_buys=tainted) for pod in owned]
    cache = FakeCache(pods, owned=owned, by_name={"safe": Node("safe", {}, {"pods": 1000 * room})})
    releases = [each for each in plan(draining, {"doomed"}, cache, NOW) if each.act is Act.RELEASE]
    assert bool(releases) == released
    assert {each.protected_until for each in releases} <= {NOW - ago + 102}  # and so never renewed
