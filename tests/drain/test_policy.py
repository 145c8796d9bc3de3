"""Properties of the pure decisions, over clusters that Hypothesis makes up."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from spotkeeper.drain.model.decisions import Act, DrainingPod
from spotkeeper.drain.model.occupancy import Occupancy
from spotkeeper.drain.model.requests import DrainRequest, Origin, ReplacementStatus
from spotkeeper.drain.policy import grace, last_calls, verdicts
from spotkeeper.drain.policy.evictions import plan
from spotkeeper.drain.policy.room import Fit, Room
from spotkeeper.kube.model.networks import Policies, Service
from spotkeeper.kube.model.pod_specs import pre_stop_sleeps
from spotkeeper.kube.model.pods import HASH_LABEL, RELEASED, Owner, Pod, Release
from spotkeeper.kube.model.quantities import thousandths
from spotkeeper.kube.model.scheduling import Constraints, Node, pod_total
from spotkeeper.kube.model.selectors import Index, Requirement, Selector
from spotkeeper.kube.model.workloads import Budget, Deployment, Namespace, ReplicaSet, Workload

NOW = 1000
OWNER = Owner("ReplicaSet", "web", "rs")
quick = settings(derandomize=True, max_examples=150, deadline=None)


@dataclass
class FakeCache:
    replicas: int = 1
    max_surge: int = 1
    owned: list = field(default_factory=list)
    budgets: list = field(default_factory=list)
    by_name: dict = field(default_factory=dict)
    services: list = field(default_factory=list)

    def namespace(self, name):
        return Namespace(Index(self.services), Index(self.budgets))

    def workload(self, pod):
        replica_set = ReplicaSet("web", "rs", self.replicas, "web")
        return Workload(replica_set, Deployment("web", "d", self.max_surge), self.owned)

    def claims(self, pod):
        return ()

    def selected(self, namespace, selector):
        return self.owned

    def webhooks(self):
        return ()

    def policies(self):
        return Policies()

    def unlisted_since(self, pod, services, now):
        return None

    def nodes(self):
        return self.by_name

    def nominees(self):
        return ()

    def repelling(self):
        return ()

    def occupancy(self, node):
        return Occupancy()

    def confirm(self, node):
        return True


def replica(number, node, ready, released=False, replicas=1):
    labels = {RELEASED if released else HASH_LABEL: "h"}
    release = Release("web", "rs", "d", replicas) if released else None
    return Pod(
        "ns", f"p{number}", f"u{number}", node, labels, {}, OWNER, release, ready_since=0 if ready else None
    )


requests = st.builds(
    DrainRequest,
    cause=st.just("test"),
    origin=st.sampled_from([Origin.STACK, Origin.CLI, Origin.AGENT]),
    deadline=st.none() | st.integers(NOW - 50, NOW + 200),
    replacement=st.sampled_from(ReplacementStatus),
    since=st.just(NOW - 1),
)


@st.composite
def scenes(draw, requests=requests):
    """One Deployment, spread over two doomed nodes and a safe one, at any point of a drain."""
    replicas = draw(st.integers(1, 6))
    marked = {"a": draw(requests), "b": draw(requests)}
    states = st.tuples(st.sampled_from(["a", "b", "safe", ""]), st.booleans(), st.booleans())
    pods = [
        replica(number, node, ready and bool(node), released and node in marked, replicas)
        for number, (node, ready, released) in enumerate(draw(st.lists(states, max_size=12)))
    ]
    budgets = [
        Budget("web", Selector(), allowed) for allowed in draw(st.lists(st.integers(0, 3), max_size=1))
    ]
    nodes = {"safe": Node("safe", {}, {"pods": 1000 * draw(st.integers(0, 8))})}
    cache = FakeCache(
        replicas, draw(st.integers(0, 3)), [pod for pod in pods if not pod.release], budgets, nodes
    )
    draining_pods = [DrainingPod(pod, marked[pod.node]) for pod in pods if pod.node in marked]
    return cache, pods, plan(draining_pods, marked, cache, NOW)


def doing(decisions, *acts):
    return [decision.pod for decision in decisions if decision.act in acts]


@quick
@given(scenes())
def test_released_pods_stop_only_while_the_rest_make_up_the_replicas(scene):
    cache, pods, decisions = scene
    stopped = [pod for pod in doing(decisions, Act.EVICT, Act.DELETE) if pod.release and pod.serving]
    assert not stopped or sum(pod.serving for pod in pods) - len(stopped) >= cache.replicas


@quick
@given(scenes())
def test_no_more_serving_pods_are_evicted_than_the_budget_allows(scene):
    cache, _, decisions = scene
    assert all(
        sum(pod.serving for pod in doing(decisions, Act.EVICT)) <= each.allowed for each in cache.budgets
    )


@quick
@given(scenes())
def test_a_last_call_comes_between_the_declared_grace_and_the_deadline(scene):
    for decision in scene[2]:
        deadline = decision.request.deadline or math.inf
        assert deadline - decision.pod.grace - grace.MARGIN_SECONDS <= decision.last_call <= deadline - 1
        assert (decision.act is Act.LAST_CALL) == (decision.last_call <= NOW)


@quick
@given(scenes(requests.map(lambda request: replace(request, deadline=None))))
def test_voluntary_drains_together_stay_within_max_surge_and_delete_nothing(scene):
    cache, pods, decisions = scene
    new = doing(decisions, Act.RELEASE)
    assert not new or len(new) + sum(bool(pod.release) for pod in pods) <= cache.max_surge
    assert not doing(decisions, Act.DELETE, Act.LAST_CALL)


@quick
@given(scenes())
def test_no_serving_pod_is_evicted_with_nowhere_to_go_whatever_its_budget_allows(scene):
    cache, _, decisions = scene
    evicted = [pod for pod in doing(decisions, Act.EVICT) if pod.serving and not pod.release]
    assert 1000 * len(evicted) <= cache.by_name["safe"].allocatable["pods"]


def test_processes_that_each_watch_one_node_keep_one_pod_of_a_service_between_them():
    request = DrainRequest(cause="test", origin=Origin.AGENT, deadline=NOW + 120)
    pods = [replace(replica(number, node, ready=True), grace=300) for number, node in enumerate("ab")]
    cache = FakeCache(owned=pods, services=[Service("web", Selector())])
    marked = [("a", request), ("b", request)]
    calls = [
        last_calls.schedule([DrainingPod(pod, request)], cache, NOW, marked)[0].last_call for pod in pods
    ]
    assert sorted(call > NOW for call in calls) == [False, True]


def times(pod, *, successor=None, budget=None, notice=120, now=NOW + 86, **terms):
    """When a Service's one doomed pod is due, and its last call, in seconds after the notice."""
    request = DrainRequest(cause="test", origin=Origin.STACK, since=NOW, deadline=NOW + notice, **terms)
    owned = [each for each in (pod, successor) if each and not each.release]
    cache = FakeCache(owned=owned, services=[Service("web", Selector())], budgets=[budget] if budget else [])
    (decision,) = last_calls.schedule([DrainingPod(pod, request)], cache, now)
    return round(decision.due - NOW), round(decision.last_call - NOW)


