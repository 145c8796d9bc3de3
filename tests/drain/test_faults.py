import itertools
import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import pytest

from spotkeeper.drain.api import marks
from spotkeeper.drain.model.requests import Phase, ReplacementStatus
from spotkeeper.drain.run import drain_node
from spotkeeper.kube.client import ClusterError
from spotkeeper.kube.election import LEASE, Election
from spotkeeper.names import REQUEST_ANNOTATION
from spotkeeper_sandbox.cluster.meter import Meter
from spotkeeper_sandbox.cluster.objects import budget, deployment, pod, stateful_set, template
from spotkeeper_sandbox.waiting import until
from tests.drain.proxy import proxied
from tests.drain.site import forced, last_call_in, voluntary


def test_a_lease_has_one_holder_until_it_is_released(site):
    candidates = [Election(site.api, "spotkeeper-seat-0", seconds=2) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(Election.campaign, candidates)) == 1
    holder, rival, *_ = sorted(candidates, key=lambda each: not each.leading)
    time.sleep(2.2)
    assert (holder.leading, rival.campaign()) == (True, False)
    holder.resign()
    assert (holder.leading, rival.campaign()) == (False, True)
    rival.resign()


def test_a_holder_that_is_cut_off_stops_before_another_starts(site):
    cut = []
    with proxied(site.api, lambda *_: 500 if cut else None) as (api, _):
        holder, rival = Election(api, LEASE, seconds=1), Election(site.api, LEASE, seconds=1)
        assert holder.campaign()
        cut.append(True)
        until(rival.campaign)
        assert not holder.leading
        holder.resign()
        rival.resign()


def test_two_controllers_move_each_pod_once(site, cluster):
    site.deploy(deployment("web", 3, template("web", start=0.3)))
    with site.controller(), site.controller():
        site.mark(forced())
        site.reaches()
    assert (len(site.told("released")), len(site.told("evicted"))) == (3, 3)


def test_a_last_call_is_made_although_the_lease_is_held_by_one_who_does_nothing(site, cluster):
    site.deploy(deployment("web"))
    cluster.add_node("foreign", pods=1)
    cluster.apply(pod("other", nodeName="foreign"))
    idle = Election(site.api, LEASE)
    assert idle.campaign()
    with site.controller(own=["doomed"]):
        site.mark(last_call_in(0), "foreign")
        site.mark(last_call_in(0.5))
        site.hears("gone", "web")
    idle.resign()
    assert [event.kind for event in site.events] == ["last-call", "gone"]
    assert site.left("foreign") == ["other"]


def test_one_who_may_not_use_leases_drains_without(site):
    site.deploy(deployment("web"))
    with (
        proxied(site.api, lambda _, path: 403 if "/leases" in path else None) as (api, _),
        site.controller(api),
    ):
        site.mark(forced())
        site.reaches()
    assert site.told("released")


def test_one_who_may_not_check_a_hand_over_evicts_and_says_why(site):
    site.deploy(deployment("web"))
    with (
        proxied(site.api, lambda _, path: 403 if "/networkpolicies" in path else None) as (api, _),
        site.controller(api),
    ):
        site.mark(forced())
        site.reaches()
    assert site.told("evicted", saying="networkpolicies: 403") and not site.told("released")


@pytest.mark.parametrize("fault", [429, 500, "drop", "expire"])
def test_a_drain_loses_nothing_when_every_request_fails_at_first(site, cluster, fault):
    site.deploy(deployment("web", 3), budget("web", maxUnavailable=1), deployment("api"))
    tries, dice = Counter(), random.Random(1)

    def spoil(method, path):
        tries[key := (method, path.partition("resourceVersion")[0], "watch=" in path)] += 1
        if fault == "expire" and "watch=" not in path:
            return None
        return fault if tries[key] == 1 or dice.random() < 0.1 else None

    with proxied(site.api, spoil) as (api, _), Meter(cluster) as meter, site.controller(api):
        site.mark(forced())
        site.reaches(timeout=60)
    assert meter.replica_seconds_lost == 0
    assert not site.told("waiting", saying="injected")  # flow control's 429 is not taken for a budget's


