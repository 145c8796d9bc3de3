"""Requests through the sandbox's models of load balancers."""

import threading
import time
from functools import partial

import pytest

from spotkeeper.aws.balancers import read_targets
from spotkeeper.aws.session import Aws, AwsError
from spotkeeper.drain.api.balancers import read_balanced
from spotkeeper.drain.model.requests import Phase
from spotkeeper.kube.informers import Informers
from spotkeeper_sandbox.balancing.bindings import GATE_LABEL
from spotkeeper_sandbox.balancing.front import Front
from spotkeeper_sandbox.cloud import Cloud
from spotkeeper_sandbox.cluster.kubelet import mark_unready
from spotkeeper_sandbox.cluster.objects import deployment, service, stateful_set, template
from spotkeeper_sandbox.waiting import until
from tests.drain.balancing import LOCAL, PACE, balanced, losing_nothing
from tests.drain.proxy import proxied
from tests.drain.site import by_choice, forced, unrouted, voluntary


@pytest.fixture
def cloud(monkeypatch):
    with Cloud() as running:
        for key, value in running.env().items():
            monkeypatch.setenv(key, value)
        yield running


@pytest.fixture
def read(cloud):
    return partial(read_targets, Aws(), tries=1)


@pytest.fixture
def front(site, cloud):
    with Front(cloud, site.cluster) as running:
        yield running


def deploy(site, *objects):
    site.deploy(*objects, spare=False, provider_id="aws:///a/i-doomed")


def add_spare(site):
    site.cluster.add_node("spare", provider_id="aws:///a/i-spare")


@pytest.mark.parametrize("sees", [True, False], ids=["the stack", "with no AWS"])
def test_a_pod_serves_until_its_balancer_has_its_successor_and_has_dropped_it(site, front, read, sees):
    sleepy = template("sleepy", grace=300)
    sleepy["spec"]["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": 1}}}
    deploy(
        site, deployment("web"), balanced("web"), deployment("sleepy", 2, sleepy), balanced("sleepy", **LOCAL)
    )
    web = front.bind("web", "ip", PACE)
    other = front.bind("sleepy", "ip", PACE)
    add_spare(site)
    with losing_nothing(site.cluster, front, "doomed", web=web, sleepy=other):
        front.reaction = 4 if sees else 0.2  # fixed waits would not outlast so slow a controller
        site.mark(forced())
        with site.controller(read_targets=read if sees else None):
            site.reaches()
    assert len(site.told("withdrawn")) == 3


def test_a_node_leaves_its_balancers_before_its_last_local_pod_stops_and_before_it_ends(site, front, read):
    critical = template("dns", spec={"priorityClassName": "system-cluster-critical"})
    deploy(
        site,
        *(deployment("ingress", 2), balanced("ingress", **LOCAL)),
        *(deployment("web"), balanced("web", type="LoadBalancer")),
        *(stateful_set("dns", 2, critical), service("dns")),
    )
    local, classic = front.bind("ingress", "instance", PACE), front.provision("web", PACE)
    inside = front.bind("web", "instance", PACE)
    with losing_nothing(site.cluster, front, "doomed", local=local, classic=classic, forwarded=inside):
        add_spare(site)
        site.mark(by_choice())
        with site.controller(read_targets=read):
            site.reaches()
    assert site.told("waiting", "ingress", "until its node has left")


def test_an_empty_node_stays_in_a_balancer_until_another_is_healthy_there(site, front, read):
    deploy(site, balanced("web", type="LoadBalancer"))
    only = front.bind("web", "instance", PACE, nodeSelector={"matchLabels": {"kubernetes.io/os": "linux"}})
    site.cluster.add_node("inner", provider_id="aws:///a/i-inner", labels={"kubernetes.io/os": "other"})
    site.cluster.apply(
        deployment("web", 1, template("web", spec={"nodeSelector": {"kubernetes.io/os": "other"}}))
    )
    with losing_nothing(site.cluster, front, "doomed", only=only), site.controller(read_targets=read):
        site.mark(forced())
        time.sleep(1.5)
        assert not unrouted(site.cluster)
        add_spare(site)
        site.reaches()


def test_no_balancer_that_is_unused_stuck_or_unreadable_holds_a_drain(site, front, cloud, read):
    names = ("unused", "stuck", "denied", "hanging", "slow")
    deploy(site, *map(deployment, names), *(balanced(each, 0.3) for each in names[:-1]), service("slow"))
    arns = {each: front.bind(each, "ip", PACE.times(0.1)) for each in names}
    for arn in arns.values():
        front.settle(arn)
    with cloud.balancers() as balancers:
        balancers.get(arns["unused"]).in_use = False
    front.reaction, over = float("inf"), threading.Event()

    def troubled(arn):
        if arn == arns["denied"]:
            raise AwsError("AccessDenied")
        return over.wait(60) if arn == arns["hanging"] else read(arn)

    add_spare(site)
    site.mark(voluntary(12))
    with site.controller(read_targets=troubled):
        site.reaches()
    over.set()
    assert site.told("error", saying="AccessDenied")


def test_a_move_by_choice_is_undone_if_the_balancer_never_uses_the_successor(site, front, read):
    deploy(site, deployment("web"), balanced("web", 0.1))
    arn = front.bind("web", "ip", PACE.times(0.1))
    front.settle(arn)
    front.reaction = float("inf")
    add_spare(site)
    site.mark(by_choice(4))
    with site.controller(read_targets=read):
        assert "load balancer" in site.reaches(Phase.REFUSED).reason
    assert site.told("withdrawn") == site.told("evicted") == []


def test_an_api_server_that_cannot_select_services_by_type_still_shows_their_balancers(site):
    site.cluster.apply(service("web", type="NodePort"))
    with proxied(site.cluster.api, lambda _, path: 400 if "spec.type" in path else None) as (api, _):
        assert "web" in [each.name for each in read_balanced(Informers(api), {})]


@pytest.fixture
def gated(site):
    site.cluster.kubectl("label", "namespace", "default", f"{GATE_LABEL}=enabled")
    yield
    site.cluster.kubectl("label", "namespace", "default", f"{GATE_LABEL}-")


@pytest.mark.usefixtures("gated")
def test_a_pod_that_rejoins_its_service_is_kept_while_its_readiness_gate_opens_again(site, cloud, read):
    cluster = site.cluster
    with Front(cloud, cluster, gate_poll=0.5) as front:
        cluster.apply(balanced("web"))
        front.bind("web", "ip", PACE)
        deploy(site, deployment("web"))
        add_spare(site)
        with site.controller(read_targets=read):
            site.mark(voluntary())
            site.hears("withdrawn")
            time.sleep(0.6)
            mark_unready(cluster.api, *site.successors("web"))
            site.hears("rejoined")
            until(lambda: not cluster.serving(node="doomed"), "its gate to close")
            until(lambda: site.told("evicted") or cluster.serving(node="doomed"))
            assert site.told("evicted") == []
