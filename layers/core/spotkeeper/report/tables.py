"""A report in words and rows, which the terminal and the page both show."""

import re
from collections import Counter
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from spotkeeper.capacity.model.groups import OTHER_NODES
from spotkeeper.history.model import Entry
from spotkeeper.names import familiar
from spotkeeper.report import words
from spotkeeper.report.model import DepartureCounts, Figure, PoolRow, Report, WorkloadRow
from spotkeeper.report.policy.departures import is_interruption


class Headline(NamedTuple):
    title: str
    value: str
    figure: Figure


class Row(NamedTuple):
    name: str  # the user's text, of any length
    detail: str
    cells: Sequence[str]


class TextTable(NamedTuple):
    title: str
    headings: Sequence[str]  # the first is the name's
    rows: Sequence[Row]
    caption: str = ""


def span(report: Report) -> str:
    return f"{words.moment(report.period.start)} to {words.moment(report.period.end)} UTC"


def headlines(report: Report) -> list[Headline]:
    figures = report.figures
    shown: list[tuple[str, Figure, Callable[[float | None], str]]] = [
        ("Interruptions", figures.interruptions, words.number),
        ("Workloads hit", figures.workloads_hit, words.number),
        ("Time down", figures.seconds_down, words.seconds),
        ("Outages avoided", figures.outages_avoided, words.number),
        ("Spot saved", figures.spot_saved, words.dollars),
        ("Headroom cost", figures.headroom_cost, words.dollars),
        ("spotkeeper cost", figures.stack_cost, words.dollars),
        ("On fallback", figures.fallback_hours, words.hours),
    ]
    return [Headline(title, _least(spell(each.value), each.at_least), each) for title, each, spell in shown]


def tables(report: Report, most: int) -> list[TextTable]:
    """Those that have rows, each with no more than so many."""
    kinds = {
        "Interruptions": report.interruptions,
        "Drills": report.drills,
        "Other departures": report.other_departures,
    }
    latest = [each for each in reversed(report.departures) if each.drill or is_interruption(each)]
    names = _pool_names({*(row.name for row in report.pools), *(each.pool for each in latest)})
    found = [
        TextTable(
            "Nodes that went",
            ("Kind", "Nodes", "No loss", "Some loss", "Unknown", "Outages", "Avoided"),
            [_kind(name, tally) for name, tally in kinds.items() if tally],
            "Other departures are scale-ins, failures, maintenance and spotkeeper's own moves.",
        ),
        TextTable(
            "Workloads hit by interruptions",
            ("Workload", "Times", "Short", "Down", "Killed", "Unfinished"),
            [_workload(row) for row in report.workloads[:most]],
            "Short: fewer Ready pods than before. Down: none. Killed and unfinished count pods."
            + _more(report.workloads, most),
        ),
        TextTable(
            "Pools",
            ("Pool", "Protected", "Interruptions", "Fallback", "Saved", "Headroom"),
            [_pool(row, names[row.name]) for row in report.pools[:most]],
            _more(report.pools, most).strip(),
        ),
        TextTable(
            "Latest interruptions and drills",
            ("Node", "Notice (UTC)", "Workloads hit", "Outages"),
            [_departure(entry, names[entry.pool]) for entry in latest[:most]],
            _more(latest, most).strip(),
        ),
    ]
    return [table for table in found if table.rows]


def _pool_names(pools: Set[str]) -> dict[str, str]:
    """Clusters often have node groups of the same name, which the start of EKS's id then tells apart."""
    uses = Counter(map(familiar, pools))

    def name(pool: str) -> str:
        if pool.endswith(OTHER_NODES):
            return f"nodes of no pool in {pool.removesuffix(OTHER_NODES)}"
        own = familiar(pool)
        return own if own == pool or uses[own] == 1 else f"{own} ({pool.split('-')[-5]})"

    return {pool: name(pool) for pool in pools}


def _least(value: str, at_least: bool) -> str:
    """No figure is both under one bound and over it, so a floor that is too small to show is 0."""
    return re.sub(r"<(\$?)[\d.]+", r"\g<1>0", value) + "+" if at_least else value


def _more(rows: Sequence[object], most: int) -> str:
    return f" The JSON has {len(rows) - most:,} more." * (len(rows) > most)


def _kind(name: str, tally: DepartureCounts) -> Row:
    nodes = (tally.nodes, tally.harmless, tally.harmful, tally.unknown)
    outages = (each if tally.is_seen else None for each in (tally.outages, tally.outages_avoided))
    return Row(name, "", [words.number(each) for each in (*nodes, *outages)])


def _workload(row: WorkloadRow) -> Row:
    times = [_least(words.seconds(x), row.at_least and x > 0) for x in (row.seconds_short, row.seconds_down)]
    cells = [
        words.number(row.times),
        *times,
        words.number(row.pods_killed),
        words.number(row.jobs_unfinished),
    ]
    return Row(f"{row.namespace}/{row.name}", f"{row.kind} in {row.cluster}", cells)


def _pool(row: PoolRow, name: str) -> Row:
    counts = (
        words.hours(row.protected_hours),
        words.number(row.interruptions),
        words.hours(row.fallback_hours),
    )
    cells = [*counts, words.dollars(row.spot_saved), words.dollars(row.headroom_cost)]
    detail = f"unprotected in dry-run for {words.hours(row.dry_run_hours)}" if row.dry_run_hours else ""
    return Row(name, detail, cells)


def _departure(entry: Entry, pool: str) -> Row:
    lost = (None, None) if entry.lost is None else (entry.lost.count, entry.lost.outages)
    name = entry.instance_id + " (drill)" * entry.drill
    return Row(name, pool, [words.moment(entry.at), *map(words.number, lost)])
