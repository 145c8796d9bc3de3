import gzip
import json

import pytest

from spotkeeper.advise import readers, sources
from spotkeeper.advise.cells import region_of
from spotkeeper.advise.specs import guessed
from spotkeeper.errors import SpotkeeperError

CLEAN = """InstanceType,AvailabilityZone,SpotPrice,Timestamp
m5.large,us-east-1a,0.0400,2025-06-13T10:00:00Z
m5.large,us-east-1a,0.0500,2025-06-15T10:00:00Z
"""
HEADER, *LINES = (line.split(",") for line in CLEAN.splitlines())
RECORDS = [dict(zip(HEADER, line, strict=True)) for line in LINES]


def dated(first, second):
    return CLEAN.replace("2025-06-13T10:00:00Z", first).replace("2025-06-15T10:00:00Z", second)


SAME = {
    "a byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("0.0", "0,0"),
    "a title and blank rows": "Prices, June\n\n" + CLEAN.replace("Z\n", "Z\n,,,\n"),
    "capitals, spaces and dollars": CLEAN.upper().replace(",", " , ").replace("0.0", "$0.0"),
    "two files joined": CLEAN + CLEAN,
    "offsets": dated("2025-06-13 12:00:00+02:00", "2025-06-15T05:00:00.000-0500"),
    "no offset": dated("2025-06-13 10:00", "2025-06-15T10:00:00"),
    "epoch times": dated("1749808800", "1749981600000"),
    "American dates": dated("6/13/2025 10:00", "6/15/25 10:00 AM"),
    "European dates": dated("13/06/2025 10:00", "15/06/2025 10:00"),
    "the CLI's JSON": json.dumps({"SpotPriceHistory": RECORDS, "NextToken": ""}),
    "pages of it": "\n".join(json.dumps({"SpotPriceHistory": [each]}, indent=1) for each in RECORDS),
    "a list with numbers": json.dumps([each | {"SpotPrice": float(each["SpotPrice"])} for each in RECORDS]),
    "JSON Lines": "\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("form", SAME)
def test_prices_read_the_same_however_they_were_saved(save, form):
    read = readers.prices(sources.load(save("prices", SAME[form])))
    assert set(read.select("instance_type", "zone", "price", "time").iter_rows()) == {
        ("m5.large", "us-east-1a", 0.04, 1749808800),
        ("m5.large", "us-east-1a", 0.05, 1749981600),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        (CLEAN.splitlines()[0], "no records"),
        ('{"SpotPriceHistory": []}', "no records"),
        ('{"SpotPriceHistory": [{"a"', "truncated"),
        ("[" * 100_000, "recursion"),
        (CLEAN.replace("SpotPrice", "Cost"), "no column or field for price"),
        (CLEAN.replace("0.0500", "cheap"), "line 3: the price is 'cheap'"),
        (CLEAN.replace("0.0500", "-1"), "line 3: the price is '-1'"),
        (CLEAN.replace("0.0500", "0,05"), "line 3: the cell after the last column"),
        (CLEAN.replace("m5.large", "=cmd()"), "line 2: the instance type"),
        (dated("01/06/2025 10:00", "02/06/2025 10:00"), "reads two ways"),
        (dated("45821.4", "45823.4"), "line 2: the time is '45821.4'"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_is_refused_with_its_cause(ask, save, content, message):
    with pytest.raises(SpotkeeperError, match=message):
        ask("--prices", save("prices", content))


def test_a_file_that_unpacks_past_the_limit_is_refused(ask, save, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 1 << 20)
    with pytest.raises(SpotkeeperError, match="more than 1 MiB"):
        ask("--prices", save("prices.gz", gzip.compress(b" " * (2 << 20))))


def test_other_operating_systems_and_regions_are_not_mixed_in(ask, save):
    linux = [each | {"ProductDescription": "Linux/UNIX"} for each in RECORDS]
    others = [{"ProductDescription": "SUSE Linux"}, {"AvailabilityZone": "eu-west-1a"}]
    prices = save("prices.json", linux + [linux[1] | {"SpotPrice": "9"} | other for other in others])
    assert [each["price"] for each in ask("--prices", prices)["offerings"]] == [0.05]
    assert [each["price"] for each in ask("--prices", prices, "--region", "eu-west-1")["offerings"]] == [9]
    with pytest.raises(SpotkeeperError, match="cover eu-west-1, us-east-1"):
        ask("--prices", prices, "--region", "ap-south-1")


def test_on_demand_prices_of_another_region_give_no_discount(ask, save):
    listed = save("on-demand-sa-east-1.csv", "instance_type,usd_per_hour\nm5.large,0.153\n")
    advice = ask("--prices", save("prices.csv", CLEAN), "--on-demand", listed)
    assert advice["offerings"][0]["discount"] is None
    assert any("nothing for us-east-1" in note for note in advice["notes"])


def test_only_the_plain_linux_price_is_taken_from_the_price_list(ask, save):
    def product(usd, **attributes):
        plain = {"instanceType": "m5.large", "vcpu": "2", "memory": "8 GiB", "regionCode": "us-east-1"}
        terms = {"OnDemand": {"term": {"priceDimensions": {"rate": {"pricePerUnit": {"USD": usd}}}}}}
        return json.dumps({"product": {"attributes": plain | attributes}, "terms": terms})

    others = [{"tenancy": "Dedicated"}, {"operatingSystem": "Windows"}, {"regionCode": "eu-west-1"}]
    listed = save("list.json", {"PriceList": [product("0.1"), *(product("7", **other) for other in others)]})
    [offering] = ask("--prices", save("prices.csv", CLEAN), "--on-demand", listed)["offerings"]
    assert (offering["discount"], offering["memory_gib"]) == (0.5, 8)


@pytest.mark.parametrize(
    ("zone", "region"),
    [
        ("apne2-az3", "ap-northeast-2"),
        ("usgw1-az1", "us-gov-west-1"),
        ("us-gov-west-1a", "us-gov-west-1"),
        ("us-west-2-lax-1a", "us-west-2"),
    ],
)
def test_a_zone_tells_its_region(zone, region):
    assert region_of(zone) == region


def test_what_a_name_tells_agrees_with_ec2(shared):
    specs = readers.specs(sources.load(shared / "prices/describe-instance-types-2025-03.json.gz"))
    guesses = [(guessed(name), spec) for name, spec in specs.items() if spec.series != "mac"]
    assert sum(guess.vcpus is not None for guess, _ in guesses) > 600
    for guess, spec in guesses:
        assert guess.vcpus in (None, spec.vcpus), spec
        assert (guess.architecture, guess.accelerated) == (spec.architecture, spec.accelerated), spec


def test_real_files_combine(ask, shared):
    advice = ask(
        *("--prices", shared / "prices/history-c5a.2xlarge-us-east-1-2023.csv"),
        *("--on-demand", shared / "prices/on-demand-us-east-1-2026-07-20.csv"),
        *("--interruptions", shared / "prices/spot-advisor-data-2025-06.json"),
    )
    first = advice["offerings"][0]
    assert (first["zone"], first["price_per_core_hour"], first["memory_gib"]) == ("us-east-1f", 0.0193, 16)
    assert first["discount"] == pytest.approx(1 - 0.1544 / 0.308, abs=1e-6)
    assert first["interruption_band"] in readers.BANDS


def test_a_spotlake_snapshot_brings_its_own_discounts_and_bands(ask, shared):
    snapshot = shared / "prices/spotlake-snapshot-2022-07-12.csv"
    advice = ask("--prices", snapshot, "--region", "us-west-1", "--family", "r6gd.16", "--maxcpu", 64)
    [offering] = [each for each in advice["offerings"] if each["zone"] == "usw1-az1"]
    assert (offering["price"], offering["discount"], offering["interruption_band"]) == (1.1536, 0.73, "5-10%")
    assert offering["volatility"] is None
