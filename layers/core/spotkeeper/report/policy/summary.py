"""A period's days as a report. What was not watched, or could not be priced, is unknown and never 0."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce

from spotkeeper.capacity.model.groups import OTHER_NODES
from spotkeeper.history.model import Day, Entry, Usage
from spotkeeper.losses import MOST_LISTED
from spotkeeper.report import words
from spotkeeper.report.model import Basis, DayRow, Figure, Figures, Period, PoolRow, Report
from spotkeeper.report.policy import costs, departures
from spotkeeper.values import DAY, HOUR, some

WHOLE = 0.995  # of a period: a late audit or two is no gap worth a note


def report_of(stack: str, region: str, period: Period, days: Iterable[Day], under_way: int = 0) -> Report:
    """`days` include those after the period on which its departures may have closed."""
    sums = _Sums(period, sorted(days, key=lambda day: day.number))
    drills = [each for each in sums.entries if each.drill]
    others = [each for each in sums.entries if not (each.drill or departures.is_interruption(each))]
    return Report(
        stack=stack,
        region=region,
        period=period,
        covered=sums.covered,
        notes=(*_coverage_notes(sums), *_notes(sums, under_way)),
        figures=_figures(sums),
        interruptions=sums.tally if sums.watched else None,
        drills=departures.tally(drills) if sums.watched or drills else None,
        other_departures=departures.tally(others) if sums.watched or others else None,
        workloads=tuple(sums.workloads),
        pools=tuple(_pool_rows(sums)),
        days=tuple(_day_rows(sums)),
        departures=tuple(sums.entries),
    )


class _Sums:
    def __init__(self, period: Period, days: Sequence[Day]) -> None:
        self.period, self.entries = period, departures.entries_in(period, days)
        self.days = [day for day in days if day.hours and _hours_in(period, day.number) > 0]
        self.hours = sum(day.hours for day in self.days)
        self.covered = min(1, round(self.hours * HOUR / (period.end - period.start), 6))
        self.interruptions = list(filter(departures.is_interruption, self.entries))
        self.tally, self.hits = departures.tally(self.interruptions), departures.hits_of(self.interruptions)
        self.workloads = departures.workload_rows(self.hits)
        self.pools: dict[str, Usage] = {}
        for name, usage in (each for day in self.days for each in day.pools.items()):
            self.pools[name] = self.pools.get(name, Usage()).plus(usage)
        self.usage = _total(self.pools.values())

    @cached_property
    def watched(self) -> bool:
        return bool(self.interruptions) or any(map(_is_watched, self.days))

    @cached_property
    def unlisted(self) -> int:
        """The interruptions that hit more workloads than a departure names."""
        return sum(x.lost.count > len(x.lost.workloads) for x in self.interruptions if x.lost)


def _total(usages: Iterable[Usage]) -> Usage:
    return reduce(Usage.plus, usages, Usage())


def _hours_in(period: Period, day: int) -> float:
    return (min(period.end, (day + 1) * DAY) - max(period.start, day * DAY)) / HOUR


def _is_watched(day: Day) -> bool:
    return day.all_nodes or any(each.live_hours for each in day.pools.values())


def _if_live(usage: Usage, value: float) -> float | None:
    return round(value, 4) if usage.live_hours else None


def _in_node_hours(usage: Usage) -> str:
    hours = _if_live(usage, usage.fallback_node_hours)
    return "" if hours is None else f": {words.number(hours)} node-hours"


def _if_priced(usage: Usage, value: float, unpriced: bool = False) -> float | None:
    """A sum of nothing proves nothing while a price is missing."""
    return _if_live(usage, value) if value or not (unpriced or usage.unpriced_hours) else None


def _figures(sums: _Sums) -> Figures:
    usage, tally = sums.usage, sums.tally
    unpriced = bool(usage.unpriced_hours) or any(day.all_nodes for day in sums.days)
    seen = sums.watched and tally.is_seen
    partly = seen and bool(tally.unknown or sums.unlisted)
    saved, headroom = (_if_priced(usage, each, unpriced) for each in (usage.saved, usage.headroom_cost))
    outages = f": {words.counted(tally.outages, 'outage')}" * bool(tally.outages)
    return Figures(
        interruptions=Figure(
            value=tally.nodes if sums.watched else None,
            basis=Basis.MEASURED,
            how="Protected nodes that EC2 took back. Drills are counted apart.",
        ),
        workloads_hit=Figure(
            value=len(sums.workloads) if seen else None,
            at_least=partly,
            basis=Basis.MEASURED,
            how="Those that an interruption left short of Ready pods, or whose work it cut off.",
        ),
        seconds_down=Figure(
            value=round(sum(row.seconds_down for row in sums.workloads), 1) if seen else None,
            at_least=partly or any(row.at_least and row.seconds_down for row in sums.workloads),
            basis=Basis.MEASURED,
            how=f"Time with no Ready pod at all, added up over those workloads{outages}.",
        ),
        outages_avoided=Figure(
            value=tally.outages_avoided if seen else None,
            basis=Basis.ESTIMATED,
            how="Times that a workload had all its pods on an interrupted node and kept one Ready "
            "throughout. A plain drain stops them first.",
        ),
        fallback_hours=Figure(
            value=_if_live(usage, usage.fallback_hours),
            basis=Basis.ESTIMATED,
            how=f"Time with more on-demand than declared, added up over the pools{_in_node_hours(usage)}. "
            "Sampled every 15 minutes.",
        ),
        spot_saved=Figure(
            value=saved,
            at_least=unpriced and saved is not None,
            basis=Basis.ESTIMATED,
            how="On-demand list price less spot price, in protected pools, headroom left out. "
            "It ignores Savings Plans and discounts.",
        ),
        headroom_cost=Figure(
            value=headroom,
            at_least=unpriced and headroom is not None,
            basis=Basis.ESTIMATED,
            how="The spare nodes that each pool asks for, at its average node's price.",
        ),
        stack_cost=Figure(
            value=round(costs.stack_cost(sums.hours, usage, sums.entries), 4) if sums.hours else None,
            basis=Basis.ESTIMATED,
            how="Lambda, CloudWatch and DynamoDB for these pools and departures, at us-east-1 list prices.",
        ),
    )


def _coverage_notes(sums: _Sums) -> Iterator[str]:
    if not sums.hours:
        yield (
            "History covers none of this period. The stack keeps it every 15 minutes, "
            "from when a release with `report` is deployed."
        )
    elif sums.covered < WHOLE or (sums.period.end - sums.period.start) / HOUR - sums.hours > 1:
        first = sums.days[0].number * DAY
        begins = f", beginning on {words.date(first)}" * (first > sums.period.start)
        share = f"{int(sums.covered * 100)}%" if sums.covered >= 0.01 else "under 1%"
        yield (
            f"History covers {share} of this period ({words.hours(sums.hours)}){begins}. "
            "The rest is unknown, and no figure is scaled up for it."
        )


def _notes(sums: _Sums, under_way: int) -> Iterator[str]:
    if dry := sorted(name for name, each in sums.pools.items() if each.dry_run_hours):
        saved = sums.usage.saved_in_dry_run
        worth = f" Spot saved about {words.dollars(saved)} there meanwhile." * (saved > 0)
        yield f"Pools in dry-run were unprotected, and that time earns no credit: {some(dry, 3)}.{worth}"
    if unpriced := sorted(name for name, each in sums.pools.items() if each.unpriced_hours):
        hours = words.hours(sums.usage.unpriced_hours)
        yield f"Some prices were unknown, so the money leaves out {hours} of {some(unpriced, 3)}."
    if any(day.all_nodes for day in sums.days):
        yield "Nodes of no pool, such as Karpenter's, count in interruptions, but in no hours or money."
    if unknown := sums.tally.unknown:
        yield f"What {words.counted(unknown, 'interruption')} cost is unknown: the pods were not seen to go."
    if sums.unlisted:
        many = words.counted(sums.unlisted, "interruption")
        yield f"{many} hit over {MOST_LISTED} workloads. Only the worst {MOST_LISTED} of each are counted."
    if under_way:
        yield f"Not over yet, and so not counted: {words.counted(under_way, 'departure')}."


def _pool_rows(sums: _Sums) -> list[PoolRow]:
    counts, rows = Counter(entry.pool for entry in sums.interruptions), []
    for name in sorted({*sums.pools, *counts}):
        usage = sums.pools.get(name, Usage())
        sampled = bool(usage.hours) and not name.endswith(OTHER_NODES)
        row = PoolRow(
            name=name,
            protected_hours=round(usage.live_hours, 4) if sampled else None,
            dry_run_hours=round(usage.dry_run_hours, 4) if sampled else None,
            interruptions=counts[name] if counts[name] or usage.live_hours else None,
            fallback_hours=_if_live(usage, usage.fallback_hours),
            spot_saved=_if_priced(usage, usage.saved),
            headroom_cost=_if_priced(usage, usage.headroom_cost),
        )
        rows.append(row)
    return sorted(rows, key=lambda row: (-(row.interruptions or 0), -(row.spot_saved or 0)))


def _day_rows(sums: _Sums) -> Iterator[DayRow]:
    entries, down = defaultdict[int, list[Entry]](list), defaultdict[int, float](float)
    for entry in sums.interruptions:
        entries[int(entry.at // DAY)].append(entry)
    for hit in (hit for hits in sums.hits.values() for hit in hits):
        down[int(hit.at // DAY)] += hit.seconds_down
    days = {day.number: day for day in sums.days}
    for number in range(int(sums.period.start // DAY), -int(-sums.period.end // DAY)):
        day = days.get(number, Day(number=number))
        usage = _total(day.pools.values())
        tally = departures.tally(entries[number]) if entries[number] or _is_watched(day) else None
        seen = tally and tally.is_seen
        yield DayRow(
            date=words.date(number * DAY),
            covered=min(1, round(day.hours / _hours_in(sums.period, number), 4)),
            interruptions=tally,
            seconds_down=round(down[number], 1) if seen else None,
            fallback_hours=_if_live(usage, usage.fallback_hours),
            spot_saved=_if_priced(usage, usage.saved),
        )