def took(seconds, released=False, **fields):
    return replace(replica(0, "a", True, released), scheduled_at=0, ready_since=seconds, **fields)


def starting(at):
    return replace(replica(1, "safe", False), scheduled_at=NOW + at)


UNSCHEDULABLE = replace(replica(1, "", False), unschedulable=True)
PREEMPTS = Constraints(preempts_below=1000)
NEVER = Budget("web", Selector(), expected=1, desired=1)
ONE_OF_TWO = Budget("web", Selector(), expected=2, desired=1)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (times(took(5, grace=300)), (87, 87)),
        (times(took(5, grace=604_800), notice=2700), (2022, 2022)),
        (times(took(5, grace=300), grace_seconds=100), (17, 17)),
        (times(took(25, released=True), successor=starting(70)), (102, 102)),
        (times(took(25, released=True, pre_stop=5), successor=starting(70)), (97, 97)),
        (times(took(25, released=True), successor=starting(70), grace_seconds=30), (87, 87)),
        (times(took(40, released=True), successor=starting(70)), (87, 87)),
        (times(took(5, released=True), successor=starting(1)), (87, 87)),
        (times(took(5, released=True), successor=UNSCHEDULABLE), (87, 87)),
        (times(took(5, grace=300), budget=NEVER), (87, 87)),
        (times(took(5, constraints=PREEMPTS), budget=NEVER, replacement=ReplacementStatus.COMING), (87, 102)),
        (times(took(5), budget=ONE_OF_TWO, notice=2700, grace_seconds=3600), (-903, 1350)),
        (times(took(40), successor=starting(70), budget=ONE_OF_TWO), (87, 113)),
        (times(took(60), successor=starting(70), budget=ONE_OF_TWO), (87, 87)),
        (times(took(5), successor=UNSCHEDULABLE, budget=ONE_OF_TWO), (87, 102)),
    ],
    ids=[
        "the last pod reserves 30 s",
        "or a quarter of a hook",
        "grace-seconds overrides that",
        "it serves on for a successor",
        "but keeps its preStop sleep",
        "unless grace-seconds is set",
        "or the successor is too late",
        "or overdue",
        "or has no room",
        "a budget that never allows is overridden",
        "later if its successor would preempt a pod before the replacement has come",
        "but under a hook not at once",
        "a budget is kept for a turn that comes before the deadline",
        "and not for one that comes after",
        "and for room only until 15 s are left",
    ],
)
def test_how_long_a_pod_may_serve(found, expected):
    assert found == expected


