"""`spotkeeper connect`."""

import json
import sys
from collections.abc import Callable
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

if TYPE_CHECKING:
    from spotkeeper.operate.stack import Stack

_COLOURS = {"unchanged": "dim", "skipped": "yellow", "kept": "yellow"}


def connect(
    cluster: Annotated[str, typer.Argument(callback=named, help="The cluster's name in EKS.")],
    group: Annotated[
        list[str] | None, typer.Option(help="An Auto Scaling group to opt in. May be repeated.")
    ] = None,
    hook: Annotated[
        bool | None,
        typer.Option(
            "--hook/--no-hook", help="Add a terminate hook where a group has none. By default, ask."
        ),
    ] = None,
    print_only: Annotated[
        bool, typer.Option("--print", help="Print the manifests for GitOps, and change nothing.")
    ] = False,
    undo: Annotated[
        bool, typer.Option("--undo", help="Finish open work, then remove it all; with --group, only those.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Answer yes to every question.")] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    stack: StackName = STACK,
    region: Region = None,
    profile: Profile = None,
    output: Format = Output.TEXT,
) -> None:
    """Let the stack into a cluster, and opt groups in. Safe to repeat."""
    if print_only and (undo or output is Output.JSON):
        raise typer.BadParameter("--print goes with neither --undo nor --output json")
    if hook and (undo or not group):
        raise typer.BadParameter("--hook needs --group, and does not go with --undo")

    from spotkeeper.operate.clusters import Login
    from spotkeeper.operate.connecting import Connection
    from spotkeeper.operate.removal import Removal
    from spotkeeper.operate.stack import find_stack
    from spotkeeper.operate.terminal import Screen, finding_lines, text

    names = [named(name) for name in group or ()]
    login, agree, screen, changes = Login(kubeconfig, context), _answering(yes or None), Screen(), []
    screen.quiet = output is Output.JSON
    if undo:
        deployed = _stack_unless_deleted(stack, region, profile, agree)
        work = Removal(deployed, cluster, login, names, _each_once()).run(agree)
    else:
        connection = Connection(find_stack(stack, region, profile), cluster, login, names)
        if print_only:
            return typer.echo(connection.printed(), nl=False)
        work = connection.connect(agree if hook is None else _answering(hook))
    for change in work:
        changes.append(change.dump())
        screen.show(text(f"{change.did:10}", _COLOURS.get(change.did, "green")) + text(change.what))
    failed = [] if undo else connection.verify()
    if output is Output.JSON:
        findings = [finding.dump() for finding in failed]
        typer.echo(json.dumps({"cluster": cluster, "changes": changes, "findings": findings}, indent=2))
    elif failed:
        screen.show("", text(f"The stack cannot use {cluster} yet:", "bold red"), finding_lines(failed))
    else:
        screen.show(*[""] * bool(changes), text(_closing(cluster, names, undo), "bold"))
    raise typer.Exit(1 if failed else 0)


def _stack_unless_deleted(
    name: str, region: str | None, profile: str | None, agree: Callable[[str], bool]
) -> "Stack | None":
    from spotkeeper.operate.stack import NoStack, find_stack

    try:
        return find_stack(name, region, profile)
    except NoStack as error:
        # A stack of another name would lose its access with its work half done.
        if agree(f"There is no stack {name} here. Has it been deleted?"):
            return None
        raise NoStack(
            f"there is no stack {name} here: name it with --stack, or if it has been deleted give --yes"
        ) from error


def _closing(cluster: str, groups: list[str], undo: bool) -> str:
    if undo:
        return f"spotkeeper no longer manages {', '.join(groups) or cluster}."
    then = "run `spotkeeper doctor`" if groups else "opt groups in with --group, and run `spotkeeper doctor`"
    return f"The drain function can use {cluster}. Next, {then}."


def _answering(answer: bool | None) -> Callable[[str], bool]:
    """With no answer given and nobody to ask, it is no."""
    if answer is None and sys.stdin.isatty():
        return lambda question: typer.confirm(printable(question), err=True)
    return lambda _: bool(answer)


def _each_once() -> Callable[[list[str]], None]:
    told: set[str] = set()

    def tell(left: list[str]) -> None:
        for line in left:
            if line not in told:
                typer.echo(printable(f"{'waiting':10}{line}"), err=True)
        told.update(left)

    return tell
