"""`spotkeeper status`."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from spotkeeper.cli._options import STACK, Format, Kubeconfig, KubeContext, Output, Profile, Region, StackName
from spotkeeper.cli._terminal import printable
from spotkeeper.errors import SpotkeeperError

if TYPE_CHECKING:
    from spotkeeper.operate.overview import Overview, Story

WATCH_SECONDS = 3  # each look spends the rate limits that the functions and the autoscaler share


def status(
    instance: Annotated[
        str, typer.Argument(help="An instance id or a node's name, for its timeline and its pods.")
    ] = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    stack: StackName = STACK,
    region: Region = None,
    profile: Profile = None,
    output: Format = Output.TEXT,
) -> None:
    """Show each pool and workload against its target, open and failed work, and what spot saves."""
    from rich.console import Group
    from rich.live import Live

    from spotkeeper.operate.clusters import Login
    from spotkeeper.operate.overview import Story, read_overview, read_story
    from spotkeeper.operate.stack import find_stack
    from spotkeeper.operate.terminal import Screen
    from spotkeeper.operate.views import view

    deployed, login, screen = find_stack(stack, region, profile), Login(kubeconfig, context), Screen()
    first = read_story(deployed, login, instance) if instance.strip() else read_overview(deployed, login)

    def read() -> "Overview | Story":
        # By id, since the node's name goes with the node.
        return (
            read_story(deployed, login, first.instance_id)
            if isinstance(first, Story)
            else read_overview(deployed, login)
        )

    with suppress(KeyboardInterrupt):
        if watch and output is Output.TEXT and screen.is_terminal:
            with Live(console=screen, auto_refresh=False) as live:
                for each in _changes(first, read):
                    live.update(Group(*view(each)), refresh=True)
        for each in _changes(first, read) if watch else [first]:
            if output is Output.JSON:
                typer.echo(each.to_json(indent=None if watch else 2))
            else:
                screen.show(*view(each), *[""] * watch)


def _changes(
    last: "Overview | Story", read: "Callable[[], Overview | Story]"
) -> "Iterator[Overview | Story]":
    yield last
    while True:
        started = time.monotonic()
        try:
            if (now := read()) != last:
                yield (last := now)
        except SpotkeeperError as error:
            typer.echo(printable(f"error: {error}; trying again"), err=True)
        time.sleep(max(WATCH_SECONDS, 2 * (time.monotonic() - started)))
