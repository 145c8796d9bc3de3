"""Reconcile keeps the placeholders, and the real scheduler places and preempts them."""

from base64 import b64decode

import pytest

from bench._headroom import spotpool
from spotkeeper.checks import headroom as doctor
from spotkeeper.checks.findings import Level
from spotkeeper.headroom.api import PLACEHOLDERS, deployments
from spotkeeper.jobs.uninstall import uninstall
from spotkeeper.kube.client import ClusterError
from spotkeeper.names import HEADROOM, NODE_POOL_LABEL
from spotkeeper.nodes.spotpools import SPOTPOOLS
from spotkeeper_sandbox.cluster.objects import daemon_set, deployment, template
from spotkeeper_sandbox.waiting import until

ZONE, TYPE = "topology.kubernetes.io/zone", "node.kubernetes.io/instance-type"


def placeholders(cluster):
    """Once the controllers and the scheduler have done their part."""

    def settled():
        pods = [pod for pod in cluster.api.items(PLACEHOLDERS) if "deletionTimestamp" not in pod["metadata"]]
        wanted = sum(each["spec"]["replicas"] for each in deployments(cluster.api))
        return len(pods) == wanted and all("conditions" in pod["status"] for pod in pods) and [pods]

    return until(settled, "the placeholders to be scheduled or refused")[0]


def placed(cluster):
    return sorted(pod["spec"].get("nodeName", "") for pod in placeholders(cluster))


def full_pool(world, headroom="auto", **options):
    """Three nodes in three zones, each with a pod that fills it."""
    ids = world.add(settings={"headroom": headroom}, types=["m5.large"], **options)
    world.cluster.apply(deployment("web", 3, template("web", cpu="1800m")))
    world.cluster.settle()
    return ids


def add_spare(cluster, name="spare", zone="us-east-1d", **labels):
    platform = next(cluster.api.items("/api/v1/nodes"))["metadata"]["labels"]
    kept = {key: platform[key] for key in ("kubernetes.io/os", "kubernetes.io/arch") if key in platform}
    cluster.add_node(name, "1930m", "7168Mi", labels={**kept, ZONE: zone, TYPE: "m5.large", **labels})
    until(lambda: name in placed(cluster), "a placeholder to take the new node")


def test_a_pool_without_the_setting_gets_no_placeholder(world):
    full_pool(world, "0")
    world.reconcile()
    assert deployments(world.cluster.api) == []


def test_room_for_one_offering_is_asked_for_held_at_rest_and_given_up_with_the_setting(world):
    cluster = world.cluster
    full_pool(world)
    world.reconcile()
    assert placed(cluster) == [""]
    assert [each.level for each in doctor.check(cluster.api)] == [Level.WARNING]

    add_spare(cluster)
    world.reconcile()
    said = len(world.said("headroom"))
    world.reconcile()
    assert placed(cluster) == ["spare"] and len(world.said("headroom")) == said
    assert [each.level for each in doctor.check(cluster.api)] == [Level.OK]

    world.tag(headroom="lots")
    world.reconcile()
    assert placed(cluster) == ["spare"]
    world.tag(headroom=" 0 Nodes")
    world.reconcile()
    assert placed(cluster) == []


def test_a_placeholder_leaves_a_daemon_set_its_part_and_makes_way_for_any_pod(world):
    cluster = world.cluster
    cluster.apply(daemon_set("agent", template("agent", cpu="100m")))
    full_pool(world, "1")
    world.reconcile()
    add_spare(cluster)
    until(lambda: len(cluster.pods("app=agent", node="spare")) == 1)
    assert set(placed(cluster)) == {"spare"}
    cluster.kubectl("scale", "deployment/web", "--replicas=4")
    until(lambda: cluster.pods("app=web", node="spare"))


def test_one_on_a_cordoned_node_is_asked_for_again(world):
    full_pool(world)
    world.reconcile()
    add_spare(world.cluster)
    world.cluster.kubectl("cordon", "spare")
    world.reconcile()
    until(lambda: placed(world.cluster) == [""])


def test_a_node_groups_placeholders_go_to_its_own_nodes_and_tolerate_their_taint(world):
    cluster = world.cluster
    for id in full_pool(world, nodegroup="workers"):
        cluster.kubectl(
            "taint",
            "node",
            world.node(id)["metadata"]["name"],
            "team=a:NoSchedule",
            "karpenter.sh/disrupted:NoSchedule",
        )
    cluster.add_node("foreign")
    world.reconcile()
    (pod,) = placeholders(cluster)
    assert "nodeName" not in pod["spec"]
    assert {"key": "team", "value": "a", "effect": "NoSchedule"} in pod["spec"]["tolerations"]
    assert "karpenter.sh/disrupted" not in str(pod["spec"]["tolerations"])
    add_spare(cluster, **{"eks.amazonaws.com/nodegroup": "workers"})


