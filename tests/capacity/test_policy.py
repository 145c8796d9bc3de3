import json
import math
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction

import pytest
from botocore.session import get_session
from botocore.validate import validate_parameters
from hypothesis import given, settings
from hypothesis import strategies as st

from spotkeeper.capacity.model.departures import Cause, Departure
from spotkeeper.capacity.model.groups import Group, Instance, LaunchConfig, LaunchOption, Member, Template
from spotkeeper.capacity.model.pool import Pool
from spotkeeper.capacity.model.ratio import Ratio
from spotkeeper.capacity.model.state import PoolCache, PoolState, Replacement
from spotkeeper.capacity.policy.fleet_request import request_for
from spotkeeper.capacity.policy.placement import WantedNode, candidates, spread
from spotkeeper.capacity.policy.swap import plan_swap
from spotkeeper.capacity.providers import provider_of
from spotkeeper.capacity.providers.groups import parse_group
from spotkeeper.capacity.providers.instances import parse_instance
from spotkeeper.settings import Placement, Settings
from spotkeeper.values import Market

quick = settings(derandomize=True, max_examples=200, deadline=None)
ZONES = ("a", "b", "c")
OPTIONS = tuple(LaunchOption(template=Template(id="lt-1", version="1"), instance_type=name) for name in "xy")
MANAGED = {"spotkeeper.io/managed": "true"}


def pool_of(group, now, state=None, departures=(), instances=(), config=None):
    config = config or LaunchConfig(options=group.options)
    records = (state or PoolState(), PoolCache(), dict(departures))
    abilities = provider_of(None, group).abilities(config)
    return Pool(group, now, *records, Settings(), (), dict(instances), config, abilities, None, now, {})


@quick
@given(st.integers(0, 20), st.integers(0, 100), st.integers(0, 500))
def test_the_target_is_auto_scalings_own_rule(base, percent, size):
    above = math.ceil(Fraction(max(0, size - base) * percent, 100))
    assert Ratio(base, percent).on_demand_target(size) == min(size, base) + above


@quick
@given(
    st.sampled_from(Placement), st.sampled_from(ZONES), st.lists(st.integers(0, 4), min_size=3, max_size=3)
)
def test_no_placement_unbalances_the_zones_before_it_has_tried_everything_else(placement, home, sizes):
    counts = Counter(dict(zip(ZONES, sizes, strict=True)))
    pool = replace(
        pool_of(Group(name="p", zones=ZONES, options=OPTIONS), 0), settings=Settings(placement=placement)
    )
    ranked = candidates(pool, WantedNode((Market.SPOT, Market.ON_DEMAND), "i-1", home), counts, {})
    tolerated = max(1, spread(counts + Counter([home]), ZONES))
    upsets = [
        any(spread(counts + Counter([zone]), ZONES) > tolerated for _, zone in a.choices) for a in ranked
    ]
    assert upsets == sorted(upsets)
    tried = [(each.market, choice) for each in ranked for choice in each.choices]
    assert len(tried) == len(set(tried)) == 2 * len(OPTIONS) * len(ZONES)


@quick
@given(st.integers(1, 30), st.integers(0, 30), st.integers(0, 5), st.integers(1, 30))
def test_a_swap_is_net_zero_and_never_leaves_the_groups_limits(size, below, above, notices):
    members = {f"old-{n}": Member(id=f"old-{n}", zone="a") for n in range(size)}
    doomed = list(members)[:notices]
    kind = {"market": Market.SPOT, "instance_type": "x", "zone": "a"}
    replacements = {
        f"new-{id}": Replacement(id=f"new-{id}", replaces=id, bought_at=0, **kind) for id in doomed
    }
    notice = {"pool": "p", "cluster": "c", "cause": Cause.SPOT, "noticed_at": 0, "deadline": 120}
    limits = {"min_size": max(0, size - below), "desired": size, "max_size": size + above}
    group = Group(name="p", tags=MANAGED, members=members, **limits)
    pool = pool_of(
        group,
        now=10,
        state=PoolState(replacements=replacements),
        departures={id: Departure(instance_id=id, **notice) for id in doomed},
        instances={id: Instance(id=id, state="running", **kind) for id in replacements},
    )
    swap = plan_swap(pool, ())
    assert len(swap.attach) == len(swap.detach) == min(20, len(doomed))
    halfway = size - len(swap.detach) if swap.remove_first else size + len(swap.attach)
    assert group.min_size <= halfway <= (swap.raise_to or group.max_size)


def recorded(shared, name):
    def dates(value):
        return datetime(**value, tzinfo=UTC) if value.pop("__class__", None) == "datetime" else value

    return json.loads((shared / "groups" / f"placebo-{name}.json").read_text(), object_hook=dates)["data"]


@pytest.mark.parametrize("name", ["mixed-base1-spot", "attribute-based-and-plain"])
def test_recorded_groups_give_fleet_requests_that_ec2s_model_accepts(shared, name):
    shape = get_session().get_service_model("ec2").operation_model("CreateFleet").input_shape
    groups = [parse_group(raw) for raw in recorded(shared, name)["AutoScalingGroups"]]
    requests = []
    for group in groups:
        pool = pool_of(
            group,
            0,
            config=LaunchConfig(options=group.options, subnets=dict.fromkeys(group.zones, "subnet-1")),
        )
        for each in candidates(pool, WantedNode(tuple(Market)), Counter(), {}):
            requests.append(request_for(pool, each, ("",)).request)
            validate_parameters(requests[-1], shape)
    assert ("InstanceRequirements" if "attribute" in name else "t3.medium") in json.dumps(requests)


def test_a_recorded_groups_own_policy_is_its_ratio_and_a_recorded_instance_is_spot(shared):
    [raw] = recorded(shared, "mixed-base1-spot")["AutoScalingGroups"]
    assert pool_of(parse_group(raw), 0).ratio == Ratio(base=1, percent=0)
    [reservation, *_] = recorded(shared, "ec2-describe-instances-spot")["Reservations"]
    assert parse_instance(reservation["Instances"][0]).market is Market.SPOT
