"""The commands that work on a deployed stack: `connect`, `doctor` and `status`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Annotated, Literal, TypeVar

import typer

from spotkeeper.cli import options
from spotkeeper.cli.terminal import ask, tell
from spotkeeper.errors import SpotkeeperError

T = TypeVar("T")
WATCH_SECONDS = 3  # each look spends the rate limits that the functions and the autoscaler share


def connect(
    cluster: Annotated[str, typer.Argument(callback=options.named, help="The cluster's name in EKS.")],
    group: Annotated[
        list[str] | None, typer.Option(help="A node group or Auto Scaling group to opt in. May be repeated.")
    ] = None,
    hook: Annotated[
        bool | None,
        typer.Option(
            "--hook/--no-hook", help="Add our terminate hook to each group. It is added by default."
        ),
    ] = None,
    all_nodes: Annotated[
        bool | None,
        typer.Option(
            "--all-nodes/--no-all-nodes",
            help="Cover the nodes of no pool too, such as Karpenter's. By default, as it was.",
        ),
    ] = None,
    twin: Annotated[
        bool | None,
        typer.Option(
            "--twin/--no-twin", help="Make an on-demand twin for each group that needs one. By default, ask."
        ),
    ] = None,
    follow_spot: Annotated[
        bool | None,
        typer.Option(
            "--follow-spot/--no-follow-spot",
            help="Suspend AZRebalance, so that a self-managed group follows spot. By default, ask.",
        ),
    ] = None,
    observe: Annotated[
        bool | None,
        typer.Option(
            "--observe/--no-observe",
            help="Only record what would be done at each notice; or go live. By default, as it was.",
        ),
    ] = None,
    print_twin: Annotated[
        Literal["terraform", "eksctl"] | None,
        typer.Option(help="Print each node group's twin for that tool, and change nothing."),
    ] = None,
    print_only: Annotated[
        bool, typer.Option("--print", help="Print the manifests for GitOps, and change nothing.")
    ] = False,
    undo: Annotated[
        bool, typer.Option("--undo", help="Finish open work, then remove it all; with --group, only those.")
    ] = False,
    yes: Annotated[
        bool,
        typer.Option("--yes", "-y", help="Ask nothing. This does not imply --all-nodes or --follow-spot."),
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    stack: options.StackName = options.STACK,
    region: options.Region = None,
    profile: options.Profile = None,
    output: options.Output = "text",
) -> None:
    """Let the stack into a cluster, and opt groups in. Safe to repeat."""
    is_json, offer = output == "json", twin or follow_spot
    clashes = {
        "--print goes with neither --undo nor --output json": print_only and (undo or is_json),
        "--hook needs --group, and does not go with --undo": hook and (undo or not group),
        "--twin, --follow-spot and --print-twin need --group, and go with neither --undo nor --print": (
            (offer or print_twin) and (undo or print_only or not group)
        ),
        "--observe and --no-observe need --group, and do not print or undo": (
            observe is not None and (undo or print_only or print_twin or not group)
        ),
        "--observe changes nothing, so it takes no hook, twin or other offer": (
            observe and (hook or offer or all_nodes is not None)
        ),
        "--print-twin does not go with --output json": print_twin and is_json,
        "--undo goes with neither --all-nodes nor --no-all-nodes": undo and all_nodes is not None,
    }
    if clash := next((why for why, applies in clashes.items() if applies), None):
        raise typer.BadParameter(clash)

    from spotkeeper.cli.views import connect as view
    from spotkeeper.cli.views.screen import Screen
    from spotkeeper.operate import connect_text, twin_text
    from spotkeeper.operate.connecting import Choices, Connection
    from spotkeeper.operate.disconnecting import Disconnection
    from spotkeeper.operate.login import Login
    from spotkeeper.operate.named_groups import named_groups
    from spotkeeper.operate.stack import find_stack

    names = [options.named(name) for name in group or ()]
    login = Login(region, profile, kubeconfig, context)
    connection, agree = Connection(login, cluster, names), partial(ask, answer=yes or None)
    if print_twin:
        groups = list(named_groups(login.aws, cluster, names))
        return typer.echo(twin_text.printed(login.aws, groups, print_twin), nl=False)
    if undo:
        tell_once = cache(lambda work: tell(f"{'waiting':10}{work}"))
        warn = partial(_agree_to_undo, names or [cluster], yes)
        work = Disconnection(login, cluster, names).undo(stack, agree, tell_once, warn)
    else:
        deployed = find_stack(login, stack)
        if print_only:
            return typer.echo(connect_text.printed(deployed, cluster, names, hook, all_nodes), nl=False)
        choices = Choices(hook=hook, all_nodes=all_nodes, twin=twin, follow_spot=follow_spot, observe=observe)
        work = connection.connect(deployed, choices, agree, partial(ask, answer=False if yes else None))
    screen, edits = Screen(output), []
    screen.name_cluster(*login.locate(cluster))
    for edit in work:
        edits.append(edit)
        screen.show(view.edit(edit))
    failed = connection.failed
    if connection.left_out:
        tell(f"hint: only --all-nodes covers these nodes of no pool: {connection.left_out}")
    for name in connection.observed:
        tell(f"note: {name} is only observed, and so unprotected; --no-observe makes it live")
    covers = bool(names) or (not undo and deployed.covers(cluster))
    document = {"cluster": cluster, "changes": edits, "findings": failed}
    screen.result(document, view.connection(cluster, names, undo, bool(edits), failed, covers))
    raise typer.Exit(1 if failed else 0)


def _agree_to_undo(names: list[str], yes: bool, warnings: list[str]) -> None:
    """With nobody to ask, the command itself is the answer."""
    for warning in warnings:
        tell(warning)
    question = f"Stop protecting {', '.join(names)}?"
    if not ask(question, yes or not sys.stdin.isatty() or None):
        raise SpotkeeperError("nothing was changed")


def doctor(
    cluster: Annotated[str, typer.Argument(help="By default, every cluster with nodes to cover.")] = "",
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a warning too.")] = False,
    stack: options.StackName = options.STACK,
    region: options.Region = None,
    profile: options.Profile = None,
    output: options.Output = "text",
) -> None:
    """Check that an interruption would be handled, and name each fix. Exits 1 if anything fails."""
    from spotkeeper.checks.findings import Level
    from spotkeeper.cli.views import doctor as view
    from spotkeeper.cli.views.screen import Screen
    from spotkeeper.operate.diagnosis import Diagnosis
    from spotkeeper.operate.login import Login
    from spotkeeper.operate.stack import find_stack

    deployed = find_stack(Login(region, profile, None, None), stack)
    screen, diagnosis = Screen(output), Diagnosis(deployed, cluster.strip() or None)
    with view.progress(screen, diagnosis):
        findings = diagnosis.run()
    failures, warnings = (sum(f.level is level for f in findings) for level in (Level.FAILURE, Level.WARNING))
    healthy = not failures and not (strict and warnings)
    report = view.report(f"Stack {deployed.name} in {deployed.aws.region}", findings, failures, warnings)
    screen.result({"healthy": healthy, "findings": findings}, report)
    raise typer.Exit(0 if healthy else 1)


def status(
    instance: Annotated[
        str, typer.Argument(help="An instance id or a node's name, for its timeline and its pods.")
    ] = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    stack: options.StackName = options.STACK,
    region: options.Region = None,
    profile: options.Profile = None,
    output: options.Output = "text",
) -> None:
    """Show each pool and workload against its target. Also open and failed work, and what spot saves."""
    from rich.console import Group
    from rich.live import Live

    from spotkeeper.cli.views import status as view
    from spotkeeper.cli.views.screen import Screen
    from spotkeeper.operate.login import Login
    from spotkeeper.operate.overview import Overview, Story, read_overview, read_story
    from spotkeeper.operate.stack import find_stack

    deployed, screen = find_stack(Login(region, profile, kubeconfig, context), stack), Screen(output)
    first = read_story(deployed, instance) if instance.strip() else read_overview(deployed)

    def read() -> Overview | Story:
        if isinstance(first, Story):
            return read_story(deployed, first.instance_id)  # the node's name goes with the node
        return read_overview(deployed)

    with suppress(KeyboardInterrupt):
        if watch and output == "text" and screen.is_terminal:
            with Live(console=screen, auto_refresh=False) as live:
                for each in _changes(first, read):
                    live.update(Group(*view.status(each)), refresh=True)
        for each in _changes(first, read) if watch else [first]:
            if output == "json":
                typer.echo(each.to_json(indent=None if watch else 2))
            else:
                screen.show(*view.status(each), *[""] * watch)


def _changes(last: T, read: Callable[[], T]) -> Iterator[T]:
    yield last
    while True:
        started = time.monotonic()
        try:
            if (now := read()) != last:
                yield (last := now)
        except SpotkeeperError as error:
            tell(f"error: {error}; trying again")
        time.sleep(max(WATCH_SECONDS, 2 * (time.monotonic() - started)))