@pytest.mark.parametrize("scope", [{}, {"pools": ["pool"]}, None], ids=["stack", "pool", "tag"])
def test_nothing_goes_on_holding_nodes_once_spotkeeper_has_let_go(world, scope):
    full_pool(world)
    world.reconcile()
    assert placed(world.cluster)
    if scope is None:
        world.tag(managed="false")
        world.reconcile()
    else:
        assert uninstall(world.context(60), world.clusters, scope) == {"left": []}
    assert deployments(world.cluster.api) == []


def test_a_cluster_that_was_connected_by_an_earlier_release_is_told_what_to_do(world):
    full_pool(world)
    world.cluster.kubectl("delete", "rolebinding", "spotkeeper-placeholders", "-n", HEADROOM)
    asked = {"verb": "create", "group": "apps", "resource": "deployments", "namespace": HEADROOM}
    review = {"spec": {"groups": ["spotkeeper"], "resourceAttributes": asked}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: not world.cluster.api.create(reviews, review)["status"]["allowed"])
    world.reconcile()
    assert "spotkeeper connect" in world.said("headroom_failed")[0]["reason"]
    assert not world.said("cluster_unreachable")


def test_a_spotpool_names_a_node_pool_and_says_how_its_headroom_stands(world):
    cluster = world.cluster

    def standing():
        world.reconcile()
        (condition,) = cluster.api.get(f"{SPOTPOOLS}/pool")["status"]["conditions"]
        return condition["reason"], condition["message"]

    world.add("other", 0, min_size=0)
    cluster.apply(spotpool(nodePool="default", headroom="auto"))
    assert standing()[0] == "NodesNotCovered"
    world.sandbox.connect(all_nodes=True)
    assert standing()[0] == "NoNodes"
    labels = {NODE_POOL_LABEL: "default", "karpenter.sh/capacity-type": "spot", TYPE: "m5.large"}
    for name in ("working", "beside"):
        cluster.add_node(
            name, "1930m", "7168Mi", labels=labels | {ZONE: "a"}, provider_id=f"aws:///a/i-{name}"
        )
    cluster.apply(deployment("web", 1, template("web", cpu="1800m")))
    cluster.settle()
    assert standing() == ("Waiting", "holds 0 of 1 nodes' worth of room")
    assert placed(cluster) == [""]  # the empty node would go with the other
    add_spare(cluster, **labels)
    assert standing() == ("AtTarget", "holds 1 nodes' worth of room")


@pytest.mark.parametrize("headroom", ["all", -1, 1001, "2"])
def test_the_api_server_refuses_a_headroom_that_means_nothing(world, headroom):
    with pytest.raises(ClusterError, match="whole nodes from 0 to 1000, or auto"):
        world.cluster.apply(spotpool(headroom=headroom))


def test_a_node_pools_placeholders_do_not_come_back_while_the_stack_is_deleted(world):
    cluster = world.cluster
    world.add("other", 0, min_size=0)
    world.sandbox.connect(all_nodes=True)
    cluster.apply(spotpool(nodePool="default", headroom=1))
    labels = {NODE_POOL_LABEL: "default", "karpenter.sh/capacity-type": "spot", TYPE: "m5.large", ZONE: "a"}
    cluster.add_node("working", "1930m", "7168Mi", labels=labels, provider_id="aws:///a/i-working")
    cluster.apply(deployment("web", 1, template("web", cpu="1800m")))
    cluster.settle()
    world.reconcile()
    assert deployments(cluster.api)
    assert uninstall(world.context(60), world.clusters, {}) == {"left": []}
    world.reconcile(after=5)  # a run that was due as the wind-down ended
    assert len(deployments(cluster.api)) == 0


def test_placeholders_go_although_the_run_after_the_opt_out_could_not_reach_the_cluster(world):
    cluster = world.cluster
    full_pool(world)
    world.reconcile()
    assert placed(cluster)
    url = world.cloud.client("eks").describe_cluster(name="demo")["cluster"]["endpoint"]
    world.tag(managed="false")
    world.cut_off_cluster()
    world.reconcile()
    world.reconcile(after=60)
    world.cloud.add_cluster("demo", url, b64decode(cluster.certificate_authority).decode())
    world.clusters.forget()
    assert deployments(world.clusters.enter("demo"))
    for _ in range(3):
        world.reconcile(after=60)
    assert len(deployments(cluster.api)) == 0


def test_doctor_names_a_pool_whose_placeholders_are_refused(world):
    cluster = world.cluster
    limits = {"limits": [{"type": "Container", "max": {"cpu": "100m"}}]}
    meta = {"name": "tenant", "namespace": HEADROOM}
    path = f"/api/v1/namespaces/{HEADROOM}/limitranges"
    full_pool(world)
    cluster.api.create(path, {"apiVersion": "v1", "kind": "LimitRange", "metadata": meta, "spec": limits})
    try:
        world.reconcile()
        world.reconcile()
        assert deployments(cluster.api) and "holds 0 of 1" in world.said("headroom")[-1]["reason"]
        until(lambda: "are refused" in next(doctor.check(cluster.api)).message)
    finally:
        cluster.api.delete(f"{path}/tenant")
