"""The commands, and how their errors reach the terminal."""

import sys

import typer

from spotkeeper.cli import advise, agent, connect, demo, doctor, drain, drill, replay, sandbox, status
from spotkeeper.errors import SpotkeeperError

app = typer.Typer(
    help="Makes spot nodes safe for Kubernetes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(connect.connect)
app.command()(doctor.doctor)
app.command()(status.status)
app.command()(drill.drill)
app.command()(drain.drain)
app.command()(agent.agent)
app.command()(advise.advise)
app.command()(replay.replay)
app.add_typer(sandbox.app, name="sandbox")


@app.callback()
def root() -> None:
    pass


def main() -> None:
    try:
        app()
    except SpotkeeperError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