@pytest.mark.parametrize(
    ("grace", "kubelet_gone", "seconds"), [(30, True, 30), (604_800, True, 60), (30, False, 90)]
)
def test_a_pod_that_nothing_removes_is_waited_for_only_so_long(grace, kubelet_gone, seconds):
    pod = Pod("ns", "p", "u", stopped_at=NOW, deleted_by=NOW + grace)
    assert not verdicts.reason_to_abandon(pod, kubelet_gone, NOW + seconds)
    assert verdicts.reason_to_abandon(pod, kubelet_gone, NOW + seconds + 1)


@pytest.mark.parametrize(
    ("hook", "seconds"),
    [
        ({"sleep": {"seconds": 7}}, 7),
        ({"exec": {"command": ["/bin/sleep", "15"]}}, 15),
        ({"exec": {"command": ["/bin/sh", "-c", "sleep 5s && nginx -s quit"]}}, 5),
        ({"exec": {"command": ["sh", "-c", "nginx -s quit; sleep 5"]}}, 0),
        ({"exec": {"command": ["/wait-shutdown"]}}, 0),
        ({"httpGet": {"path": "/quit"}}, 0),
    ],
)
def test_only_a_hook_that_begins_with_a_sleep_is_a_pause(hook, seconds):
    assert pre_stop_sleeps({"containers": [{}, {"lifecycle": {"preStop": hook}}]}) == [0, seconds]


def test_a_request_keeps_its_stored_spelling():
    stored = '{"cause":"test","origin":"stack","relief":"coming"}'
    request = DrainRequest.from_json(stored)
    assert request.replacement is ReplacementStatus.COMING
    assert request.to_json(exclude_defaults=True) == stored


def test_a_node_that_reports_no_readiness_is_room_as_it_is_for_the_scheduler():
    def is_open(*statuses):
        status = {"conditions": [{"type": "Ready", "status": each} for each in statuses]}
        return Node.parse({"metadata": {"name": "n", "creationTimestamp": None}, "status": status}).open

    assert [is_open(), is_open("True"), is_open("False"), is_open("Unknown")] == [True, True, False, False]


