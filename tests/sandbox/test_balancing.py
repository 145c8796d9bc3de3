"""The models of load balancers, and that their meter sees each way to lose a request."""

import math
import time

import pytest

from spotkeeper_sandbox.balancing.bindings import GATE_LABEL
from spotkeeper_sandbox.balancing.front import Front
from spotkeeper_sandbox.cloud import Cloud
from spotkeeper_sandbox.cloud.balancers import APPLICATION, Pace
from spotkeeper_sandbox.cluster.objects import deployment, is_ready, pod, service
from spotkeeper_sandbox.waiting import until

QUICK = Pace(registration=0.4, interval=0.2, lag=1)


@pytest.mark.parametrize("classic", [False, True])
def test_a_target_is_checked_drained_and_sent_requests_for_a_while_after(cloud, classic):
    id = cloud.add_classic_balancer("web", 60, APPLICATION) if classic else cloud.add_target_group("web", 60)

    def after(seconds, change=lambda balancers: None):
        with cloud.balancers() as balancers:
            change(balancers)
        cloud.advance(seconds)
        with cloud.balancers() as balancers:
            return balancers.get(id).state("i-1", balancers.now), balancers.get(id).receivers(balancers.now)

    def answers(so):
        return lambda balancers: balancers.get(id).check("i-1", so, balancers.now)

    assert after(24, lambda balancers: balancers.register([id], "i-1")) == ("initial", [])
    assert after(1) == after(29, answers(False)) == ("healthy", ["i-1"])
    assert after(1) == after(29, answers(True)) == ("unhealthy", [] if classic else ["i-1"])
    assert after(1) == ("healthy", ["i-1"])
    assert after(9, lambda balancers: balancers.deregister([id], "i-1")) == ("draining", ["i-1"])
    assert (after(1), after(50)) == (("draining", []), (None, []))


def test_kubectl_drain_and_a_dead_node_lose_requests_behind_every_kind_of_balancer(cluster):
    cluster.add_node("doomed", provider_id="aws:///a/i-doomed")
    local = service("local", selector={"app": "web"}, type="LoadBalancer", externalTrafficPolicy="Local")
    cluster.apply(service("web", type="LoadBalancer"), local)
    cluster.add_namespace("gated")
    cluster.api.patch("/api/v1/namespaces/gated", {"metadata": {"labels": {GATE_LABEL: "enabled"}}})
    cluster.apply(service("web"), namespace="gated")
    with Cloud() as cloud, Front(cloud, cluster, gate_poll=0.2) as front:
        ip, gated = front.bind("web", "ip", QUICK), front.bind("web", "ip", QUICK, namespace="gated")
        by_node, classic = front.bind("local", "instance", QUICK), front.provision("web", QUICK)
        for namespace in ("default", "gated"):
            cluster.apply(deployment("web"), namespace=namespace)
        cluster.settle()
        (new,) = cluster.pods(namespace="gated")
        with cloud.balancers() as balancers:
            assert balancers.get(gated).state(new["status"]["podIP"], balancers.now) == "healthy"
        cluster.add_node("spare", provider_id="aws:///a/i-spare")
        for each in (ip, by_node, classic):
            front.settle(each)

        with front.meter(ip) as to_pods, front.meter(by_node) as to_local:
            time.sleep(0.3)
            assert to_pods.sent > 0 == to_pods.failed == to_local.failed
            cluster.kubectl("drain", "doomed")
            front.settle(ip)
        front.settle(classic)
        with front.meter(classic) as to_nodes:
            cluster.kill_node("doomed")
            time.sleep(0.5)

    assert to_pods.failures["pod stopped"] > 0
    assert to_local.failures["no endpoint"] > 0
    assert to_nodes.failures["node dead"] > 0


def test_a_gate_opens_only_at_a_poll_and_closes_when_its_pod_returns_to_the_service(cluster):
    cluster.add_node("node")
    cluster.add_namespace("gated")
    cluster.api.patch("/api/v1/namespaces/gated", {"metadata": {"labels": {GATE_LABEL: "enabled"}}})
    cluster.apply(service("web"), namespace="gated")
    with Cloud() as cloud, Front(cloud, cluster, gate_poll=2) as front:
        arn = front.bind("web", "ip", QUICK, namespace="gated")
        cluster.apply(pod("web"), namespace="gated")

        def seen():
            return cluster.api.get("/api/v1/namespaces/gated/pods/web")

        def targets():
            with cloud.balancers() as balancers:
                return balancers.get(arn).targets.copy()

        until(lambda: is_ready(seen()))
        (target,) = targets().values()
        assert cloud.clock.now() - target.registered_at > 1.5

        cluster.kubectl("label", "-n", "gated", "pod", "web", "app=other", "--overwrite")
        until(lambda: target.deregistered_at < math.inf)
        assert is_ready(seen())
        cluster.kubectl("label", "-n", "gated", "pod", "web", "app=web", "--overwrite")
        until(lambda: not is_ready(seen()))
