"""`spotkeeper drain`: the functions' own drain, on any cluster."""

import json
import math
import shlex
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spotkeeper.cli import options, terminal

if TYPE_CHECKING:
    from spotkeeper.drain.model.requests import Progress

DEFAULT_TIMEOUT = 600


def _seconds(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value >= 0):
        raise typer.BadParameter("expected a number of seconds, 0 or more")
    return value


_duration = partial(typer.Option, metavar="SECONDS", callback=_seconds)


def drain(
    node: Annotated[str, typer.Argument(help="The node's name.")],
    kubeconfig: Annotated[
        Path | None, typer.Option(help="By default $KUBECONFIG, then ~/.kube/config.")
    ] = None,
    context: options.KubeContext = None,
    deadline: Annotated[
        float | None, _duration(help="The machine dies then: stop every pod in time, whatever blocks it.")
    ] = None,
    timeout: Annotated[
        float | None, _duration(help=f"Undo the drain if it takes longer. By default {DEFAULT_TIMEOUT}.")
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Uncordon the node, lift a drain's marks and give its pods back.")
    ] = False,
    output: options.Output = "text",
) -> None:
    """Empty a node, starting each pod's successor before the pod stops. Exits 0 only if it was emptied."""
    started = time.time()
    if (deadline is not None) + (timeout is not None) + undo > 1:
        raise typer.BadParameter("give only one of --deadline, --timeout and --undo")

    from spotkeeper.drain.api import leftovers, marks
    from spotkeeper.drain.examination import existing_node
    from spotkeeper.drain.model.requests import DrainEvent, DrainRequest, EventKind, Origin, Phase
    from spotkeeper.drain.policy.accounts import losses_of
    from spotkeeper.drain.policy.progress import STAYING
    from spotkeeper.drain.run import drain_node
    from spotkeeper.kube.kubeconfig import from_file

    api = from_file(kubeconfig, context)
    name = node.strip().removeprefix("node/")
    target = terminal.name_cluster(api.server, api.context)
    stop, steps = terminal.stop_on_signal(), []

    def report(event: DrainEvent) -> None:
        if event.node in (name, ""):  # we may be draining other nodes too
            at, detail = round(time.time() - started, 2), f"  ({event.detail})" if event.detail else ""
            steps.append({"at": at, **event.dump(exclude={"node"})})
            if output == "text":
                terminal.say(f"{at:6.1f}s  {event.kind:<10}  {event.pod or name}{detail}", on_closed=stop.set)

    if undo:
        marks.undo(api, existing_node(api, name), uncordon=True)
        leftovers.put_right(api, report)
        result = {**target, "node": name, "undone": True, "steps": steps}
        terminal.say(json.dumps(result) if output == "json" else f"{name}: drain undone")
        return

    request = DrainRequest(cause="spotkeeper drain", origin=Origin.CLI)
    if deadline is None:
        request = replace(request, give_up_at=time.time() + (DEFAULT_TIMEOUT if timeout is None else timeout))
    else:
        request = replace(request, deadline=started + deadline)
    try:
        progress = drain_node(api, name, request, report, stop)
    finally:
        if steps:  # else the cluster or the node was not found, and nothing was changed
            leftovers.put_right(api, report)
    seconds = round(max(0, min(progress.drained_at or math.inf, time.time()) - started), 2)
    emptied = progress.phase is Phase.DRAINED and all(p.verdict not in STAYING for p in progress.pods)
    lost = losses_of(progress.accounts, time.time())
    if output == "json":
        result = {**target, "node": name, "emptied": emptied, "seconds": seconds, "lost": lost.dump()}
        terminal.print_json({**result, **progress.dump(exclude={"accounts"}), "steps": steps})
    else:
        for line in lost.lines():
            terminal.say(f"Lost: {line}.")
        stopped = {step["pod"] for step in steps if step["kind"] == EventKind.EVICTED}
        # So that the way back leads to the same cluster, whatever the current context is by then.
        where = [*(["--kubeconfig", str(kubeconfig)] if kubeconfig else ())]
        where += ["--context", api.context] if api.context else []
        closing = _closing(name, where, progress, emptied, request.forced, seconds, len(stopped))
        terminal.say(closing, err=not emptied)
    raise typer.Exit(0 if emptied else 1)


def _closing(
    name: str,
    where: list[str],
    progress: "Progress",
    emptied: bool,
    forced: bool,
    seconds: float,
    stopped: int,
) -> str:
    from spotkeeper.drain.model.requests import Phase
    from spotkeeper.values import count

    way_back, lost = shlex.join(["spotkeeper", "drain", name, "--undo", *where]), progress.cut_off
    if emptied:
        cut = f" Pods stopped with nothing serving in their place: {lost}." if lost else ""
        again = way_back if forced else shlex.join(["kubectl", "uncordon", name, *where])
        return f"{name} is empty after {seconds:.1f} s, and stays cordoned.{cut} To use it again: {again}"
    if progress.phase is Phase.REFUSED and stopped:
        return (
            f"The drain of {name} is undone, after it had stopped {count(stopped, 'pod')}: {progress.reason}"
        )
    if progress.phase is Phase.REFUSED:
        return f"{name} was not drained, and is back as it was: {progress.reason}"
    reason = progress.reason or "; ".join(f"{p.namespace}/{p.name}: {p.reason}" for p in progress.pods)
    return f"{name} is not empty, and stays cordoned: {reason}. Run this again to go on, or: {way_back}"
