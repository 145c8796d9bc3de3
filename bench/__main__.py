"""Run the benchmarks, and write each one's table in the manual as it ends."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from bench._topics import ROOT, TOPICS, measure, turns


def main(
    topics: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join(TOPICS)}.")] = None,
    repeats: Annotated[int | None, typer.Option(min=1, help="By default, each topic's own.")] = None,
    write: Annotated[
        bool, typer.Option(help="Put the tables in the manual, and not only print them.")
    ] = True,
) -> None:
    if unknown := set(topics or ()) - set(TOPICS):
        raise typer.BadParameter(f"no such benchmark: {', '.join(sorted(unknown))}")
    if topics and len(topics) == 1:
        measure(topics[0], repeats, write)
        return
    options = ["--write" if write else "--no-write", *([f"--repeats={repeats}"] if repeats else [])]
    failed: list[str] = []
    for turn in turns(topics or TOPICS):
        with ThreadPoolExecutor(len(turn)) as threads:
            runs = {topic: threads.submit(_succeeds, topic, options) for topic in turn}
        failed += [topic for topic, run in runs.items() if not run.result()]
    if failed:
        sys.exit(f"These failed, and keep their earlier tables: {', '.join(failed)}")


def _succeeds(topic: str, options: list[str]) -> bool:
    """In a process of its own, so that it inherits no other topic's memory, threads or crash."""
    typer.echo(f"measuring {topic}", err=True)
    began = time.monotonic()
    failed = subprocess.call([sys.executable, "-m", "bench", topic, *options], cwd=ROOT)
    typer.echo(f"{topic} {'failed after' if failed else 'took'} {time.monotonic() - began:.0f} s", err=True)
    return not failed


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(main)
app()
