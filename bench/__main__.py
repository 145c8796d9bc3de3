"""Run the benchmarks one after another and print one table."""

import pkgutil
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from bench.rows import Row

TOPICS = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name != "rows" and not module.name.startswith("_")
]


def spread(samples: list[float], unit: str) -> str:
    if not samples:
        return ""
    middle = f"{median(samples):.4g} {unit}"
    return middle if min(samples) == max(samples) else f"{middle} ({min(samples):.4g}-{max(samples):.4g})"


def cells(row: Row) -> list[str]:
    ratio = f"{median(row.peer) / median(row.ours):.1f}x" if row.peer and median(row.ours) else ""
    peer = f"{row.peer_name} {spread(row.peer, row.unit)}".strip()
    verdict = {True: "yes", False: "NO", None: ""}[row.met]
    return [row.measure, str(len(row.ours)), spread(row.ours, row.unit), peer, ratio, row.target, verdict]


def main(
    topics: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join(TOPICS)}.")] = None,
    repeats: int = 3,
) -> None:
    if unknown := set(topics or ()) - set(TOPICS):
        raise typer.BadParameter(f"no such benchmark: {', '.join(sorted(unknown))}")
    columns = ("measure", "runs", "spotkeeper: median (range)", "peer", "ratio", "target", "met")
    table = Table(*columns, box=box.MARKDOWN)
    for topic in topics or TOPICS:
        typer.echo(f"measuring {topic}", err=True)
        for row in import_module(f"bench.{topic}").run(repeats):
            table.add_row(*cells(row))
    console = Console(markup=False)
    console.width = console.width if console.is_terminal else 260
    console.print(table)


typer.run(main)
