import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spotkeeper.errors import SpotkeeperError


def names(advice):
    return [offering["instance_type"] for offering in advice["offerings"]]


def test_offerings_rank_by_the_latest_price_of_a_core(ask, history):
    prices = history(("m5.large", "a", 0.01, 50), ("m5.large", "a", 0.05, 0), ("m5.xlarge", "a", 0.08, 9))
    ranked = [(o["instance_type"], o["price_per_core_hour"]) for o in ask("--prices", prices)["offerings"]]
    assert ranked == [("m5.xlarge", 0.02), ("m5.large", 0.025)]


def test_volatility_weighs_each_price_by_how_long_it_held(ask, history):
    # 1 for three quarters of the week and 2 for the rest, however often the 2 is repeated.
    repeats = [("m5.large", "a", 2, hours) for hours in range(43)]
    [offering] = ask("--prices", history(("m5.large", "a", 1, 500), *repeats))["offerings"]
    assert offering["volatility"] == pytest.approx((0.75 * 0.25) ** 0.5 / 1.25, abs=1e-6)
    assert offering["sparkline"] == "▁▁▁▁▁▁▁▅██"


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.integers(1, 300), st.integers(100, 999), min_size=2, max_size=12))
def test_volatility_does_not_depend_on_scale(ask, history, steps):
    rows = [
        (name, "a", price * scale / 1e4, hours)
        for name, scale in (("m5.large", 1), ("m5.8xlarge", 16))
        for hours, price in steps.items()
    ]
    small, large = ask("--prices", history(*rows))["offerings"]
    assert small["volatility"] == pytest.approx(large["volatility"], abs=2e-6)


def test_resolution_sets_the_window(ask, history):
    prices = history(("m5.large", "a", 0.9, 400), ("m5.large", "a", 0.1, 200), ("m5.large", "a", 0.1, 0))
    assert ask("--prices", prices)["offerings"][0]["volatility"] == 0
    assert ask("--prices", prices, "--resolution", 30)["offerings"][0]["volatility"] > 0.5


def test_a_snapshot_has_unknown_volatility_and_a_price_that_held_for_days_has_none(ask, history):
    prices = history(("m5.large", "a", 0.1, 0), ("m5.large", "b", 0.2, 3), ("m5.large", "c", 0.3, 100))
    assert [o["volatility"] for o in ask("--prices", prices)["offerings"]] == [None, None, 0]


def test_a_type_without_a_price_or_a_size_is_unknown_and_ranks_last(ask, history, catalogue):
    prices = history(("m9.large", "a", 0, 0), ("zz9.large", "a", 0.0001, 0), ("m5.large", "a", 0.5, 0))
    types = catalogue(("m5.large", 2, 8), ("m9.large", 2, 8), ("m8.large", 2, 8))
    advice = ask("--prices", prices, "--types", types)
    assert names(advice) == ["m5.large", "zz9.large", "m9.large"]
    assert [o["price_per_core_hour"] for o in advice["offerings"]] == [0.25, None, None]
    assert advice["unpriced"] == ["m8.large", "m9.large"]
    assert advice["mix"]["instance_types"] == ["m5.large"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"m5.large", "m5a.large", "c6g.xlarge", "g5.xlarge"}),
        (["--maxcpu", 64, "--mincpu", 33, "--maxmem", 999], {"m5.16xlarge"}),
        (["--minmem", 0, "--maxmem", 1], {"t3.micro"}),
        (["--family", "M5, c6g"], {"m5.large", "m5a.large", "c6g.xlarge"}),
        (["--family", "m5."], {"m5.large"}),
        (["--arch", "aarch64"], {"c6g.xlarge"}),
        (["--gpu"], {"g5.xlarge"}),
        (["--no-gpu", "--arch", "x86_64"], {"m5.large", "m5a.large"}),
    ],
)
def test_filters_choose_types(ask, history, catalogue, options, expected):
    types = [("m5.large", 2, 8), ("m5a.large", 2, 8), ("c6g.xlarge", 4, 8), ("g5.xlarge", 4, 16)]
    types += [("m5.16xlarge", 64, 256), ("t3.micro", 2, 1)]
    prices = history(*((name, "a", 0.1, 0) for name, _, _ in types))
    assert set(names(ask("--prices", prices, "--types", catalogue(*types), *options))) == expected


def test_filters_that_leave_nothing_are_named(ask, history):
    with pytest.raises(SpotkeeperError, match="1 to 32 vCPUs, 2 to 64 GiB, r7"):
        ask("--prices", history(("m5.large", "a", 0.1, 0)), "--family", "r7")


def test_the_cutoff_marks_bargains_and_the_limit_shortens_the_list(run, history, save):
    prices = history(
        *(("m5.large", zone, price, 0) for zone, price in zip("abc", (0.02, 0.03, 0.04), strict=True))
    )
    options = ("--prices", prices, "--on-demand", save("list.csv", "type,price\nm5.large,0.1"), "--limit", 2)
    rows = csv.DictReader(io.StringIO(run(*options, "--output", "csv").stdout))
    assert [(row["discount"], row["within_cutoff"]) for row in rows] == [("0.8", "True"), ("0.7", "False")]
    table = run(*options).stdout
    assert "* 80%" in table and "70%" in table and "* 70%" not in table and "2 of 3 offerings" in table
