"""Where the guard's patience ends."""

from dataclasses import replace

import pytest

from spotkeeper.drain.model.requests import Phase, Progress
from spotkeeper.drain.policy import deferrals
from spotkeeper.guard import policy
from spotkeeper.guard.model import Eviction
from spotkeeper.kube.model.pods import Owner
from spotkeeper.names import NODE_GROUP_LABEL
from tests.drain.test_policy import NOW, replica
from tests.drain.test_queues import notice


def closed(*taints):
    about = {"name": "n", "creationTimestamp": None, "labels": {NODE_GROUP_LABEL: "workers"}}
    listed = [{"key": key, "value": value, "effect": "NoSchedule"} for key, value in taints]
    return {"metadata": about, "spec": {"taints": listed, "unschedulable": True}}


@pytest.mark.parametrize(
    ("ago", "phase", "kept"),
    [(50, Phase.DRAINING, True), (50, Phase.DRAINED, False), (103, Phase.DRAINING, False)],
)
def test_a_daemon_is_kept_only_while_pods_need_it_and_it_has_time_to_stop(ago, phase, kept):
    daemon = replace(replica(0, "n", ready=True), owner=Owner("DaemonSet", "logs", "ds"))
    node = closed((deferrals.AUTOSCALER_TAINT, str(NOW - 30)))
    assert policy.keeps_daemon(daemon, node, notice(ago), Progress(phase=phase), NOW) == kept


@pytest.mark.parametrize(("taints", "seconds"), [([], 180), ([(NODE_GROUP_LABEL, "unschedulable")], 600)])
def test_eks_is_held_for_longer_in_an_upgrade_than_where_its_node_group_may_be_being_deleted(taints, seconds):
    asked = {"uid": "1", "namespace": "ns", "name": "p", "subResource": "eviction"}
    eviction = Eviction.model_validate(asked | {"userInfo": {"username": deferrals.EKS_USER}})
    assert (
        deferrals.ends_at(policy.deferral_after(None, closed(*taints), False, eviction, NOW)) == NOW + seconds
    )
