"""Moves that cannot be made: each is named with its cost, and none holds up one that can."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spotkeeper.capacity.model.departures import Cause
from spotkeeper.capacity.model.overrides import DesiredOverride
from spotkeeper.capacity.model.state import Blocked, PoolState
from spotkeeper.capacity.policy import blocked, steps
from spotkeeper.capacity.savings import read_blocked
from spotkeeper.kube import nodes
from spotkeeper.values import Market
from spotkeeper_sandbox.cloud.catalog import TYPES
from spotkeeper_sandbox.cluster.objects import deployment, stateful_set, template
from tests.capacity.test_ratio import status
from tests.nodes.test_termination import maintenance

KEEP_NODE = "karpenter.sh/do-not-disrupt"
TO_SPOT = {
    "on_demand_percent": 100,
    "types": ["m5.large"],
    "zones": 1,
    "settings": {"on-demand-percent": "0"},
}
A_MONTH = TYPES["m5.large"].price * 730


def keep(world, *ids, value="true"):
    for id in ids:
        path = nodes.node_path(nodes.name_of(world.node(id)))
        world.cluster.api.patch(path, {"metadata": {"annotations": {KEEP_NODE: value}}})


def read(world):
    reader = world.context(0).reader
    return reader.pool(reader.listing("pool", world.store.state("pool")))


def shown(world):
    return {each.instance_id: each for each in read_blocked(world.aws, read(world))}


def test_a_spotpool_names_every_blocker_with_its_cost_until_it_clears(world, declare):
    [old] = world.add(size=1, **TO_SPOT)
    world.cloud.set_spot_price("m5.large", world.cloud.instance(old).zone, 0.04)
    held = {"karpenter.sh/do-not-disrupt": "true"}
    world.cluster.apply(*(deployment(name, 1, template(name, annotations=held)) for name in ("one", "two")))
    world.cluster.settle()
    keep(world, old)
    declare()
    world.reconcile_until(lambda: "blocked" in status(world))
    [entry], message = status(world)["blocked"], status(world)["conditions"][0]["message"]
    assert (entry["instanceId"], entry["cause"]) == (old, "ratio")
    assert entry["costPerMonth"] == pytest.approx(A_MONTH - 0.04 * 730, abs=0.01)
    assert len(entry["blockers"]) == 3
    for part in ("default/one-", "default/two-"):
        assert part in message and any(part in line for line in entry["blockers"])
    assert f"${entry['costPerMonth']:.2f} a month" in message

    keep(world, old, value=None)
    world.reconcile_until(lambda: len(status(world)["blocked"][0]["blockers"]) == 2, step=60, runs=3)
    world.cluster.api.delete("/apis/apps/v1/namespaces/default/deployments")
    world.reconcile_until(lambda: world.bought() and "blocked" not in status(world), step=60)
    assert world.store.state("pool").blocked == {}


def test_a_node_that_can_go_is_reached_behind_sixty_that_cannot(world):
    *kept, free = sorted(world.add(size=61, max_size=70, **TO_SPOT))
    keep(world, *kept)
    world.reconcile_until(lambda: free in world.store.state("pool").moves, step=120, runs=4)
    assert shown(world).keys() == set(kept)


def test_a_refused_drain_is_a_blocker_and_waits_behind_the_others_and_longer_each_time(world):
    first, second = sorted(world.add(size=2, **TO_SPOT))

    def refuse(id):
        """Its blocker comes once its replacement is bought, and is gone by the next look."""
        world.reconcile_until(lambda: id in world.store.state("pool").moves, step=30)
        keep(world, id)
        world.reconcile_until(lambda: id not in world.store.state("pool").moves)
        keep(world, id, value=None)
        return world.store.state("pool").backoffs["moves"].until - world.clock.now()

    short = refuse(first)
    assert KEEP_NODE in shown(world)[first].blockers[0]
    long = refuse(second)
    started = [line["instance_id"] for line in world.said("move_started") if line["cause"] == "ratio"]
    assert (started, len(world.bought())) == ([first, second], 2)
    assert 0 < short <= 60 < long
    assert shown(world).keys() == {first, second}


def test_a_surplus_that_is_blocked_is_priced_whole_and_any_member_that_can_go_does(world):
    ids = world.add(size=2, on_demand_percent=100, types=["m5.large"])
    keep(world, *ids)
    state = world.store.acquire("pool", "a swap", world.clock.now())
    one_too_many = replace(state, desired_override=DesiredOverride(original=1, added=1))
    world.store.save("pool", "a swap", one_too_many, world.clock.now())
    world.store.release("pool", "a swap", world.clock.now())
    world.reconcile()
    assert {id: (each.cause, each.cost_per_month) for id, each in shown(world).items()} == dict.fromkeys(
        ids, (Cause.SURPLUS, pytest.approx(A_MONTH, abs=0.01))
    )
    assert not steps.is_urgent(read(world), steps.preview(read(world)))

    keep(world, max(ids), value=None)
    world.settle(step=20)
    assert (world.ids(), shown(world)) == ({min(ids)}, {})


def test_a_fallback_node_that_is_blocked_is_priced_and_another_goes_in_its_place(world):
    [older] = world.add("spare", size=1, on_demand_percent=None, types=["m5.large"], zones=1)
    [old] = world.add(
        size=1, nodegroup="workers", CapacityRebalance=True, settings={"fallback-group": "spare"}
    )
    world.wait(1)
    world.cloud.set_capacity("spot", False)
    world.interrupt(old)
    world.reconcile(after=130)
    [newer] = world.ids("spare") - {older}
    keep(world, older, newer)
    world.cloud.set_capacity("spot", True)
    world.reconcile_until(lambda: len(shown(world)) == 2, step=30)
    assert shown(world)[newer].cost_per_month == pytest.approx(A_MONTH, abs=0.01)

    keep(world, older, value=None)
    world.reconcile_until(lambda: world.store.state("pool").fallback_nodes is None, step=10)
    assert (world.ids("spare"), shown(world)) == ({newer}, {})


def test_maintenance_stops_a_lone_replica_that_blocks_the_ratio_and_says_so_first(world):
    [old] = world.add(size=1, **TO_SPOT)
    world.cluster.apply(stateful_set("db", 1, template("db")))
    world.cluster.settle()
    world.reconcile()
    assert "default/db-0" in shown(world)[old].blockers[0]

    world.compensate(maintenance(world, [old], starts_in=86400))
    world.topic = world.environment.outcome_topic_arn
    world.alarm_topic = world.environment.alarm_topic_arn
    world.reconcile_until(lambda: world.said("drained"))
    order = [line["msg"] for line in world.lines if line["msg"] in ("drain_will_disrupt", "cordoned")]
    assert order == ["drain_will_disrupt", "cordoned"]
    # A subscriber to the outcomes takes each message for a node's end.
    first = world.calls("Publish")[0].params
    assert "default/db-0" in first["Message"] and first["TopicArn"] == world.alarm_topic != world.topic
    assert not world.said("not_notified")


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(1, 2000), st.integers(1, 250), st.integers(1, 5000))
def test_the_record_fits_its_item_and_counts_what_it_leaves_out(count, pods, length):
    where = {"market": Market.ON_DEMAND, "instance_type": "m7i-flex.12xlarge", "zone": "ap-southeast-2a"}
    entry = Blocked(cause=Cause.REBALANCE, at=1800000000.123456, reasons=("x" * length,) * pods, **where)
    state = blocked.noting(PoolState(), {f"i-{number:017x}": entry for number in range(count)})
    assert len(state.to_json()) < 200_000
    assert len(state.blocked) == min(count, blocked.MOST_NODES)
    assert all(each.reasons and len(each.reasons) + each.more == pods for each in state.blocked.values())
