"""The policy on the recorded traces."""

from dataclasses import replace

import pytest

from bench.replay_headroom import GREEDY, MIX_COST, mix
from spotkeeper.replay import groups, hindsight
from spotkeeper.replay.keeper import spotkeeper
from spotkeeper.replay.terms import Terms
from spotkeeper.replay.trace import read_trace

SLOW = Terms(10, boot=150, start=40, az_rebalance=True)


@pytest.mark.parametrize(
    ("name", "spot_at_best"), [("gpu-us-east-1", 0.72), ("gpu-16-nodes", 0.85), ("r5-us-east-1", 0.985)]
)
def test_recorded_traces_keep_full_capacity_near_the_cost_of_hindsight(shared, name, spot_at_best):
    recorded, terms = read_trace(shared / "traces" / name), Terms(16)
    outcome = spotkeeper(recorded, terms)
    assert outcome.availability >= 0.999
    assert 1 < outcome.cost / hindsight.optimal(recorded, terms).cost <= 1.05
    plain, rebalancing = groups.spot_group(recorded, terms), groups.capacity_rebalance(recorded, terms)
    assert plain.availability < rebalancing.availability < spot_at_best


@pytest.mark.parametrize(
    ("name", "nodes", "az_rebalance"),
    [
        ("gpu-16-nodes", 16, True),
        ("gpu-us-east-1", 10, False),
        ("r5-us-east-1", 10, True),
        ("r5-us-east-1", 10, False),
    ],
)
def test_auto_headroom_loses_a_seventh_at_most_for_a_quarter_over_a_greedy_count(
    shared, name, nodes, az_rebalance
):
    recorded = read_trace(shared / "traces" / name)
    terms = replace(SLOW, nodes=nodes, az_rebalance=az_rebalance)
    bare, insured = spotkeeper(recorded, terms), spotkeeper(recorded, replace(terms, headroom="auto"))
    assert 0 < insured.pod_seconds_lost <= bare.pod_seconds_lost / 7
    assert bare.cost < insured.cost <= 1.25 * GREEDY[name]


def test_six_types_in_three_zones_are_insured_for_under_half_of_on_demand(tmp_path):
    generated = read_trace(mix(tmp_path))
    bare, insured = spotkeeper(generated, SLOW), spotkeeper(generated, replace(SLOW, headroom="auto"))
    assert (len(generated.types), len(generated.zones)) == (6, 3)
    assert insured.cost < MIX_COST and insured.pod_seconds_lost < bare.pod_seconds_lost