def test_an_eviction_that_hangs_delays_neither_another_pod_nor_its_own_last_call(site):
    site.deploy(stateful_set("hung"), deployment("web"))
    answer = threading.Event()

    def hang(_, path):
        return answer.wait(30) and 500 if path.endswith("hung-0/eviction") else None

    with proxied(site.api, hang) as (api, _), site.controller(api):
        site.mark(last_call_in(1))
        site.hears("gone", "web")
        site.hears("last-call", "hung", "not answered")
        answer.set()
        site.reaches()


def test_a_pod_that_cannot_be_given_back_strands_no_other(site, cluster):
    site.deploy(deployment("guarded"), deployment("web"), spare=False)
    with site.controller():
        site.mark(forced())
        site.hears("released", count=2)
    refusing = proxied(site.api, lambda _, path: 403 if "/guarded" in path else None)
    with refusing as (api, _), pytest.raises(ClusterError, match="403"):
        marks.undo(api, cluster.node("doomed"))
    assert [pod["metadata"]["labels"]["app"] for pod in site.released()] == ["guarded"]


def test_the_command_gives_pods_back_itself_when_whoever_lifted_the_request_did_not(site, cluster):
    def lift(event):
        if event.kind == "released":
            cluster.api.patch(
                "/api/v1/nodes/doomed", {"metadata": {"annotations": {REQUEST_ANNOTATION: None}}}
            )

    failures = iter([500])  # the controller's own one try

    def spoil(method, path):
        return next(failures, None) if method == "PATCH" and "/pods/" in path and site.released() else None

    site.deploy(deployment("web"), spare=False)
    with proxied(site.api, spoil) as (api, _):
        assert drain_node(api, "doomed", voluntary(), lift).phase is Phase.REFUSED
    assert site.released() == []


def test_a_token_that_has_expired_is_replaced_by_the_next(site, cluster):
    site.deploy(deployment("web"))
    api, calls = copy(site.api), itertools.count()
    api._authorization = lambda: "Bearer expired" if 3 <= next(calls) < 10 else site.api._authorization()
    site.mark(forced())
    with Meter(cluster) as meter, site.controller(api):
        site.reaches()
    assert site.told("error", saying="401") and meter.outages == {}


def test_a_drain_goes_on_after_the_api_server_restarts(site, cluster):
    site.deploy(deployment("web"))
    cluster.kubelet.start_seconds = math.inf
    with site.controller():
        site.mark(forced())
        (successor,) = site.successors("web")
        with cluster.api_server_down():
            site.hears("error")
        assert len(site.released()) == 1
        site.start(successor)
        site.reaches(timeout=60)
    assert site.told("evicted", saying="successor is available")
    # The tests that follow need the controllers and the scheduler to have reconnected.
    cluster.apply(deployment("probe", 1, template("probe", start=0)), budget("probe", minAvailable=1))
    cluster.settle()


def test_a_drain_lists_no_more_pods_than_it_needs(site, cluster):
    site.deploy(deployment("web"), stateful_set("db"), spare=False)
    for n in range(30):
        cluster.add_node(f"spare-{n}")
    with proxied(site.api) as (api, requests), site.controller(api):
        site.mark(forced(replacement=ReplacementStatus.COMING))
        site.reaches()
    lists = {path for method, path in requests if method == "GET" and "/pods?" in path}
    assert all("Selector=" in path for path in lists)
    assert 1 <= sum("spare-" in path for path in lists) <= 8


def test_in_a_storm_no_pod_moves_to_a_doomed_node_and_no_capacity_is_lost(site, cluster):
    doomed = [cluster.add_node(f"doomed-{n}", pods=5) for n in range(12)]
    cluster.apply(
        *(deployment(f"app{n}", 6) for n in range(9)), *(deployment(f"single{n}") for n in range(6))
    )
    cluster.settle()
    with Meter(cluster) as meter, site.controller():
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(lambda node: site.mark(forced(replacement=ReplacementStatus.COMING), node), doomed))
        site.hears("waiting", saying="room", count=60)
        cluster.add_node("first", pods=15)
        site.hears("gone", count=15)
        assert len({event.pod.split("-")[0] for event in site.told("released")}) == 15  # one of each workload
        for n in range(3):
            cluster.add_node(f"new-{n}", pods=15)
        for node in doomed:
            site.reaches(node=node)
    assert (meter.replica_seconds_lost, len(site.told("released"))) == (0, 60)
