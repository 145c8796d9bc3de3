"""The four kinds of input, each from the forms in which AWS and public archives publish it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from spotkeeper.advise import archive, cells
from spotkeeper.advise.cells import BadInput, Sheet
from spotkeeper.advise.sources import InputFile, from_records
from spotkeeper.advise.specs import ARCHITECTURES, Spec, described
from spotkeeper.aws.prices import parse_on_demand_prices, parse_products
from spotkeeper.values import Json

TYPE = ("instancetype", "apiname", "type", "instance")
REGION = ("region", "regioncode", "regionname")
REGION_IN_NAME = rf"(?<![a-z])[a-z]{{2}}(-gov)?-(?:{'|'.join(cells.COMPASS.values())})+-\d(?!\d)"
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


def prices(source: InputFile) -> pl.DataFrame:
    if heading := archive.heading_for(source.text):
        source = source.under(heading)
    return _prices(source.sheet(PRICE_COLUMNS, PRICE_REQUIRED, "SpotPriceHistory"))


def live_prices(batches: Iterable[list[Json]]) -> pl.DataFrame:
    return _prices(from_records("EC2's price history", batches, PRICE_COLUMNS, PRICE_REQUIRED))


def _prices(sheet: Sheet) -> pl.DataFrame:
    zones = cells.names(sheet, "zone")
    regions = {zone: cells.region_of(zone) for zone in zones.unique()}
    products = sheet.cells["product"]
    linux = [name for name in products.drop_nulls().unique() if re.match(r"linux(/unix.*)?$", name, re.I)]
    return pl.DataFrame(
        {
            "instance_type": cells.names(sheet, "instance_type"),
            "zone": zones,
            "region": _regions(sheet).fill_null(zones.replace_strict(regions, return_dtype=pl.Categorical)),
            "price": cells.dollars(sheet, "price"),
            "time": cells.times(sheet, "time"),
            "linux": products.is_null() | products.is_in(linux),
            "stated_discount": _scores(sheet, "savings", "a percentage", 100) / 100,
            "placement": _scores(sheet, "placement_score", "1 to 10", 10),
            "band": _bands(sheet),
        }
    )


def _regions(sheet: Sheet) -> pl.Series:
    return sheet.cells["region"].str.to_lowercase().cast(pl.Categorical)


def _scores(sheet: Sheet, column: str, expected: str, most: int) -> pl.Series:
    # SpotLake writes -1 where it has no figure.
    known = sheet.cells.with_columns(pl.when(~pl.col(column).str.contains(r"^-1([.,]0)?$")).then(column))
    return cells.numbers(replace(sheet, cells=known), column, expected, most, unit="%")


def _bands(sheet: Sheet) -> pl.Series:
    """SpotLake scores the bands from 3.0, the calmest, down to 1.0."""
    scores = _scores(sheet, "interruption_score", "1.0 to 3.0", 3)
    return ((3 - scores.set(scores < 1, None)) * 2).round().cast(pl.Int8)


def _mentions(source: InputFile, key: str) -> bool:
    return source.is_json and re.search(rf'"{key}\\?"\s*:', source.text) is not None


def _listed(source: InputFile, wrapper: str) -> Any:
    document = msgspec.json.decode(source.text)
    return document.get(wrapper, [document]) if isinstance(document, dict) else document


def specs(source: InputFile) -> dict[str, Spec]:
    with source.expecting("each type's vCPUs and memory"):
        if _mentions(source, "VCpuInfo"):
            found = [described(record) for record in _listed(source, "InstanceTypes")]
        elif _mentions(source, "spot_advisor"):
            found = [
                Spec(name, int(spec["cores"] or 0) or None, float(spec["ram_gb"] or 0) or None)
                for name, spec in msgspec.json.decode(source.text)["instance_types"].items()
            ]
        elif _mentions(source, "terms"):
            products = parse_products(_listed(source, "PriceList"))
            found = [_listed_spec(product["product"]["attributes"]) for product in products]
        else:
            found = _row_specs(source)
    return {spec.name: spec for spec in found}


def _listed_spec(attributes: Mapping[str, str]) -> Spec:
    memory = re.match(r"([\d.,]+) GiB", attributes["memory"])
    return Spec(
        attributes["instanceType"].strip().lower(),
        int(attributes["vcpu"]),
        float(memory[1].replace(",", "")) if memory else None,
        stated_current=attributes.get("currentGeneration") != "No",
    )


def _row_specs(source: InputFile) -> list[Spec]:
    columns = {
        "instance_type": TYPE,
        "vcpus": ("vcpus", "vcpu", "cpus", "cpu", "cores"),
        "memory": ("memorygib", "memorygb", "ramgb", "memory", "instancememory"),
        "architecture": ("architecture", "arch"),
        "gpus": ("gpus", "gpu"),
    }
    sheet = source.sheet(columns, ("instance_type", "vcpus", "memory"), "InstanceTypes")
    rows = zip(
        cells.names(sheet, "instance_type"),
        cells.numbers(sheet, "vcpus", "a count", 9999, unit="vcpus?.*").cast(pl.Int32),
        cells.numbers(sheet, "memory", "GiB", 99999, unit="gi?b"),
        sheet.cells["architecture"].str.to_lowercase().str.replace(r"^i386,\s*", "").replace(ARCHITECTURES),
        cells.numbers(sheet, "gpus", "a count", 999).ceil().cast(pl.Int32),
        strict=True,
    )
    return [Spec(name, vcpus or None, memory or None, *rest) for name, vcpus, memory, *rest in rows]


def on_demand(source: InputFile, region: str | None) -> dict[str, float]:
    """Dollars an hour by type. Empty if the file is for another region."""
    if _mentions(source, "terms"):
        with source.expecting("the output of `aws pricing get-products`"):
            return parse_on_demand_prices(_listed(source, "PriceList"), region)
    columns = {
        "instance_type": TYPE,
        "price": (
            "usdperhour",
            "ondemandprice",
            "ondemand",
            "linuxondemandcost",
            "priceperhour",
            "price",
            "usd",
        ),
        "region": REGION,
    }
    sheet = source.sheet(columns, ("instance_type", "price"))
    named = re.search(REGION_IN_NAME, Path(source.name).name)
    here = sheet.cells.with_columns(cells.names(sheet, "instance_type"), usd=cells.dollars(sheet, "price"))
    if region:
        here = here.filter(_regions(sheet).fill_null(named[0] if named else region) == region)
    here = here.drop_nulls("usd")
    differs = pl.col("usd") != pl.col("usd").first().over("instance_type")
    replace(sheet, cells=here).refuse(differs, "instance_type", "one price for each type")
    return dict(here.select("instance_type", "usd").iter_rows())


def interruptions(source: InputFile, region: str | None) -> dict[str, int]:
    """The index into BANDS by type. Empty if the file does not cover the region."""
    if _mentions(source, "spot_advisor"):
        with source.expecting("the Spot Instance Advisor's data"):
            rates = msgspec.json.decode(source.text)["spot_advisor"].get(region, {}).get("Linux", {})
            return {name: range(len(BANDS)).index(int(rate["r"])) for name, rate in rates.items()}
    columns = {"instance_type": TYPE, "region": REGION, "interruption_score": ("if",)}
    try:
        sheet = source.sheet(columns, tuple(columns))
    except BadInput as error:
        raise BadInput(source.name, "expected the Spot Instance Advisor's JSON or a SpotLake CSV") from error
    found = pl.DataFrame({"type": cells.names(sheet, "instance_type"), "band": _bands(sheet)})
    found = found.filter(_regions(sheet).is_in([region], nulls_equal=True)).drop_nulls()
    return dict(found.group_by("type").max().iter_rows())


def carries_specs(source: InputFile) -> bool:
    return _mentions(source, "spot_advisor") or _mentions(source, "terms")
