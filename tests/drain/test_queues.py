"""A storm's pods, and the rates of the control plane."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spotkeeper.drain.model.decisions import Act, Decision, DrainingPod
from spotkeeper.drain.model.requests import DrainRequest, Origin, ReplacementStatus
from spotkeeper.drain.policy import queues
from spotkeeper.drain.policy.evictions import plan
from spotkeeper.kube.model.pods import Owner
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


@pytest.mark.parametrize(("bound_ago", "stopped"), [(1, 0), (10, 1)])
def test_a_pod_serves_on_for_an_unschedulable_successor_while_the_scheduler_binds_others(bound_ago, stopped):
    old = replica(0, "doomed", ready=True, released=True, replicas=2)
    bound = replace(replica(1, "new", ready=True), scheduled_at=NOW - bound_ago, ready_since=NOW - bound_ago)
    waiting = replace(replica(2, "", ready=False), unschedulable=True)
    decisions = plan([DrainingPod(old, notice(90))], {"doomed"}, FakeCache(2, owned=[bound, waiting]), NOW)
    assert len(doing(decisions, Act.LAST_CALL)) == stopped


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
    queues.line_up(decisions)
    done_at = 0
    for each in sorted(decisions, key=lambda each: min(each.last_call, each.queued_at)):
        done_at = max(done_at, min(each.last_call, each.queued_at)) + 1 / queues.STOPS_PER_SECOND
        assert done_at < each.request.deadline - 2
    assert len(decisions) > queues.STOP_BURST or all(each.queued_at > each.last_call for each in decisions)


@pytest.mark.parametrize(
    ("pods", "by_karpenter", "ago", "released"),
    [(30, True, 1, True), (600, False, 1, True), (600, True, 1, False), (600, True, 13, True)],
)
def test_a_storms_releases_wait_for_karpenter_to_buy_for_the_old_pods(pods, by_karpenter, ago, released):
    owned = [replica(n, "doomed", ready=True) for n in range(pods)]
    request = replace(notice(ago), replacement=ReplacementStatus.NONE)
    draining = [DrainingPod(pod, request, by_karpenter=by_karpenter) for pod in owned]
    releases = [
        d for d in plan(draining, {"doomed"}, FakeCache(pods, owned=owned), NOW) if d.act is Act.RELEASE
    ]
    assert bool(releases) == released
    assert {each.protected_until for each in releases} <= {
        (NOW - ago + 102) * by_karpenter
    }  # and so never renewed
