"""`spotkeeper demo`: the main job, start to end, in the sandbox."""

import json
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from spotkeeper.cli.sandbox import sandbox_process


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def demo(
    output: Annotated[Output, typer.Option("--output", "-o", case_sensitive=False)] = Output.TEXT,
) -> None:
    """Watch two interruptions and the return to spot, on this machine. Exits 0 only if nothing was lost."""
    with sandbox_process():
        from rich.console import Console

        from spotkeeper_sandbox.demo import story, view

        if output is Output.JSON:
            outcome = story.play()
            typer.echo(json.dumps(asdict(outcome), indent=2))
        else:
            outcome = view.show(Console(highlight=False, markup=False))
    raise typer.Exit(0 if outcome.nothing_lost else 1)
