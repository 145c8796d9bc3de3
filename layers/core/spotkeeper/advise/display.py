"""The advice for a person at a terminal."""

import os
from datetime import UTC, datetime

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from spotkeeper.advise.advice import Rating, SpotAdvice
from spotkeeper.advise.documents import within_cutoff
from spotkeeper.advise.mix import Mix
from spotkeeper.advise.readers import BANDS
from spotkeeper.values import printable

UNKNOWN = "?"
HEADINGS = ("type", "zone", "vCPU", "GiB", "$/hour", "$/core-h", "discount", "moves", "trend", "interrupted")


def show(advice: SpotAdvice, limit: int, cutoff: float) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not (console.is_terminal or "COLUMNS" in os.environ):
        console.width = 130
    until = datetime.fromtimestamp(advice.until, UTC)
    shown, region = min(limit, len(advice.offerings)), printable(advice.region or "Unknown region")
    console.print(
        f"{region}, the {advice.days:g} days to {until:%Y-%m-%d %H:%M} UTC: "
        f"{shown} of {len(advice.offerings)} offerings, cheapest core first\n",
        style="bold",
    )
    table = _offerings(advice, limit, cutoff, roomy=console.width >= 105)
    console.print(table, crop=False, width=max(console.width, 80))
    console.print(
        f"\n* costs at most {cutoff / 10:.0%} of on-demand   {UNKNOWN} unknown   "
        "moves: the price's standard deviation over its mean",
        style="dim",
    )
    if advice.rating:
        _rating(console, advice.rating)
    if advice.mix and not (advice.rating and not advice.rating.add_types and not advice.rating.add_zones):
        _mix(console, "With those added" if advice.rating else "Recommended mix", advice.mix)
    if not advice.mix:
        console.print("\nNo mix: no type has both a known price and a known size.")
    if advice.notes:
        console.print()
    for note in advice.notes:
        console.print(f"note: {note}", style="yellow", soft_wrap=True)


def _number(value: float | None, form: str) -> str:
    return UNKNOWN if value is None else format(value, form)


def _offerings(advice: SpotAdvice, limit: int, cutoff: float, roomy: bool) -> Table:
    """A narrow terminal loses the size and the hourly price, rather than the ends of names."""
    kept = [at for at, name in enumerate(HEADINGS) if roomy or name not in ("vCPU", "GiB", "$/hour")]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0) if roomy else 0)
    for at in kept:
        table.add_column(HEADINGS[at], justify="left" if at < 2 else "right", overflow="fold")
    for offering in advice.offerings[:limit]:
        bargain = within_cutoff(offering, cutoff)
        cells = (
            offering.spec.name,
            offering.zone,
            _number(offering.spec.vcpus, "d"),
            _number(offering.spec.memory_gib, "g"),
            _number(offering.price, ".4f"),
            _number(offering.price_per_core_hour, ".5f"),
            ("* " if bargain else "") + _number(offering.discount, ".0%"),
            _number(offering.volatility, ".1%"),
            offering.sparkline or UNKNOWN,
            UNKNOWN if offering.band is None else BANDS[offering.band],
        )
        table.add_row(*(cells[at] for at in kept), style="green" if bargain else None)
    return table


def _mix(console: Console, title: str, mix: Mix) -> None:
    console.print(f"\n{title}: {printable(mix.smallest.shape)}", style="bold")
    parts = Table.grid(padding=(0, 2))
    for part in mix.parts:
        points = _number(None if part.share is None else part.share * part.weight, ".0f")
        parts.add_row(part.name, f"{points:>2}/{part.weight}", part.reason)
    facts = Table.grid(padding=(0, 2))
    facts.add_row("types", ", ".join(mix.types))
    facts.add_row("zones", ", ".join(mix.zones))
    facts.add_row("price", f"${mix.prices[0]:.4f} to ${mix.prices[-1]:.4f} an hour")
    facts.add_row("price cap", f"${mix.price_cap:.4f} an hour")
    partly = ", from the parts that are known" if any(part.share is None for part in mix.parts) else ""
    facts.add_row("strength", f"{mix.strength} of 100{partly}")
    facts.add_row("", parts)
    console.print(Padding.indent(facts, 2))


def _rating(console: Console, rating: Rating) -> None:
    if rating.mix:
        _mix(console, f"Group {rating.group.name}", rating.mix)
    else:
        console.print(f"\nGroup {rating.group.name} cannot be rated", style="bold")
    for problem in rating.problems:
        console.print(f"  problem: {printable(problem)}", style="red")
    for what, names in (("types", rating.add_types), ("subnets in", rating.add_zones)):
        if names:
            console.print(f"  Add {what}: {', '.join(names)}", style="green")
    if rating.mix and not rating.add_types and not rating.add_zones:
        console.print("  Nothing to add.")
