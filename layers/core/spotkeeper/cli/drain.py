"""`spotkeeper drain`: the functions' own drain, on any cluster."""

import json
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spotkeeper.cli._options import Format, Output
from spotkeeper.cli._terminal import printable, stop_on_signal

if TYPE_CHECKING:
    from spotkeeper.drain.model.requests import DrainEvent, Progress

DEFAULT_TIMEOUT = 600


def _seconds(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value >= 0):
        raise typer.BadParameter("expected a number of seconds, 0 or more")
    return value


def drain(
    node: Annotated[str, typer.Argument(help="The node's name.")],
    kubeconfig: Annotated[
        Path | None, typer.Option(help="By default $KUBECONFIG, then ~/.kube/config.")
    ] = None,
    context: Annotated[str | None, typer.Option(help="The kubeconfig's context to use.")] = None,
    deadline: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            callback=_seconds,
            help="The machine dies then: stop every pod in time, whatever blocks it.",
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            callback=_seconds,
            help=f"Undo the drain if it takes longer. By default {DEFAULT_TIMEOUT}.",
        ),
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Uncordon the node, lift a drain's marks and give its pods back.")
    ] = False,
    output: Format = Output.TEXT,
) -> None:
    """Empty a node, starting each pod's successor before the pod stops. Exits 0 only if it was emptied."""
    started = time.time()
    if (deadline is not None) + (timeout is not None) + undo > 1:
        raise typer.BadParameter("give only one of --deadline, --timeout and --undo")

    from spotkeeper.drain.api import marks
    from spotkeeper.drain.model.decisions import Verdict
    from spotkeeper.drain.model.requests import DrainRequest, Origin, Phase
    from spotkeeper.drain.run import drain_node, existing_node
    from spotkeeper.kube.kubeconfig import from_file

    api = from_file(kubeconfig, context)
    name = node.strip().removeprefix("node/")
    if undo:
        marks.undo(api, existing_node(api, name), uncordon=True)
        done = (
            json.dumps({"node": name, "undone": True}) if output is Output.JSON else f"{name}: drain undone"
        )
        return typer.echo(done)

    order = DrainRequest(cause="spotkeeper drain", origin=Origin.CLI)
    if deadline is None:
        order = replace(order, give_up_at=time.time() + (DEFAULT_TIMEOUT if timeout is None else timeout))
    else:
        order = replace(order, deadline=started + deadline)
    timeline = Timeline(name, started, live=output is Output.TEXT)
    progress = drain_node(api, name, order, timeline.add, stop_on_signal())

    emptied = progress.phase is Phase.DRAINED and all(
        pod.verdict != Verdict.RETURNED for pod in progress.pods
    )
    if output is Output.JSON:
        result = {"node": name, "emptied": emptied, "seconds": timeline.elapsed()}
        typer.echo(json.dumps({**result, **progress.dump(), "steps": timeline.steps}, indent=2))
    else:
        closing = _closing(name, progress, emptied, order.forced, timeline.elapsed())
        typer.echo(printable(closing), err=not emptied)
    raise typer.Exit(0 if emptied else 1)


class Timeline:
    """The steps of one node's drain. Other nodes' are left out, though we may be draining those too."""

    def __init__(self, node: str, started: float, live: bool) -> None:
        self._node, self._started, self._live = node, started, live
        self.steps: list[dict[str, object]] = []

    def elapsed(self) -> float:
        return round(time.time() - self._started, 2)

    def add(self, step: "DrainEvent") -> None:
        if step.node not in (self._node, ""):
            return
        self.steps.append({"at": self.elapsed(), **step.dump(exclude={"node"})})
        if self._live:
            detail = f"  ({step.detail})" if step.detail else ""
            typer.echo(
                printable(f"{self.elapsed():6.1f}s  {step.kind:<10}  {step.pod or self._node}{detail}")
            )


def _closing(name: str, progress: "Progress", emptied: bool, forced: bool, seconds: float) -> str:
    way_back = f"spotkeeper drain {name} --undo"
    if emptied:
        cut = (
            f" Pods stopped with nothing serving in their place: {progress.cut_off}."
            if progress.cut_off
            else ""
        )
        return (
            f"{name} is empty after {seconds:.1f} s, and stays cordoned.{cut} "
            f"To use it again: {way_back if forced else f'kubectl uncordon {name}'}"
        )
    if progress.phase == "refused":
        return f"{name} was not drained, and is back as it was: {progress.reason}"
    reason = progress.reason or "; ".join(
        f"{pod.namespace}/{pod.name}: {pod.reason}" for pod in progress.pods
    )
    return f"{name} is not empty, and stays cordoned: {reason}. Run this again to go on, or: {way_back}"
