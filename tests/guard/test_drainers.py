"""Under the models of other tools. slow_drainers.py has every scene."""

import math

import pytest

from spotkeeper.drain.model.deferrals import Drainer
from spotkeeper.drain.policy.deferrals import IN_TURN_SECONDS, PATIENCE
from spotkeeper.drain.policy.grace import DEFAULT_GRACE
from spotkeeper_sandbox.cluster.objects import daemon_set, deployment
from spotkeeper_sandbox.neighbours.autoscaler import AutoscalerTimings, ClusterAutoscaler
from spotkeeper_sandbox.neighbours.eks import EksTimings
from spotkeeper_sandbox.waiting import until
from tests.guard.estate import loses_nothing


@pytest.mark.parametrize("scene", ["EKS, a notice", "Karpenter, a notice that we never hear"])
def test_an_interruption_with_no_spare_room_loses_nothing_and_buys_once(estate, scene):
    loses_nothing(estate, scene)


def test_a_daemon_sets_pod_outlasts_the_pods_that_the_guard_holds_from_the_autoscaler(estate):
    sandbox, timings = (
        estate.sandbox,
        AutoscalerTimings(unneeded=math.inf, after_taint=0, eviction_retry=1, poll=1),
    )
    (old,) = sandbox.add_group("pool", 1, on_demand_percent=0, min_size=0)
    estate.cluster.apply(deployment("web"), daemon_set("dns-cache"))
    estate.cluster.settle()
    estate.cluster.add_node("spare")
    estate.await_guard()
    estate.cluster.kubelet.start_seconds = 3

    with ClusterAutoscaler(sandbox, timings) as autoscaler:
        removal = autoscaler.scale_down(old.private_dns)
        until(lambda: any(each.accepted and "dns-cache" in each.pod for each in autoscaler.evictions))
        assert estate.cluster.serving("app=web", node=old.private_dns) == []
        assert removal.result(30).failure == ""


def test_eks_has_time_to_stop_every_pod_before_it_ends_a_deleted_node_groups_node():
    assert PATIENCE[Drainer.EKS] + IN_TURN_SECONDS + DEFAULT_GRACE <= EksTimings().deletion_drain
