"""The real steps, over drawn markets: headroom comes to rest, at the size and mix that it should."""

import random
from collections import Counter
from itertools import product

import numpy as np
import pytest

from spotkeeper.capacity.model.ratio import most_moves
from spotkeeper.replay.keeper import Keeper
from spotkeeper.replay.terms import Terms
from spotkeeper.replay.trace import Steps, Trace
from spotkeeper.replay.world import World
from spotkeeper.settings import Placement
from spotkeeper.values import Market, Offering

PLENTY, SAMPLES, RESTING, WATCHED = 60, 8, 3 * 3600, 3600


def drawn(seed):
    """Weather, and then a long time in which each offering has either plenty or nothing."""
    draw = random.Random(seed)
    starts = np.arange(SAMPLES + 1) * float(draw.choice([60, 200, 500]))
    offerings = {}
    for names in product("xyz"[: draw.randint(1, 3)], "abc"[: draw.randint(1, 3)]):
        counts = [*draw.choices([0, 2, PLENTY, PLENTY], k=SAMPLES), draw.choice([PLENTY, PLENTY, 0])]
        offerings[Offering(*names)] = Steps.of(starts, np.array(counts))
    terms = Terms(
        nodes=draw.choice([1, 2, 5, 8, 21]),
        boot=150,
        on_demand_percent=draw.choice([0, 0, 25, 50]),
        az_rebalance=draw.random() < 0.5,
        headroom=draw.choice(["auto", "auto", "auto", 1, 4]),
    )
    return Trace("drawn", starts[-1] + RESTING + WATCHED, offerings), terms


@pytest.mark.parametrize("seed", range(30))
def test_headroom_comes_to_rest_covering_the_largest_offering_with_no_more_room_than_that_takes(seed):
    trace, terms = drawn(seed)
    world = Keeper(World(trace, terms)).world
    world.run_until(trace.seconds - WATCHED)
    machines = {**world.machines}
    world.run_until(trace.seconds)
    assert world.machines == machines
    spot = Counter(each.offering for each in machines.values() if each.market is Market.SPOT)
    largest, room = max(spot.values(), default=0), len(machines) - terms.nodes
    stocked = sum(steps.values[-1] > 0 for steps in trace.offerings.values())
    declared = Terms(len(machines), on_demand_percent=terms.on_demand_percent).on_demand_nodes
    assert len(machines) - spot.total() >= declared
    if terms.headroom != "auto":
        assert room == terms.headroom
        assert len(machines) - largest >= min(room, terms.nodes)
        return
    assert room == largest <= terms.nodes
    if stocked == 1:
        assert largest <= most_moves(terms.nodes) * (len(trace.offerings) > 1)
    elif stocked and not terms.az_rebalance:
        assert len(machines) - spot.total() == declared
        assert largest <= -(-(terms.nodes - declared) // (stocked - 1)) + most_moves(terms.nodes) * bool(
            declared
        )


@pytest.mark.parametrize(("headroom", "sized"), [("auto", True), ("auto", False), (2, True)])
def test_moves_that_spread_a_balanced_pool_leave_its_zones_even(headroom, sized):
    plenty = Steps(np.zeros(1), np.array([PLENTY]))
    stocked = {Offering(*names): plenty for names in ("xa", "ya", "za", "xb", "xc")}
    keeper = Keeper(World(Trace("uneven", RESTING + WATCHED, stocked), Terms(9, headroom=headroom)))
    chosen = {"placement": Placement.BALANCED, "size": 9 if sized else None}
    keeper.settings = keeper.settings.model_copy(update=chosen)
    keeper.world.run_until(RESTING)
    machines = {**keeper.world.machines}
    keeper.world.run()
    zones = Counter(each.offering.zone for each in machines.values()).values()
    assert keeper.world.machines == machines and max(zones) - min(zones) <= 1
