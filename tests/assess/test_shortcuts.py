"""Large clusters are quick to assess because cases are shared and skipped. Neither may change an answer."""

from dataclasses import replace
from random import Random

import pytest

from spotkeeper.assess.api.workers import side_by_side
from spotkeeper.assess.model.report import Verdict
from spotkeeper.assess.model.snapshot import Snapshot
from spotkeeper.assess.model.terms import AssessmentTerms, Scope
from spotkeeper.assess.policy import simulation
from spotkeeper.assess.policy.allotment import Allotment, Supply
from spotkeeper.assess.policy.assessment import assess
from spotkeeper.assess.policy.cases import Case
from spotkeeper.assess.policy.profiles import groups_of, profiles_of
from spotkeeper.assess.policy.scenarios import scenarios_of
from spotkeeper.kube.model.networks import Service
from spotkeeper.kube.model.pods import HASH_LABEL, Owner, Pod
from spotkeeper.kube.model.scheduling import HOSTNAME, Constraints, Node, TopologyRule
from spotkeeper.kube.model.selectors import Index, Selector
from spotkeeper.kube.model.workloads import Budget, Deployment, Namespace, ReplicaSet
from spotkeeper.names import INSTANCE_TYPE_LABEL, NODE_POOL_LABEL, ZONE_LABEL

NOW = 1_800_000_000
SEEDS = range(6)


def drawn(seed, workloads=30):
    """Its workloads differ little, so that many cases are alike."""
    dice, names = Random(seed), [f"n{n}" for n in range(7)]
    pods, controllers, deployments, services, budgets = [], {}, {}, [], []
    for name in (f"w{n}" for n in range(workloads)):
        replicas, stateful, selector = dice.choice([1, 2, 3]), dice.random() < 0.2, Selector.of({"app": name})
        rules = dice.choice(
            [
                *[{}] * 4,
                {"anti_affinity": (TopologyRule(selector, HOSTNAME, ("ns",)),)},
                {
                    "spreads": (
                        TopologyRule(selector, dice.choice([ZONE_LABEL, HOSTNAME]), ("ns",), max_skew=1),
                    )
                },
            ]
        )
        owner = Owner("StatefulSet", name, name) if stateful else Owner("ReplicaSet", f"{name}-1", name)
        controllers[name] = ReplicaSet(owner.name, name, replicas, selector=selector, ordered=stateful)
        if not stateful:
            deployments["ns", "Deployment", name] = Deployment(name, name, dice.choice([0, 1, 1, 1]))
        services += [Service(name, selector)] * (dice.random() < 0.8)
        budgets += [Budget(name, selector, 1, False, "", replicas, replicas - 1, replicas)] * (
            dice.random() < 0.3
        )
        like = Pod(
            "ns",
            "",
            "",
            labels={"app": name} | ({} if stateful else {HASH_LABEL: "1"}),
            owner=owner,
            scheduled_at=NOW - 500 - dice.choice([5, 40]),
            ready_since=NOW - 500,
            grace=dice.choice([30, 30, 30, 300]),
            constraints=Constraints(**rules),
        )
        first = dice.randrange(len(names) - replicas)
        homes = names[first : first + replicas] if rules else dice.choices(names, k=replicas)
        pods += [
            replace(like, name=f"{name}-{n}", uid=f"{name}-{n}", node=node) for n, node in enumerate(homes)
        ]
    shared = {INSTANCE_TYPE_LABEL: "m6i.large"} | ({NODE_POOL_LABEL: "default"} if seed % 4 == 0 else {})
    nodes = {
        name: Node(
            name,
            {HOSTNAME: name, ZONE_LABEL: "abc"[n % 3], **shared},
            {"pods": 1000 * (sum(pod.node == name for pod in pods) + dice.choice([0, 0, 1, 2]))},
        )
        for n, name in enumerate(names)
    }
    around = {"ns": Namespace(Index(services), Index(budgets))}
    snapshot = Snapshot(NOW, nodes, pods, controllers=controllers, deployments=deployments, namespaces=around)
    return snapshot, AssessmentTerms(boot=dice.choice([70, 100, 150]))


def simulated(snapshot, terms):
    """Every case of every scene."""
    groups = groups_of(profiles_of(snapshot, terms), snapshot)
    supply = Supply(snapshot, groups)
    for scope, scenarios in scenarios_of(snapshot, terms).items():
        for allotment in (Allotment(scenario, supply) for scenario in scenarios):
            for case in (Case(group, allotment) for group in allotment.assignments):
                yield scope, case, simulation.with_spotkeeper(case, terms).effects[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_forecast_is_the_worst_of_playing_every_case_by_itself(seed):
    snapshot, terms = drawn(seed)
    worst = {}
    for scope, case, effect in simulated(snapshot, terms):
        key = (case.group.profiles[0].key[2], scope)
        worst[key] = min(worst.get(key, effect), effect, key=lambda each: each.severity)

    told = {
        (each.name, scope): each.forecast(scope)
        for each in assess(snapshot, terms).workloads
        for scope in Scope
    }

    assert len({each.verdict for each in worst.values()}) > 1
    for key, effect in worst.items():
        assert told[key].verdict is effect.verdict, key
        assert told[key].seconds == pytest.approx(effect.seconds, abs=3), key


@pytest.mark.parametrize("seed", SEEDS)
def test_a_workload_that_is_told_to_get_headroom_is_safe_with_spare_nodes(seed):
    snapshot, terms = drawn(seed)[0], AssessmentTerms(boot=150)
    advised = {each.name for each in assess(snapshot, terms).workloads if each.fix == "set headroom=1"}
    spare = {
        zone: Node(zone, {HOSTNAME: zone, ZONE_LABEL: zone, "lifecycle": "OnDemand"}, {"pods": 110_000})
        for zone in "abc"
    }

    after = assess(replace(snapshot, nodes={**snapshot.nodes, **spare}), terms)

    # A hard spread over hosts also counts the full ones, which no spare node helps against.
    spread = {pod.labels["app"] for pod in snapshot.pods if pod.constraints.spreads}
    assert advised and advised - spread <= {each.name for each in after.having(Verdict.SAFE)}


@pytest.mark.filterwarnings("ignore:.*multi-threaded")  # the test runner's, which the child never waits for
def test_two_processes_tell_what_one_does():
    snapshot, terms = drawn(1, workloads=60)
    calls = []

    def counted(first, second):
        calls.append(first)
        return side_by_side(first, second)

    assert assess(snapshot, terms, counted) == assess(snapshot, terms) and calls
