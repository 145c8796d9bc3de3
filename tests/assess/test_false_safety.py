"""Clusters in which a workload has room, or time, only at first sight."""

from dataclasses import replace

import pytest

from spotkeeper.assess.model.snapshot import MachineFacts, Snapshot
from spotkeeper.assess.model.terms import AssessmentTerms
from spotkeeper.assess.policy.assessment import assess
from spotkeeper.assess.policy.hazards import ARCHITECTURE
from spotkeeper.assess.policy.profiles import MOST_LINKED
from spotkeeper.assess.policy.scenarios import OS
from spotkeeper.kube.model.pods import HASH_LABEL, Owner, Pod
from spotkeeper.kube.model.scheduling import HOSTNAME, Constraints, Node, TopologyRule
from spotkeeper.kube.model.selectors import Requirement, Selector
from spotkeeper.kube.model.workloads import Deployment, ReplicaSet
from spotkeeper.names import ZONE_LABEL
from spotkeeper.values import Market

NOW = 1_800_000_000
QUICK, SLOW = AssessmentTerms(boot=60), AssessmentTerms(boot=150)


def node(name, pods=110, labels=None):
    market = "spot" if name.startswith("spot") else "normal"
    own = {HOSTNAME: name, ZONE_LABEL: "a", OS: "linux", ARCHITECTURE: "amd64", "lifecycle": market}
    return Node(name, own | (labels or {}), {"pods": 1000 * pods, "cpu": 4000})


def pod(name, on="spot", kind="ReplicaSet", **constraints):
    """Of a Deployment, or of another kind. It starts in 5 s."""
    times = {"scheduled_at": NOW - 505, "ready_since": NOW - 500} if on else {"unschedulable": True}
    owner, labels = Owner(kind, f"{name}-1", name), {"app": name, HASH_LABEL: "1", "team": "shop"}
    return Pod(
        "ns", name, f"{name}/{on}", on, labels, owner=owner, constraints=Constraints(**constraints), **times
    )


def snapshot_of(nodes, pods, **more):
    apps = {each.labels["app"]: Selector.of({"app": each.labels["app"]}) for each in pods}
    return Snapshot(
        NOW,
        {each.name: each for each in nodes},
        pods,
        controllers={name: ReplicaSet(f"{name}-1", name, 1, selector=own) for name, own in apps.items()},
        deployments={("ns", "Deployment", name): Deployment(name, name, 1) for name in apps},
        **more,
    )


def told(nodes, pods, terms, **more):
    return {each.name: each for each in assess(snapshot_of(nodes, pods, **more), terms).workloads}


def rule(key=HOSTNAME, **labels):
    return (TopologyRule(Selector.of(labels), key, ("ns",)),)


@pytest.mark.parametrize(
    "asked",
    [Requirement(HOSTNAME, "In", ("spot", "gone")), Requirement("a-label-that-was-removed", "Exists")],
)
def test_a_workload_that_no_replacement_suits_does_not_share_its_neighbours_verdict(asked):
    found = told([node("spot")], [pod("a"), pod("b", node_terms=((Selector((asked,)),),)), pod("c")], QUICK)

    assert [found[each].verdict for each in "abc"] == ["safe", "outage", "safe"]
    assert found["b"].seconds is None and "selector" in found["b"].reason


def test_room_counts_only_where_the_pods_that_stay_on_a_node_allow():
    pods = [
        pod("agent", kind="DaemonSet"),
        pod("noisy", "spare", kind="DaemonSet", anti_affinity=rule(app="shunned")),
        pod("free"),
        pod("near", affinity=rule(app="agent")),
        pod("same-zone", affinity=rule(ZONE_LABEL, app="agent")),
        pod("far", anti_affinity=rule(app="noisy")),
        pod("shunned"),
        pod("lonely", affinity=rule(app="gone")),
    ]

    def safe(terms):
        found = told([node("spot"), node("spare")], pods, terms)
        return {name for name, each in found.items() if each.verdict == "safe"}

    assert safe(SLOW) == {"free", "same-zone"}
    assert safe(QUICK) == {"free", "same-zone", "near", "far", "shunned"}


def test_a_node_that_one_pod_keeps_to_itself_is_no_room_for_the_many_that_it_repels():
    pods = [pod(f"web{n}") for n in range(MOST_LINKED)]
    found = told(
        [node("spot"), node("spare")], [*pods, pod("db", "spare", anti_affinity=rule(team="shop"))], SLOW
    )

    assert {found[each.name].verdict for each in pods} == {"outage"}


