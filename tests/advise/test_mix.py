import json

import pytest
import yaml

from spotkeeper.advise.advice import RatedGroup, SpotAdvice, rate
from spotkeeper.advise.documents import as_spot_pool, as_tags
from spotkeeper.advise.history import PricedOffering
from spotkeeper.advise.mix import Mix, recommend
from spotkeeper.advise.ranking import Wanted
from spotkeeper.advise.specs import Spec
from spotkeeper.settings import read_settings

ALIKE = ["m5.large", "m5a.large", "m6i.large", "m6a.large", "m7i.large"]


def pools(name, price=0.04, zones="abc", vcpus=2, memory=8, **more):
    spec = Spec(name, vcpus, memory)
    return [PricedOffering(spec, f"us-east-1{zone}", price, price, **more) for zone in zones]


def market(names=ALIKE, **more):
    return [pool for name in names for pool in pools(name, **more)]


def test_a_mix_holds_only_types_that_can_stand_in_for_each_other():
    cheap = [
        *market(["m6g.large", "t3.large", "g4dn.large"], price=0.01),
        *pools("c5.large", 0.01, memory=4),
        *pools("c5.xlarge", 0.01, vcpus=4),
    ]
    assert sorted(recommend(cheap + market()).types) == sorted(ALIKE)


def test_a_dear_type_is_left_out_and_a_steady_one_comes_first():
    offerings = market(band=3) + pools("m5d.large", 0.042, band=0) + pools("m5zn.large", 0.2, band=0)
    types = recommend(offerings).types
    assert types[0] == "m5d.large" and "m5zn.large" not in types


def test_strength_grows_with_each_kind_of_spread():
    def strength(names=ALIKE, score=5, **more):
        return Mix(tuple(market(names, **{"band": 1, "volatility": 0.1} | more)), score).strength

    weaker = [
        strength(ALIKE[:2]),
        strength(zones="a"),
        strength(band=4),
        strength(volatility=1),
        strength(score=1),
    ]
    assert max(weaker) < strength() < strength(score=10) <= 100


@pytest.mark.parametrize(("on_demand", "cap"), [(None, 0.05), (0.096, 0.05), (0.045, 0.045), (0.03, 0.04)])
def test_the_cap_clears_every_price_seen_and_stays_within_on_demand(on_demand, cap):
    assert Mix(tuple(market(on_demand=on_demand))).price_cap == cap


def test_a_weak_group_is_told_which_types_and_zones_to_add():
    group = RatedGroup("web", ("m5.large", "m5.xlarge", "m99.large"), ("us-east-1a",), 4)
    offerings = market() + pools("m5.xlarge", 0.08, vcpus=4, memory=16) + pools("m6g.large", 0.01)
    rating, better = rate(group, offerings, Wanted())
    assert sorted(rating.add_types) == sorted(ALIKE[1:])
    assert rating.add_zones == ["us-east-1b", "us-east-1c"]
    assert "m99.large" in rating.problems[0] and "m5.xlarge" in rating.problems[1]
    assert better.strength > rating.mix.strength


@pytest.mark.parametrize("count", [3, 40, 150])
def test_tags_and_pools_are_valid_settings_that_take_no_type_from_the_group(count):
    names = tuple(f"m{number}i.large" for number in range(count))
    rating, mix = rate(RatedGroup("My_Group (eu)", names, ("us-east-1a",), 4), market(names), Wanted())
    advice = SpotAdvice("us-east-1", 0, 7, [], [], mix, rating, [])
    tags = {tag["Key"]: tag["Value"] for tag in json.loads(as_tags(advice))}
    pool = yaml.safe_load(as_spot_pool(advice))
    assert set(tags) <= {"spotkeeper.io/instance-types"}  # the opt-in and the price cap are not advice
    assert max(map(len, tags.values())) <= 256
    assert (pool["metadata"]["name"], pool["spec"]["group"]) == ("my-group-eu", "My_Group (eu)")
    for settings, problems in (read_settings("web", tags), read_settings("web", {}, pool["spec"])):
        assert problems == ()
        assert (settings.instance_types, settings.max_spot_price) == (names if count == 3 else (), None)


def test_a_group_is_offered_only_what_its_image_boots_on_and_its_pods_expect():
    wanted = Wanted().like([Spec("m5.large")])
    assert [each for each in ("m6g.large", "t3.large", "m6i.large") if wanted.admits(Spec(each))] == [
        "m6i.large"
    ]
    assert Wanted(families=("t3",)).like([Spec("m5.large")]).admits(Spec("t3.large"))
