from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spotkeeper.capacity.model.ratio import most_moves
from spotkeeper.capacity.model.state import Backoff, PoolState
from spotkeeper.capacity.policy import backoff
from spotkeeper.replay import groups, hindsight
from spotkeeper.replay.keeper import Keeper, spotkeeper
from spotkeeper.replay.terms import REACTION, Terms
from spotkeeper.replay.trace import Steps, Trace
from spotkeeper.replay.world import World
from spotkeeper.values import NOTICE_SECONDS, Market, Offering


def trace(*zones, gap=600):
    starts = np.arange(len(zones[0])) * float(gap)
    steps = {
        Offering("m5.large", f"zone-{at}"): Steps.of(starts, np.array(counts))
        for at, counts in enumerate(zones)
    }
    return Trace("made", len(starts) * gap, steps)


def zones(samples, counts, most=3):
    zone = st.lists(st.sampled_from(counts), min_size=samples, max_size=samples)
    return st.lists(zone, min_size=1, max_size=most)


def test_each_policy_is_short_for_as_long_as_its_replacement_is_late():
    handover, terms = trace([1, 0, 0], [0, 1, 1], gap=1000), Terms(2, boot=70, start=10)
    overlapping = trace([1, 1, 0, 0], [0, 1, 1, 1])
    assert groups.spot_group(overlapping, terms).seconds_short == NOTICE_SECONDS + 70 + 10
    assert groups.capacity_rebalance(overlapping, terms).seconds_short == 70 + 10
    # Its pods are evicted at 885 s, the second zone opens only at 1000 s, and a group asks again at 1020 s.
    assert groups.capacity_rebalance(handover, terms).seconds_short == 1020 - 885 + 70 + 10
    assert spotkeeper(handover, terms).seconds_short == 0


@pytest.mark.parametrize(
    ("boot", "start", "grace", "lost"),
    [
        (70, 27, 30, 0),  # the successor is expected by 102 s, so the pod serves on
        (70, 28, 30, 103 - 87),
        (90, 0, 30, 95 - 87),  # at its last call no successor has a node
        (150, 40, 30, 195 - 87),
        (150, 40, 5, 195 - 112),
        (70, 10, 60, 85 - 57),
        (70, 10, 600, 85 - REACTION),
    ],
)
def test_a_pod_is_lost_from_its_last_call_until_its_successor_serves(boot, start, grace, lost):
    outcome = spotkeeper(trace([1, 0]), Terms(3, boot, start=start, grace=grace))
    assert (outcome.pod_seconds_lost, outcome.seconds_short) == (3 * lost, lost)
    assert outcome.availability == pytest.approx(1 - lost / 1200)


@pytest.mark.parametrize(("headroom", "pods"), [(0, 3), (1, 3), (2, 2), (5, 0), ("auto", 0)])
def test_headroom_saves_as_many_pods_as_it_has_nodes_outside_the_lost_zone(headroom, pods):
    outcome = spotkeeper(trace([1, 1, 0], [1] * 3, [1] * 3), Terms(9, 150, start=40, headroom=headroom))
    assert outcome.pod_seconds_lost == pods * (195 - 87)


def test_a_replacement_is_paid_for_while_it_overlaps_the_node_it_replaces():
    outcome = spotkeeper(trace([1, 0]), Terms(4))
    assert outcome.cost == pytest.approx((600 / 3 + 600 + NOTICE_SECONDS - REACTION) / 1200)
    assert (outcome.interruptions, outcome.moves) == (4, 0)


def test_a_zone_that_shrinks_takes_back_only_the_excess():
    assert spotkeeper(trace([8, 5, 5]), Terms(8)).interruptions == 3


