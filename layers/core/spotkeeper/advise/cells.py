"""Text cells as numbers, names and times. A cell that could mean two things stops the run."""

import re
from datetime import UTC, datetime

import polars as pl

from spotkeeper.advise.sources import Table

UNKNOWN = ["n/a", "na", "nan", "null", "none", "unknown", "-", "#n/a"]
REGION = r"[a-z]{2,4}(?:-[a-z]+){1,2}-\d+"
COMPASS = {"n": "north", "s": "south", "e": "east", "w": "west", "c": "central"}
# A time outside these years is a misread: a two-digit year, or a spreadsheet's count of days.
EARLIEST, LATEST = datetime(2009, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
CLOCKS = [" %H:%M:%S%.f%#z", " %H:%M:%S%.f", " %H:%M%#z", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""]
PLAIN_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%a, %d %b %Y"]


def numbers(table: Table, column: str, expected: str, most: float, unit: str = r"\$|usd") -> pl.Series:
    text = table.cells[column]
    values = text.cast(pl.Float64, strict=False).fill_nan(None)
    if values.null_count() > text.null_count():
        text = text.str.to_lowercase()
        text = text.set(text.is_in(UNKNOWN), None).str.replace_all(rf"{unit}|\s|^'", "")
        if most >= 1000:
            table.refuse(text.str.contains(r"^[1-9]\d?,\d{3}$"), column, f"{expected}, without the comma")
        values = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    table.refuse(text.is_not_null() & ~values.is_between(0, most).fill_null(False), column, expected)
    return values


def dollars(table: Table, column: str) -> pl.Series:
    """Feeds write 0 where they have no price, and it must not pass for the cheapest."""
    values = numbers(table, column, "US dollars an hour, such as 0.0416", 999)
    return values.set(values == 0, None)


def _names(table: Table, column: str, pattern: str, expected: str) -> pl.Series:
    names = table.cells[column].str.to_lowercase()
    distinct = names.unique()
    if not distinct.str.contains(pattern).fill_null(False).all():
        table.refuse(~names.str.contains(pattern).fill_null(False), column, expected)
    return names


def instance_types(table: Table) -> pl.Series:
    return _names(table, "instance_type", r"^[a-z][a-z0-9-]*\.[a-z0-9-]+$", "a name such as m5.large")


def zones(table: Table) -> pl.Series:
    return _names(table, "zone", r"^[a-z][a-z0-9-]*$", "a name such as us-east-1a, or an id such as use1-az1")


def region_of(zone: str) -> str | None:
    if name := re.match(REGION, zone):
        return name[0]
    if zone_id := re.match(r"([a-z]{2})(g?)([nsewc]{1,2})(\d+)-", zone):
        area, government, direction, number = zone_id.groups()
        return f"{area}{'-gov' if government else ''}-{''.join(COMPASS[c] for c in direction)}-{number}"
    return None


def times(table: Table, column: str) -> pl.Series:
    """Seconds since 1970. A time without an offset is in UTC."""
    text = table.cells[column]
    values = _parse(text, ["%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f%#z"])
    if values.has_nulls():
        text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(UTC|GMT)$", "")
        epoch = text.cast(pl.Float64, strict=False)
        values = values.fill_null(_plausible(epoch)).fill_null(_plausible(epoch / 1000))
        values = _parse(text, [date + clock for date in PLAIN_DATES for clock in CLOCKS], values)
    if values.has_nulls():
        month_first, day_first = (
            _parse(text, [order + year + clock for year in ("%Y", "%y") for clock in CLOCKS], values)
            for order in ("%m/%d/", "%d/%m/")
        )
        if month_first.null_count() == day_first.null_count():
            table.refuse(month_first != day_first, column, "year-month-day, as this date reads two ways")
        values = min(month_first, day_first, key=pl.Series.null_count)
    table.refuse(values.is_null(), column, "a time such as 2025-06-30T14:00:00Z")
    return values


def _parse(text: pl.Series, formats: list[str], values: pl.Series | None = None) -> pl.Series:
    values = (
        pl.Series(text.name, dtype=pl.Float64).extend_constant(None, len(text)) if values is None else values
    )
    for form in formats:
        unread = text.filter(values.is_null())
        if unread.is_empty():
            break
        # A failed parse is slow, so a form has to fit a sample before it is tried on every row.
        if _read(unread.gather_every(len(unread) // 200 + 1), form).is_not_null().any():
            values = values.fill_null(_read(text, form))
    return values


def _read(text: pl.Series, form: str) -> pl.Series:
    parsed = text.str.to_datetime(form, time_zone="UTC", time_unit="ms", strict=False)
    return _plausible(parsed.dt.epoch("ms") / 1000)


def _plausible(seconds: pl.Series) -> pl.Series:
    return seconds.set(~seconds.is_between(EARLIEST.timestamp(), LATEST.timestamp()).fill_null(False), None)