def test_room_on_another_kind_of_machine_is_doubted():
    pods = [pod("web"), pod("choosy", node_terms=((Selector.of({OS: "linux", ARCHITECTURE: "amd64"}),),))]

    found = told([node("spot"), node("spare", labels={OS: "windows"})], pods, QUICK)
    assert (found["web"].verdict, found["choosy"].verdict) == ("unknown", "safe")
    assert f"{OS}: linux" in found["web"].fix

    found = told([node("spot"), node("spare", labels={ARCHITECTURE: "arm64"})], pods, QUICK)
    assert (found["web"].guesses, found["choosy"].guesses) == (("that its image also runs on arm64",), ())

    assert told([node("spot")], pods, QUICK, with_devices={"web/spot"})["web"].verdict == "unknown"


@pytest.mark.parametrize(
    ("cpu", "priority", "verdict"),
    [(3000, 0, "unknown"), (3000, -1, "safe"), (9000, 0, "safe"), (500, 0, "safe")],
)
def test_a_pending_pod_may_take_the_replacement_if_it_fits_and_has_no_room_now(cpu, priority, verdict):
    waiting = replace(pod("queue", "", "Job", requests=(("cpu", cpu),)), priority=priority)

    found = told([node("spot")], [pod("web", requests=(("cpu", 3000),)), waiting], QUICK)

    assert (found["web"].verdict, found["queue-1"].verdict) == (verdict, "unknown")


def test_a_boot_that_only_a_spread_makes_it_wait_for_is_among_its_guesses():
    spread = (replace(rule(ZONE_LABEL, app="web", **{HASH_LABEL: "1"})[0], max_skew=1),)
    nodes = [node("spot"), node("spare", labels={ZONE_LABEL: "b"})]
    pods = [pod("web", on, spreads=spread) for on in ("spot", "spare")]
    snapshot = snapshot_of(nodes, pods)
    snapshot = replace(snapshot, controllers={"web": replace(snapshot.controllers["web"], replicas=2)})

    [web] = assess(snapshot, AssessmentTerms()).workloads

    assert (web.verdict, web.guesses) == ("safe", ("a boot of 70 s",)) and "replacement" in web.reason


def test_a_deployment_of_negative_priority_is_not_left_out_in_silence():
    report = assess(snapshot_of([node("spot")], [replace(pod("worker"), priority=-1)]), QUICK)

    assert not report.workloads and "ns/worker" in report.notes[0]


@pytest.mark.parametrize(
    ("took", "ran_after", "restarted", "start"),
    [
        ((5, 200), 190, False, (200, "measured")),  # it pulled its image
        ((5, 200), 2, False, (5, "measured")),  # it lost its readiness
        ((5000,), 4800, True, (200, "guessed")),
        ((5000,), 4990, False, (900, "guessed")),
        ((5000,), 2, False, (30, "guessed")),
    ],
)
def test_a_slow_start_is_believed_where_the_containers_bear_it_out(took, ran_after, restarted, start):
    began = NOW - 9000
    pods = [replace(pod("web"), uid=str(each), scheduled_at=began, ready_since=began + each) for each in took]
    last = pods[-1].uid

    found = told(
        [node("spot")],
        pods,
        QUICK,
        running_since={last: began + ran_after},
        restarted={last} if restarted else set(),
    )

    assert (found["web"].start.seconds, found["web"].start.source) == start


def test_a_slow_windows_node_is_no_outlier_among_linux_nodes():
    nodes = [node("spot1"), node("spot2"), node("spot", labels={OS: "windows"})]
    ready_at = {"spot1": 10, "spot2": 10, "spot": 300}

    assert assess(snapshot_of(nodes, [], ready_at=ready_at), AssessmentTerms()).boot.seconds == 55 + 300


def test_a_control_plane_node_may_be_spot_and_fargate_may_not():
    master = Node("master", {"node-role.kubernetes.io/control-plane": ""}, {})
    fargate = node("fargate", labels={"eks.amazonaws.com/compute-type": "fargate"})

    def spot_nodes(terms, **more):
        return assess(snapshot_of([master, fargate], [], **more), terms).spot_nodes

    assert spot_nodes(AssessmentTerms()) == 0
    assert spot_nodes(AssessmentTerms(), machines={"master": MachineFacts(Market.SPOT)}) == 1
    assert spot_nodes(AssessmentTerms(all_spot=True)) == 1
