"""The period that `--since` and `--until` ask for."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from spotkeeper.errors import SpotkeeperError
from spotkeeper.history.model import KEPT_DAYS
from spotkeeper.history.policy import recent_days
from spotkeeper.report import words
from spotkeeper.report.model import Period
from spotkeeper.values import DAY, HOUR

_UNITS = {
    name: seconds
    for names, seconds in (
        ("s sec second", 1),
        ("min minute", 60),
        ("h hr hour", HOUR),
        ("d day", DAY),
        ("w wk week", 7 * DAY),
        ("mo mon month", 30 * DAY),
        ("q quarter", 91 * DAY),
        ("y yr year", 365 * DAY),
    )
    for name in names.split()
}
_TERM = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)[\s,]*(?:and\s+)?")
_EXPECTED = "expected a length such as 30d, 12h, 2w or 3mo, or a date such as 2026-12-01 or 2026-12"


class BadPeriod(SpotkeeperError):
    pass


def period_of(since: str, until: str | None, now: float) -> Period:
    """Beyond the last week history is kept by the day, so an older end moves back to its midnight."""
    start = _moment("--since", since, now)
    end = now if until is None else min(now, _moment("--until", until, now))
    if start >= end:
        limit = "in the past" if start >= now else f"before --until {until!r}"
        raise BadPeriod(f"--since {since!r} is not {limit}")
    oldest, exact = (now // DAY - KEPT_DAYS) * DAY, recent_days(now)[0] * DAY
    if end <= oldest:
        raise BadPeriod(f"--until {until!r} is too long ago: history goes back to {words.date(oldest)}")
    start, end = (at if at >= exact else at // DAY * DAY for at in (max(start, oldest), end))
    return Period(start=start, end=end if end > start else start + DAY)


def _moment(option: str, typed: str, now: float) -> float:
    text = " ".join(typed.lower().split())
    if text in (named := {"now": now, "today": now // DAY * DAY, "yesterday": (now // DAY - 1) * DAY}):
        return named[text]
    if (at := _date(text)) is not None:
        return at
    if (length := _length(text)) is not None:
        return now - length
    raise BadPeriod(f"{option} {typed!r} {_fault(text)}")


def _date(text: str) -> float | None:
    """With the year first, and in UTC unless it says otherwise."""
    if found := re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?)([ t].*)?)?", text.removesuffix(" utc")):
        year, month, day, time = found.groups("")
        text = f"{year}-{month:0>2}-{day or 1:0>2}{time}"
    with suppress(ValueError):
        at = datetime.fromisoformat(text.upper())
        return at.replace(tzinfo=at.tzinfo or UTC).timestamp()
    return None


def _length(text: str) -> float | None:
    text = re.sub(r"^(now ?-|-|(the )?(last|past) )| ago$", "", text).strip()
    text = re.sub(r"^(an? |one )?(?=[a-z]{3,}$)", "1", text)
    text = re.sub(r"(?<=\dh)(\d+)m\b", r"\1min", text)  # after hours, m cannot be months
    terms = [(n, _UNITS.get(unit) or _UNITS.get(unit.removesuffix("s"))) for n, unit in _TERM.findall(text)]
    if not terms or _TERM.sub("", text) or not all(unit for _, unit in terms):
        return None
    return sum(float(n) * (unit or 0) for n, unit in terms)


def _fault(text: str) -> str:
    if re.fullmatch(r"\d{1,3}", text):
        return f"has no unit: write {text}d for days, or {text}h for hours"
    if found := re.fullmatch(r"(\d+) ?m", text):
        return f"could be minutes or months: write {found[1]}min or {found[1]}mo"
    if re.fullmatch(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}", text):
        return "could have the day or the month first: write it as YYYY-MM-DD"
    if re.fullmatch(r"\d{4}[-/.]\d\d?([-/.]\d\d?)?", text):
        return "is not a date of the calendar: write it as YYYY-MM-DD"
    return f"cannot be read: {_EXPECTED}"
