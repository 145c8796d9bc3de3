from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spotkeeper.kube.model.markets import market_of
from spotkeeper.names import DELETION_COST
from spotkeeper.shares.model.shares import MIN_ON_DEMAND, SPOT_PERCENT, BadShare, Counts, Declared, MoveRecord
from spotkeeper.shares.policy.moves import LONGEST_WAIT, next_move
from spotkeeper.shares.policy.slots import (
    cost_of,
    counts_of,
    free_ranks,
    has_own_cost,
    on_demand_target,
    rank_of,
    read_declared,
    slot_for,
)
from spotkeeper.values import Market

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)
declarations = st.builds(Declared, st.integers(0, 100), st.integers(0, 12))


def fill(declared, counts, count):
    return [slot_for(declared, counts, turn) for turn in range(count)]


@pytest.mark.parametrize(
    ("percent", "minimum", "pods", "on_demand"),
    [
        (70, 0, 100, 30),
        (70, 0, 20, 6),
        (99, 0, 1, 1),
        (100, 0, 1, 0),
        (70, 2, 10, 3),
        (70, 5, 10, 5),
        (100, 5, 3, 3),
    ],
)
def test_the_minimum_is_a_floor_and_spot_is_rounded_down(percent, minimum, pods, on_demand):
    assert on_demand_target(Declared(percent, minimum), pods) == on_demand


@quick
@given(declarations, st.integers(1, 40))
def test_the_pods_that_a_scale_down_leaves_have_the_split_at_every_size(declared, pods):
    slots = fill(declared, Counts(), pods)
    assert [slot.rank for slot in slots] == list(range(1, pods + 1))
    for size in range(pods + 1):
        assert counts_of(slots[:size]).on_demand == on_demand_target(declared, size)


@quick
@given(declarations, st.lists(st.booleans(), min_size=1, max_size=40))
def test_whichever_pods_go_their_replacements_take_their_slots(declared, stays):
    slots = fill(declared, Counts(), len(stays))
    left = [slot for slot, stay in zip(slots, stays, strict=True) if stay]
    new = fill(declared, counts_of(left), stays.count(False))
    assert sorted(left + new, key=lambda slot: slot.rank) == slots


@quick
@given(declarations, st.integers(0, 30), st.integers(1, 10))
def test_pods_whose_ranks_are_unknown_are_taken_to_hold_the_lowest(declared, had, added):
    slots = fill(declared, Counts(), had + added)
    counted = counts_of(slots[:had])
    assert fill(declared, Counts(counted.spot, counted.on_demand), added) == slots[had:]


@quick
@given(declarations, st.integers(0, 20), st.integers(0, 20), st.integers(1, 20))
def test_new_pods_never_join_a_market_that_has_too_many(declared, spot, on_demand, added):
    total = spot + on_demand + added
    new = counts_of(fill(declared, Counts(spot, on_demand), added))
    target = on_demand_target(declared, total)
    assert not new.on_demand or on_demand + new.on_demand <= target
    assert not new.spot or spot + new.spot <= total - target


def test_pods_on_a_market_that_has_no_slots_rank_behind_all_others():
    assert next(free_ranks(Declared(0), Market.SPOT)) > 100_000
    first, second = islice(free_ranks(Declared(100, 1), Market.ON_DEMAND), 2)
    assert (first, second > 100_000) == (1, True)
    assert rank_of({DELETION_COST: cost_of(second)}) == second


@pytest.mark.parametrize("cost", ["0", "-5", "100", "2147483647", "1000000000"])
def test_a_users_deletion_cost_is_told_from_ours(cost):
    assert has_own_cost({DELETION_COST: cost})


@pytest.mark.parametrize("text", ["2", " 2 ", "02", "2.0", "2\r\n", "\ufeff2", '"2"', "\xa02"])
def test_a_minimum_is_read_as_people_type_it(text):
    assert read_declared({SPOT_PERCENT: "70"}, {MIN_ON_DEMAND: text}) == Declared(70, 2)


def test_the_minimum_may_be_a_label_unless_an_annotation_contradicts_it():
    labels = {SPOT_PERCENT: "70", MIN_ON_DEMAND: "2"}
    assert read_declared(labels, {}) == Declared(70, 2)
    with pytest.raises(BadShare, match="both a label and an annotation"):
        read_declared(labels, {MIN_ON_DEMAND: "3"})


@pytest.mark.parametrize("text", ["", "101", "0.7", "-1", "7_0", "1e1", "true", "9" * 5000, "\x1b[2J"])
def test_a_percentage_that_is_not_plain_is_refused_in_one_short_printable_line(text):
    with pytest.raises(BadShare, match=r"spot-percent is .*from 0 to 100") as refusal:
        read_declared({SPOT_PERCENT: text}, {})
    assert str(refusal.value).isprintable()
    assert len(str(refusal.value)) <= 120


def test_our_label_overrules_the_others_and_a_strange_value_is_unknown():
    eks = {"eks.amazonaws.com/capacityType": "ON_DEMAND"}
    assert market_of(eks) is Market.ON_DEMAND
    assert market_of(eks | {"spotkeeper.io/capacity-type": "spot"}) is Market.SPOT
    assert market_of({"eks.amazonaws.com/capacityType": "CAPACITY_BLOCK"}) is None


def test_moves_that_do_not_help_grow_rarer_and_one_that_helps_ends_the_wait():
    last, times = None, []
    for now in range(0, 86_400, 60):
        if isinstance(record := next_move(last, 3, now), MoveRecord):
            last = record
            times.append(now)
    assert times[:4] == [0, 120, 360, 840]
    assert times[-1] - times[-2] == LONGEST_WAIT
    assert next_move(last, 2, last.at + 1) == MoveRecord(last.at + 1, 2, 1)
    assert not isinstance(next_move(last, 2, last.at - 1), MoveRecord)
