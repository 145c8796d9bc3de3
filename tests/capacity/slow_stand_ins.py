"""Which groups stand in for a pool, and what is said when their nodes are no use."""

import math

from spotkeeper.aws.session import Aws
from spotkeeper.capacity.providers import nodegroups
from spotkeeper.jobs.uninstall import uninstall
from spotkeeper.names import MADE_BY_TAG
from spotkeeper.operate import twins
from spotkeeper_sandbox.cloud.api.nodegroups import note
from spotkeeper_sandbox.waiting import until
from tests.capacity.slow_fallback_group import SPARE, WEIGHTED, desired, lose, resize, spare
from tests.capacity.slow_lost_tags import run
from tests.capacity.slow_twin import add_pair, sizes
from tests.capacity.test_blocked import read

LABEL = "k8s.io/cluster-autoscaler/node-template/label/"


def as_admin(world, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in world.cloud.env().items():
            patch.setenv(name, value)
        aws = Aws()
        aws.call("autoscaling", "describe_auto_scaling_groups")
    return aws


def test_connect_yes_leaves_a_users_own_on_demand_node_group_its_nodes(world, monkeypatch):
    world.add(nodegroup="workers")
    world.add(
        "theirs", size=2, min_size=0, on_demand_percent=100, nodegroup="workers-on-demand", managed=False
    )
    list(twins.offer(as_admin(world, monkeypatch), read(world), None, lambda question: True))
    run(world, 14, 20)
    assert (desired(world, "pool"), desired(world, "theirs")) == (3, 2)


def test_two_long_names_get_a_twin_each(world):
    names = [f"{'n' * 53}-{zone}" for zone in "ab"]
    for name in names:
        world.add(name, size=1, nodegroup=name)
    groups = [each.group for each in world.context(5).reader.listings()]
    assert len({twins.name_for(group) for group in groups}) == 2


def test_an_owners_scale_to_zero_during_an_outage_stands(world):
    old, *_ = add_pair(world)
    world.scaling.update_auto_scaling_group(AutoScalingGroupName="pool", MinSize=0)
    lose(world, old)
    resize(world, "pool", 0)
    world.cloud.set_capacity("spot", True)
    run(world, 16, 30)
    assert sizes(world) == (0, 0)


def test_a_stand_in_that_never_gets_ready_is_a_failed_compensation(world):
    old, *_ = add_pair(world)
    world.sandbox.nodes.boot = math.inf
    lose(world, old)
    run(world, 12, 120)
    assert world.said("compensation_failed")


def test_a_fallback_group_whose_label_only_names_it_still_stands_in(world):
    """As kOps tags every group. The last release grew it."""
    spare(world, 0, tags={f"{LABEL}kops.k8s.io/instancegroup": "spare"})
    tags = {f"{LABEL}kops.k8s.io/instancegroup": "pool", "spotkeeper.io/fallback-group": "spare"}
    lose(world, world.add(tags=tags, **WEIGHTED)[0])
    assert desired(world) == 1


def test_a_twin_that_is_one_label_behind_still_stands_in(world):
    old, *_ = add_pair(world)
    labels = {"addOrUpdateLabels": {"cost-centre": "7"}}
    world.cloud.client("eks").update_nodegroup_config(clusterName="demo", nodegroupName="pool", labels=labels)
    world.wait(30)
    lose(world, old)
    assert sizes(world) == (3, 1)


def test_eksctls_twin_is_not_behind_for_the_label_that_names_it():
    def group(name):
        image = {"version": "1.31", "releaseVersion": "1.31.0-1", "amiType": "AL2023_x86_64_STANDARD"}
        labels = {"alpha.eksctl.io/nodegroup-name": name}
        return image | {"nodeRole": "r", "labels": labels, "scalingConfig": {"maxSize": 3}}

    assert [*nodegroups.updates(group("workers"), group("workers-on-demand"))] == []


def test_a_return_ends_when_its_node_is_gone_and_we_have_no_record_of_ending_it(world):
    """The function was killed after its call, or an autoscaler took the empty node first."""
    spare(world)
    lose(world, world.add(settings=SPARE, **WEIGHTED)[0])
    world.cloud.set_capacity("spot", True)
    world.reconcile_until(lambda: any(d.drain_at for d in world.store.departures("spare").values()), 20)
    [id] = world.store.state("spare").moves
    until(lambda: world.store.departures("spare")[id].drained_at)
    world.scaling.terminate_instance_in_auto_scaling_group(InstanceId=id, ShouldDecrementDesiredCapacity=True)
    world.wait(25)
    run(world, 10)
    moved = len(world.said("moved"))
    left = uninstall(world.context(60), world.clusters, {"cluster": "demo"})["left"]
    assert (moved, left) == (1, [])


def test_a_twin_keeps_its_nodes_when_its_maximum_follows_its_node_groups(world, monkeypatch):
    world.cloud.timings.nodegroup_sync = 3600
    old, *_ = add_pair(world)
    eks, twin = world.cloud.client("eks"), "eks-pool-on-demand"
    with world.cloud.groups() as groups:
        note(next(each for each in groups if each.name == twin), tags={MADE_BY_TAG: "connect"})
    eks.update_nodegroup_config(clusterName="demo", nodegroupName="pool", scalingConfig={"maxSize": 40})
    lose(world, old)
    listed = {each.name: each.group for each in world.context(5).reader.listings()}
    assert nodegroups.follow(as_admin(world, monkeypatch), listed["pool"], listed[twin])
    assert (desired(world, twin), world.cloud.group(twin)["MaxSize"]) == (1, 40)