@settings(derandomize=True, max_examples=40, deadline=None)
@given(zones(4, [0, 1, 2], most=2))
def test_hindsight_equals_an_exhaustive_search(counts):
    counts[0][0], nodes, boot = 2, 2, 100
    # Three stretches a sample: a node that serves in a sample's first must have booted in the one before.
    cells = [[min(zone[max(at - 1, 0) // 3], zone[at // 3]) for zone in counts] for at in range(12)]
    prices = [1 / 3] * len(counts) + [1]
    best = None
    for rooms in cells:
        mixes = [(*s, nodes - sum(s)) for s in product(*(range(r + 1) for r in rooms)) if sum(s) <= nodes]
        best = {
            mix: boot * np.dot(mix, prices)
            + min(
                paid + boot * np.dot(np.subtract(mix, before).clip(0), prices)
                for before, paid in (best or {mix: 0}).items()
            )
            for mix in mixes
        }
    outcome = hindsight.optimal(trace(*counts, gap=300), Terms(nodes, boot))
    assert outcome.paid == pytest.approx(min(best.values()))
    assert outcome.availability == 1


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    zones(25, [0, 0, 1, 3, 30, 30]),
    st.sampled_from([17, 60, 130, 400]),
    st.builds(
        Terms,
        nodes=st.sampled_from([1, 2, 7, 25]),
        boot=st.sampled_from([0, 30, 70, 81]),
        on_demand_percent=st.sampled_from([0, 30]),
        az_rebalance=st.booleans(),
    ),
)
def test_a_boot_within_the_last_call_loses_nothing_leaks_nothing_and_never_beats_hindsight(
    counts, gap, terms
):
    calm = trace(*(zone + [30] * (9000 // gap) for zone in counts), gap=gap)
    keeper = Keeper(World(calm, terms))
    outcome = keeper.world.run()
    assert outcome.seconds_short == 0
    assert outcome.cost >= hindsight.optimal(calm, terms).cost - 1e-9
    markets = [machine.market for machine in keeper.world.machines.values()]
    assert (len(markets), markets.count(Market.ON_DEMAND)) == (terms.nodes, terms.on_demand_nodes)


@pytest.mark.parametrize("nodes", [4, 19, 50])
def test_the_return_to_spot_begins_with_a_tenth_of_the_pool_and_goes_on_with_a_fifth(nodes):
    outcome = spotkeeper(trace([0] + [1] * 6), Terms(nodes))
    extra = outcome.spot + outcome.on_demand - nodes
    assert max(extra[outcome.times[:-1] < 600 + backoff.PROVING_SECONDS]) == most_moves(nodes)
    assert max(extra) == -(-nodes // 5)
    assert (outcome.moves, outcome.spot[-1]) == (nodes, nodes)


def returns(outcome):
    """When a node of a pool that had no spot left began to serve on spot again."""
    return [
        at
        for at, (was, now) in zip(outcome.times[1:], pairwise(outcome.spot), strict=False)
        if now > was == 0
    ]


def test_spot_that_comes_and_goes_is_held_off_until_a_quiet_period():
    flapping = trace(*[[1, 0] * 7 + [1] * 16] * 3, gap=300)
    outcome = spotkeeper(flapping, Terms(10))
    assert sum(0 < at < 4200 for at in returns(outcome)) <= 3  # of six chances
    assert max(np.diff(returns(outcome))) > 1800
    assert outcome.availability == 1 and outcome.spot[-1] == 10

    class Forgetful(Keeper):
        def save(self, state):
            backoffs = {key: kept for key, kept in state.backoffs.items() if key != backoff.SPOT}
            super().save(replace(state, backoffs=backoffs))

    assert Forgetful(World(flapping, Terms(10))).world.run().interruptions > outcome.interruptions


def test_the_hold_off_grows_with_each_quick_fallback_and_starts_over_after_a_quiet_period():
    state, now, holds = PoolState(), 0, []
    for quiet in (0, 600, 600, 600, 600, 1000):
        now += quiet
        state = backoff.extend(state, backoff.SPOT, backoff.RETURN_TO_SPOT, now)
        holds.append(state.backoffs[backoff.SPOT].until - now)
        now += holds[-1]
    assert holds == [10, 80, 640, 1800, 1800, 10]


@pytest.mark.parametrize(
    ("fallbacks", "since", "back"),
    [(0, 200, 0), (1, 60, 0), (2, 200, 1), (3, 200, 0), (3, 900, 1), (1, 1800, 0)],
)
def test_spot_is_back_once_it_has_lasted_and_later_if_it_flapped(fallbacks, since, back):
    state = PoolState(backoffs={backoff.SPOT: Backoff(count=fallbacks, until=0)} if fallbacks else {})
    assert backoff.spot_is_back(state, since) == back


def test_a_long_outage_does_not_delay_the_return():
    outcome = spotkeeper(trace([1] + [0] * 60 + [1] * 2), Terms(1))
    assert returns(outcome)[-1] - 61 * 600 <= 180 + 70
