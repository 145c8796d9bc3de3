"""The commands, and how their errors reach the terminal."""

import gc
import sys
from typing import Annotated

import typer

from spotkeeper.cli import (
    advise,
    agent,
    assess,
    drain,
    drill,
    replay,
    report,
    sandbox,
    stack,
    terminal,
    version,
)
from spotkeeper.errors import SpotkeeperError

app = typer.Typer(
    help="Makes spot nodes safe for Kubernetes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(sandbox.demo)
app.command()(assess.assess)
app.command()(stack.connect)
app.command()(stack.doctor)
app.command()(stack.status)
app.command()(drill.drill)
app.command()(report.report)
app.command()(drain.drain)
app.command()(agent.agent)
app.command()(advise.advise)
app.command()(replay.replay)
app.add_typer(sandbox.app, name="sandbox")


@app.callback()
def _(
    _version: Annotated[
        bool, typer.Option("--version", callback=version.show, help="Show this command's and the stack's.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # at the default, collecting takes a fifteenth of a command's imports
    try:
        app()
    except SpotkeeperError as error:
        terminal.tell(f"error: {error}")
        sys.exit(1)