@quick
@given(st.integers(0, 4000), st.none() | st.text(max_size=12) | st.integers(0).map(str), requests)
def test_a_grace_is_never_zero_and_ends_by_the_deadline_where_it_can(declared, annotation, request):
    annotations = {} if annotation is None else {"spotkeeper.io/grace-seconds": annotation}
    left = grace.grace_left(Pod("ns", "p", "u", annotations=annotations, grace=declared), request, NOW)
    assert left >= 1
    assert not request.forced or left == 1 or NOW + left <= request.deadline


@quick
@given(st.lists(requests, min_size=1, max_size=5))
def test_whatever_the_sequence_of_requests_the_earliest_deadline_stands(arrivals):
    standing = arrivals[0]
    for request in arrivals:
        standing = standing.merged(request)
        assert standing.merged(request) == standing
    assert standing.deadline == min(
        (request.deadline for request in arrivals if request.forced), default=None
    )


@quick
@given(st.lists(st.integers(0, 10), max_size=5), st.lists(st.integers(1, 6), max_size=15))
def test_room_is_promised_first_fit_and_never_twice(capacities, sizes):
    nodes = {f"n{n}": Node(f"n{n}", {}, {"cpu": cpu}) for n, cpu in enumerate(capacities)}
    room, free = Room(FakeCache(by_name=nodes), ()), list(capacities)
    for size in sizes:
        fitting = next((n for n, left in enumerate(free) if left >= size), None)
        fit = room.take(Pod("ns", "p", "u"), replace(Constraints(), requests=(("cpu", size),)))
        assert fit is (Fit.NO if fitting is None else Fit.YES)
        if fitting is not None:
            free[fitting] -= size


words = st.sampled_from("abc")
requirements = st.builds(
    Requirement, words, st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"]), st.tuples(words)
)


@quick
@given(st.lists(st.lists(requirements, max_size=3), max_size=8), st.dictionaries(words, words))
def test_the_index_finds_what_trying_every_selector_finds(selectors, labels):
    services = [Service(str(n), Selector(tuple(each))) for n, each in enumerate(selectors)]
    expected = [service for service in services if service.selector.matches(labels)]
    assert Counter(Index(services).selecting(labels)) == Counter(expected)


@quick
@given(
    st.decimals(-5000, 5000, places=2),
    st.sampled_from(["", *"numkMGTPE", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e3", "E3", "e-2", "e+6"]),
)
def test_quantities_read_as_the_official_client_reads_them(number, unit):
    assert thousandths(f"{number}{unit}") == int(parse_quantity(f"{number}{unit}") * Decimal(1000))


def test_a_pod_requests_its_sidecars_beside_its_containers_and_its_largest_init_step():
    def container(cpu, memory, **more):
        return {"resources": {"requests": {"cpu": cpu, "memory": memory}}, **more}

    spec = {
        "initContainers": [container("100m", "1", restartPolicy="Always"), container("2", "1")],
        "containers": [container("500m", "4"), container("500m", "4")],
        "overhead": {"cpu": "10m"},
    }
    assert pod_total(spec, "requests") == {"cpu": 2110, "memory": 9000}


def test_a_pod_that_is_to_run_to_the_end_is_spared_its_last_call_during_a_hold_too():
    request = DrainRequest(
        cause="test",
        origin=Origin.STACK,
        since=NOW - 110,
        deadline=NOW + 10,
        hold_until=NOW + 5,
        keep_unplaced=True,
        replacement=ReplacementStatus.FAILED,
    )
    pod = replica(0, "a", ready=True)
    for room, act in ((0, None), (1000, Act.LAST_CALL)):
        cache = FakeCache(owned=[pod], by_name={"safe": Node("safe", {}, {"pods": room})})
        assert [each.act for each in plan([DrainingPod(pod, request)], {"a"}, cache, NOW)] == [act]
