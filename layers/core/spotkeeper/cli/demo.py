"""`spotkeeper demo`: the main job, start to end, in the sandbox."""

import json
from dataclasses import asdict

import typer

from spotkeeper.cli._options import Format, Output
from spotkeeper.cli.sandbox import sandbox_process


def demo(
    output: Format = Output.TEXT,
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
