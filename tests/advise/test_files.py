import gzip
import json
from functools import partial

import pytest
from xopen import xopen

from spotkeeper.advise import archive, readers, sources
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
    "UTF-16 with no byte order mark": CLEAN.encode("utf-16-le"),
    "UTF-32": json.dumps(RECORDS).encode("utf-32"),
    "a title in a Windows code page": ("Prix de l'été\n" + CLEAN).encode("cp1252"),
    "a title that names many columns": "type,region,os,savings,sps\n" + CLEAN,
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
    "dotted dates": dated("13.06.2025 10:00", "15.06.25 10:00"),
    "dotted and American dates": dated("13.06.2025 10:00", "06/15/2025 10:00"),
    "named months": dated("Fri 13 Jun 2025 10:00:00 GMT", '"Jun 15, 2025 12:00 GMT+2"'),
    "the CLI's JSON": json.dumps({"SpotPriceHistory": RECORDS, "NextToken": ""}),
    "pages of it": "\n".join(json.dumps({"SpotPriceHistory": [each]}, indent=1) for each in RECORDS),
    "a list with numbers": json.dumps([each | {"SpotPrice": float(each["SpotPrice"])} for each in RECORDS]),
    "the public archive's form": "".join(
        f"{zone}\t{name}\tLinux/UNIX\t{price}\t{time}\n" for name, zone, price, time in LINES
    ),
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
        (dated("13/06/2025 10:00", "06/15/2025 10:00"), "line 2: .* reads two ways"),
        (dated("01.06.2025", "06/07/2025"), "line 3: .* reads two ways"),
        (dated("06.07.2025", "06.13.2025"), "line 3: the time is '06.13.2025'"),
        (CLEAN + "type,type", "line 4: the instance type is 'type'"),
        (json.dumps([RECORDS[0] | {"SpotPrice": {"USD": 1}}]), "record 1: the price is"),
        (json.dumps([RECORDS[0] | {"SpotPrice": 10**40}]), "record 1: the price is '1000"),
        (dated("25-06-13 10:00", "25-06-15 10:00"), "reads two ways"),
        (dated("2025-06-13 10:00 CST", "2025-06-15 10:00 CST"), "line 2: the time is '2025-06-13 10:00 CST'"),
        (dated("June 2025", "July 2025"), "line 2: the time is 'June 2025'"),
        (dated("10:00", "11:00"), "line 2: the time is '10:00'"),
        (dated("45821.4", "45823.4"), "line 2: the time is '45821.4'"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_is_refused_with_its_cause(ask, save, content, message):
    with pytest.raises(SpotkeeperError, match=message):
        ask("--prices", save("prices", content))


@pytest.mark.parametrize(
    "dates",
    [
        ("01/06/2025", "15/06/2025"),
        ("6/1/2025", "6/15/2025"),
        ("01.06.2025", "02.06.2025"),
        ("2025/06/01", "15/06/2025"),
    ],
)
def test_one_plain_date_settles_the_order_of_the_others(save, dates):
    assert readers.prices(sources.load(save("prices", dated(*dates))))["time"][0] == 1748736000


def test_a_file_that_a_browser_unpacked_is_read_whatever_its_name(save):
    assert sources.load(save("prices.csv.gz", CLEAN)).text == CLEAN


def test_advisor_data_without_its_types_says_what_it_lacks(save):
    with pytest.raises(SpotkeeperError, match="no 'instance_types'"):
        readers.specs(sources.load(save("advisor.json", {"spot_advisor": {}})))


def test_a_file_that_unpacks_past_the_limit_is_refused(save):
    with pytest.raises(SpotkeeperError, match="more than 1 MiB"):
        sources.load(save("prices.gz", gzip.compress(b" " * (2 << 20))), max_bytes=1 << 20)


@pytest.mark.parametrize(("start", "record"), [(CLEAN, "\n"), (CLEAN, "\r"), ("[", "{},")])
def test_a_small_file_of_very_many_records_is_refused_before_it_fills_the_memory(start, record):
    with pytest.raises(SpotkeeperError, match="more than 8,000,000 records"):
        readers.prices(sources.InputFile("prices", start + record * (sources.MAX_RECORDS + 1)))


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


def test_prices_of_no_known_region_still_get_their_discount(ask, save):
    prices = save("prices.csv", CLEAN.replace("us-east-1a", "a"))
    listed = save("list.csv", "type,price\nm5.large,0.1")
    rates = save("rates.csv", "type,region,if\nm5.large,us-east-1,3")
    [offering] = ask("--prices", prices, "--on-demand", listed, "--interruptions", rates)["offerings"]
    assert (offering["discount"], offering["interruption_band"]) == (0.5, None)


def test_only_the_plain_linux_price_is_taken_from_the_price_list(ask, save):
    def product(usd, **attributes):
        plain = {"instanceType": "m5.large", "vcpu": "2", "memory": "8 GiB", "regionCode": "us-east-1"}
        terms = {"OnDemand": {"term": {"priceDimensions": {"rate": {"pricePerUnit": {"USD": usd}}}}}}
        return json.dumps({"product": {"attributes": plain | attributes}, "terms": terms})

    others = [{"tenancy": "Dedicated"}, {"operatingSystem": "Windows"}, {"regionCode": "eu-west-1"}]
    plain = product("0.1", marketoption="On-Demand", preInstalledSw="N/A")
    listed = save("list.json", {"PriceList": [plain, *(product("7", **other) for other in others)]})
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


def test_the_public_archive_is_read_as_published(ask, tmp_path):
    with xopen(tmp_path / "2025-06.tsv.zst", "w") as month:
        month.write("use1-az1\tm5.large\tLinux/UNIX\t0.040000\t2025-06-13T10:00:00+00:00\n")
        month.write("use1-az1\tm5.large\tWindows\t0.140000\t2025-06-13T11:00:00+00:00\n")
    [offering] = ask("--prices", tmp_path / "2025-06.tsv.zst")["offerings"]
    assert (offering["zone"], offering["price"]) == ("use1-az1", 0.04)


ARCHIVED = "{}-az1\tm5.large\t{}\t0.040000\t2025-06-13T10:00:00+00:00\n"


@pytest.mark.parametrize("between", [",", ";", '"\t"', " \t "])
def test_the_archive_is_read_when_it_was_saved_again(ask, save, between):
    ends = '"' * ('"' in between)
    row = ends + ARCHIVED.format("use1", "Linux/UNIX").strip().replace("\t", between) + ends
    assert [each["price"] for each in ask("--prices", save("month.csv", row))["offerings"]] == [0.04]


@pytest.mark.parametrize(("region", "zones"), [(None, ["euw1", "use1"]), ("eu-west-1", ["euw1"])])
def test_a_month_too_large_to_hold_is_read_for_linux_and_the_region(save, region, zones):
    others = ARCHIVED.format("use1", "Red Hat Enterprise Linux") * 120_000
    month = "".join(others + ARCHIVED.format(zone, "Linux/UNIX") for zone in ("euw1", "use1"))
    path = save("month.tsv.gz", gzip.compress(month.encode(), 1))
    source = sources.load(path, max_bytes=1 << 20, sift=partial(archive.thinned, region=region))
    assert source.text == "".join(ARCHIVED.format(zone, "Linux/UNIX") for zone in zones)
    with pytest.raises(SpotkeeperError, match="no Linux price for eu-west-2"):
        sources.load(path, sift=partial(archive.thinned, region="eu-west-2"))


def test_prices_of_another_region_than_the_configured_one_say_so(ask, save, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    notes = ask("--prices", save("prices.csv", CLEAN))["notes"]
    assert "No price is for your region, eu-west-1. These are for us-east-1." in notes


@pytest.mark.parametrize("output", ["table", "csv", "tags"])
def test_no_file_drives_the_terminal(run, save, output):
    live, size = "\x1b]0;title", {"VCpuInfo": {"DefaultVCpus": 2}, "MemoryInfo": {"SizeInMiB": 8192}}
    odd = {"ProcessorInfo": {"SupportedArchitectures": [live]}, "GpuInfo": {"Gpus": [{"Name": live}]}}
    types = save("types.json", [size | odd | {"InstanceType": "m5.large"}, size | {"InstanceType": live}])
    prices = save("prices.json", [each | {"Region": live} for each in RECORDS])
    out = run("--prices", prices, "--types", types, "-o", output).output
    assert "]0;title" in out and "\x1b" not in out


def test_the_table_keeps_to_the_columns_that_are_asked_for_in_a_pipe(run, save, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = run("--prices", save("prices.csv", CLEAN)).stdout.splitlines()
    assert max(len(line) for line in lines if not line.startswith("note: ")) <= 80


def test_the_instance_table_of_ec2instances_is_read_as_published(save):
    table = sources.load(
        save(
            "instances.csv",
            "Name,API Name,Instance Memory,vCPUs,Arch,Linux On Demand cost\n"
            "M6G Large,m6g.large,8.0 GiB,2 vCPUs,64-bit,$0.0770 hourly\n"
            "T3 Small,t3.small,2.0 GiB,2 vCPUs for a 4h 48m burst,64-bit,$0.0208 hourly\n"
            "C1 Medium,c1.medium,1.7 GiB,2 vCPUs,32/64-bit,unavailable\n",
        )
    )
    read = [(each.name, each.vcpus, each.architecture) for each in readers.specs(table).values()]
    assert read == [("m6g.large", 2, "arm64"), ("t3.small", 2, "x86_64"), ("c1.medium", 2, "x86_64")]
    assert readers.on_demand(table, None) == {"m6g.large": 0.077, "t3.small": 0.0208}


def test_a_formula_in_a_file_reaches_the_spreadsheet_as_text(run, history, save):
    types = save("types.csv", "type,vcpus,memory,arch\nm5.large,2,8,=1+1\n")
    out = run("--prices", history(("m5.large", "a", 0.04, 0)), "--types", types, "-o", "csv").stdout
    assert ",'=1+1," in out
