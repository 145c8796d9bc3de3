"""`spotkeeper drill`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from spotkeeper.cli._options import (
    STACK,
    Format,
    Kubeconfig,
    KubeContext,
    Output,
    Profile,
    Region,
    StackName,
    named,
)
from spotkeeper.cli._terminal import printable
from spotkeeper.errors import SpotkeeperError

if TYPE_CHECKING:
    from spotkeeper.operate.drilling import Target


def drill(
    node: Annotated[str, typer.Argument(callback=named, help="The node's name, or its instance id.")],
    notice: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=120, help="A shorter notice is a back-dated one.")
    ] = 120,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before ending the instance.")] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    stack: StackName = STACK,
    region: Region = None,
    profile: Profile = None,
    output: Format = Output.TEXT,
) -> None:
    """Interrupt a node for real, through the deployed stack. Exits 0 only if nothing was lost."""
    from spotkeeper.capacity.model.notices import NOTICE_SECONDS
    from spotkeeper.operate.clusters import Login
    from spotkeeper.operate.drilling import Drill, choose
    from spotkeeper.operate.stack import find_stack
    from spotkeeper.operate.terminal import Screen, columns, finding_lines, text
    from spotkeeper.operate.timeline import moment_row, pod_lines

    deployed, login, screen = find_stack(stack, region, profile), Login(kubeconfig, context), Screen()
    screen.quiet = output is Output.JSON
    target = choose(deployed, login, node)
    if not yes:
        _confirm(target, notice)
        target = choose(deployed, login, target.instance.id)  # the question may have waited for hours
    id = target.instance.id
    screen.show(text(f"Interrupting {id} of {target.pool.name}, with {notice} s of notice", "bold"))
    try:
        report = Drill(deployed, target, lambda moment: screen.show(columns([moment_row(moment)]))).run(
            notice
        )
    except KeyboardInterrupt:
        raise SpotkeeperError(f"the stack goes on, and will end {id}: see `spotkeeper status {id}`") from None
    if output is Output.JSON:
        typer.echo(report.to_json(indent=2))
    screen.show(
        *pod_lines(report.pods), "", text("On this account", "bold"), finding_lines(report.assumptions), ""
    )
    if report.passed:
        replaced = f", and {report.replacement} took its place" * bool(report.replacement)
        screen.show(text(f"The drill passed: the node was emptied in time{replaced}.", "bold green"))
    else:
        screen.show(text(f"The drill failed: {'; '.join(report.problems)}.", "bold red"))
        if notice < NOTICE_SECONDS:
            screen.show(text("A pod's grace comes out of the notice, and this one was shorter than EC2's."))
    raise typer.Exit(0 if report.passed else 1)


def _confirm(target: "Target", notice: int) -> None:
    from spotkeeper.operate.assumptions import handicap

    instance, pool = target.instance, target.pool
    what = f"{instance.id} ({instance.market} {instance.instance_type}, of {pool.name} in {pool.cluster})"
    typer.echo(
        printable(f"This drains {what} and terminates it in {notice} s, whatever its pods say."), err=True
    )
    if caveat := handicap(pool):
        typer.echo(f"Note that {caveat}.", err=True)
    try:
        agreed = typer.confirm("Go ahead?", err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise SpotkeeperError(
            "nothing was changed" + "; give --yes to go ahead unasked" * (not sys.stdin.isatty())
        )
