"""The four kinds of input, each from the forms in which AWS and public archives publish it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import polars as pl

from spotkeeper.advise import cells
from spotkeeper.advise.sources import BadInput, Source, Table, from_records
from spotkeeper.advise.specs import Spec, described

TYPE = ("instancetype", "apiname", "type", "instance")
REGION = ("region", "regioncode", "regionname")
PRICE_COLUMNS = {
    "instance_type": TYPE,
    "zone": ("availabilityzone", "zone", "az", "availabilityzoneid", "zoneid", "azid"),
    "price": ("spotprice", "price", "usdperhour"),
    "time": ("timestamp", "time", "datetime", "date"),
    "product": ("productdescription", "product", "os", "operatingsystem"),
    # SpotLake's archive adds these.
    "region": REGION,
    "savings": ("savings",),
    "placement_score": ("sps",),
    "interruption_score": ("if",),
}
PRICE_REQUIRED = ("instance_type", "zone", "price", "time")
BANDS = ("<5%", "5-10%", "10-15%", "15-20%", ">20%")


def prices(source: Source) -> pl.DataFrame:
    return _prices(source.table(PRICE_COLUMNS, PRICE_REQUIRED, "SpotPriceHistory"))


def live_prices(records: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    return _prices(from_records("EC2's price history", [records], PRICE_COLUMNS, PRICE_REQUIRED))


def _prices(table: Table) -> pl.DataFrame:
    zones = cells.zones(table)
    regions = {zone: cells.region_of(zone) for zone in zones.unique()}
    products = table.cells["product"]
    linux = [name for name in products.drop_nulls().unique() if re.match(r"linux(/unix.*)?$", name, re.I)]
    return pl.DataFrame(
        {
            "instance_type": cells.instance_types(table).cast(pl.Categorical),
            "zone": zones.cast(pl.Categorical),
            "region": table.cells["region"]
            .str.to_lowercase()
            .fill_null(zones.replace_strict(regions, return_dtype=pl.String))
            .cast(pl.Categorical),
            "price": cells.dollars(table, "price"),
            "time": cells.times(table, "time"),
            "linux": products.is_null() | products.is_in(linux),
            "savings": _scores(table, "savings", "a percentage", 100) / 100,
            "placement": _scores(table, "placement_score", "1 to 10", 10),
            "band": _bands(table),
        }
    )


def _scores(table: Table, column: str, expected: str, most: int) -> pl.Series:
    # SpotLake writes -1 where it has no figure.
    known = table.cells.with_columns(pl.when(~pl.col(column).str.contains(r"^-1([.,]0)?$")).then(column))
    return cells.numbers(Table(table.name, table.unit, known), column, expected, most, unit="%")


def _bands(table: Table) -> pl.Series:
    """SpotLake scores the bands from 3.0, the calmest, down to 1.0."""
    scores = _scores(table, "interruption_score", "1.0 to 3.0", 3)
    return ((3 - scores.set(scores < 1, None)) * 2).round().cast(pl.Int8)


@contextmanager
def _shaped_like(source: Source, expected: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else error
        raise BadInput(source.name, f"expected {expected}: {cause}") from error


def _mentions(source: Source, key: str) -> bool:
    return source.is_json and re.search(rb'"%s\\?"\s*:' % key.encode(), source.data) is not None


def _listed(document: Any, wrapper: str) -> Any:
    return document.get(wrapper, [document]) if isinstance(document, dict) else document


def _products(entries: Iterable[Any]) -> Iterator[Any]:
    """GetProducts gives each product as a string of JSON, which people often decode before saving."""
    for entry in entries:
        product = msgspec.json.decode(entry) if isinstance(entry, str) else entry
        if "instanceType" in product["product"]["attributes"]:
            yield product


def specs(source: Source) -> dict[str, Spec]:
    with _shaped_like(source, "each type's vCPUs and memory"):
        if _mentions(source, "VCpuInfo"):
            found = [described(record) for record in _listed(source.json(), "InstanceTypes")]
        elif _mentions(source, "spot_advisor"):
            found = [
                Spec(name, int(spec["cores"] or 0) or None, float(spec["ram_gb"] or 0) or None)
                for name, spec in source.json()["instance_types"].items()
            ]
        elif _mentions(source, "terms"):
            products = _products(_listed(source.json(), "PriceList"))
            found = [_listed_spec(product["product"]["attributes"]) for product in products]
        else:
            found = _tabled_specs(source)
    return {spec.name: spec for spec in found}


def _listed_spec(attributes: Mapping[str, str]) -> Spec:
    memory = re.match(r"([\d.,]+) GiB", attributes["memory"])
    return Spec(
        attributes["instanceType"].strip().lower(),
        int(attributes["vcpu"]),
        float(memory[1].replace(",", "")) if memory else None,
        stated_current=attributes.get("currentGeneration") != "No",
    )


def _tabled_specs(source: Source) -> list[Spec]:
    columns = {
        "instance_type": TYPE,
        "vcpus": ("vcpus", "vcpu", "cpus", "cpu", "cores"),
        "memory": ("memorygib", "memorygb", "ramgb", "memory"),
        "architecture": ("architecture", "arch"),
        "gpus": ("gpus", "gpu"),
    }
    table = source.table(columns, ("instance_type", "vcpus", "memory"), "InstanceTypes")
    architectures = (
        table.cells["architecture"].str.to_lowercase().replace({"amd64": "x86_64", "aarch64": "arm64"})
    )
    rows = zip(
        cells.instance_types(table),
        cells.numbers(table, "vcpus", "a count", 9999, unit="vcpus?").cast(pl.Int32),
        cells.numbers(table, "memory", "GiB", 99999, unit="gi?b"),
        architectures.str.replace(r"^i386,\s*", ""),
        cells.numbers(table, "gpus", "a count", 999).ceil().cast(pl.Int32),
        strict=True,
    )
    return [Spec(name, vcpus or None, memory or None, *rest) for name, vcpus, memory, *rest in rows]


def on_demand(source: Source, region: str | None) -> dict[str, float]:
    """Dollars an hour by type. Empty if the file is for another region."""
    if _mentions(source, "terms"):
        with _shaped_like(source, "the output of `aws pricing get-products`"):
            return listed_prices(_listed(source.json(), "PriceList"), region)
    columns = {
        "instance_type": TYPE,
        "price": ("usdperhour", "ondemandprice", "ondemand", "priceperhour", "price", "usd"),
        "region": REGION,
    }
    table = source.table(columns, ("instance_type", "price"))
    named = re.search(
        rf"(?<![a-z])[a-z]{{2}}(-gov)?-(?:{'|'.join(cells.COMPASS.values())})+-\d(?!\d)", source.file_name
    )
    regions = table.cells["region"].str.to_lowercase().fill_null(named[0] if named else region or "")
    here = table.cells.with_columns(cells.instance_types(table), usd=cells.dollars(table, "price"))
    here = here.filter((regions == region) | (region is None)).drop_nulls("usd")
    differs = pl.col("usd") != pl.col("usd").first().over("instance_type")
    Table(table.name, table.unit, here).refuse(differs, "instance_type", "one price for each type")
    return dict(here.select("instance_type", "usd").iter_rows())


def listed_prices(entries: Iterable[Any], region: str | None) -> dict[str, float]:
    """The Price List also holds each type with licences, on dedicated hosts and as reservations."""
    wanted = {
        "regionCode": region,
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
        "licenseModel": "No License required",
    }
    found = {}
    for product in _products(entries):
        attributes = product["product"]["attributes"]
        if all(
            not value or _plain(attributes.get(key, value)) == _plain(value) for key, value in wanted.items()
        ):
            for term in product["terms"].get("OnDemand", {}).values():
                for dimension in term["priceDimensions"].values():
                    if (usd := float(dimension["pricePerUnit"].get("USD", 0))) > 0:
                        found[attributes["instanceType"].strip().lower()] = usd
    return found


def _plain(text: str) -> str:
    return re.sub(r"\W", "", text).lower()


def interruptions(source: Source, region: str | None) -> dict[str, int]:
    """The index into BANDS by type. Empty if the file does not cover the region."""
    if _mentions(source, "spot_advisor"):
        with _shaped_like(source, "the Spot Instance Advisor's data"):
            rates = source.json()["spot_advisor"].get(region, {}).get("Linux", {})
            return {name: range(len(BANDS)).index(int(rate["r"])) for name, rate in rates.items()}
    columns = {"instance_type": TYPE, "region": REGION, "interruption_score": ("if",)}
    try:
        table = source.table(columns, tuple(columns))
    except BadInput as error:
        raise BadInput(source.name, "expected the Spot Instance Advisor's JSON or a SpotLake CSV") from error
    found = pl.DataFrame({"type": cells.instance_types(table), "band": _bands(table)})
    found = found.filter(table.cells["region"].str.to_lowercase().eq_missing(region)).drop_nulls()
    return dict(found.group_by("type").max().iter_rows())


def carries_specs(source: Source) -> bool:
    return _mentions(source, "spot_advisor") or _mentions(source, "terms")
