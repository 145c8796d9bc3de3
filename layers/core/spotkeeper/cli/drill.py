"""The command `drill`."""

import sys
from typing import Annotated

import typer

from spotkeeper.cli import options
from spotkeeper.cli.terminal import stopped_by_signal, tell
from spotkeeper.errors import SpotkeeperError


def drill(
    node: Annotated[str, typer.Argument(callback=options.named, help="The node's name, or its instance id.")],
    real: Annotated[
        bool, typer.Option("--real", help="Have EC2 interrupt it, through Fault Injection Service.")
    ] = False,
    linger: Annotated[
        bool, typer.Option("--linger", help="With --real, stay 10 minutes to try more assumptions.")
    ] = False,
    notice: Annotated[
        int | None,
        typer.Option(metavar="SECONDS", min=1, max=120, help="Back-date the notice, to give less than 120."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before ending the instance.")] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    stack: options.StackName = options.STACK,
    region: options.Region = None,
    profile: options.Profile = None,
    output: options.Output = "text",
) -> None:
    """Interrupt a node for real, through the deployed stack. Exits 0 only if nothing was lost."""
    if real and notice is not None:
        raise typer.BadParameter("--notice does not go with --real: EC2 gives 120 s")
    if linger and not real:
        raise typer.BadParameter("--linger needs --real")

    from spotkeeper.aws import fis
    from spotkeeper.cli import tables
    from spotkeeper.cli.views import drill as view
    from spotkeeper.cli.views.departures import timeline
    from spotkeeper.cli.views.screen import Screen
    from spotkeeper.names import familiar
    from spotkeeper.operate.drill import choice, run, sources
    from spotkeeper.operate.login import Login
    from spotkeeper.operate.stack import find_stack
    from spotkeeper.values import NOTICE_SECONDS

    deployed, screen = find_stack(Login(region, profile, kubeconfig, context), stack), Screen(output)
    seconds = notice or NOTICE_SECONDS
    pool, old = choice.choose(deployed, node, real)
    experiment = sources.Real(deployed, old, _warn) if real else None
    screen.name_cluster(*deployed.login.locate(pool.cluster))
    for warning in choice.warnings(deployed, pool, old, seconds, real):
        tell(warning)
    if real:
        tell(
            f"Fault Injection Service charges about ${fis.MINUTES * fis.DOLLARS_A_MINUTE:.2f} for this "
            f"(${fis.DOLLARS_A_MINUTE:.2f} a minute). Its notice cannot be taken back."
        )
    if real and pool.group.options:
        tell("To try EC2's client tokens, a fleet that can buy nothing is asked for twice.")
    home = familiar(pool.name) if pool.managed else "no pool"
    if not yes:
        what = f"{old.id} ({old.market} {old.instance_type}, of {home} in {pool.cluster})"
        _confirm(f"This drains {what} and terminates it in {seconds} s, whatever its pods say.")
        pool, old = choice.choose(deployed, old.id, real)  # the question may have waited for hours
        choice.warnings(deployed, pool, old, seconds, real)  # the room may have gone
    source = experiment or sources.Simulated(deployed, pool, old, seconds)
    how = "through Fault Injection Service" if real else f"with {seconds} s of notice"
    screen.show(tables.text(f"Interrupting {old.id} of {home}, {how}", "bold"))
    with stopped_by_signal() as stop:
        interruption = run.Drill(
            deployed, pool, old, source, stop, lambda each: screen.show(timeline(each)), _warn
        )
        report = interruption.run(real, linger)
    screen.result(report, view.result(report, seconds))
    raise typer.Exit(0 if report.passed else 1)


def _confirm(what: str) -> None:
    tell(what)
    try:
        typer.confirm("Go ahead?", abort=True, err=True)
    except typer.Abort:
        hint = "" if sys.stdin.isatty() else "; give --yes to go ahead unasked"
        raise SpotkeeperError(f"nothing was changed{hint}") from None


def _warn(news: str) -> None:
    tell(f"note: {news}")
