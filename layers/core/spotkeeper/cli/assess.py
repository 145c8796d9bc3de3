"""`spotkeeper assess`: what the loss of spot nodes would cost each workload."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from spotkeeper.cli import options, terminal

if TYPE_CHECKING:
    from spotkeeper.assess.model.terms import Given
    from spotkeeper.aws.session import Aws

LONGEST_SECONDS = 86_400
YOUNG_ONLY = (2000, 10, 10_000)  # the collector's thresholds: only a play leaves cycles, and it is brief
_PER_WORKLOAD = "[NAMESPACE/NAME=]SECONDS"


def assess(
    kubeconfig: Annotated[
        Path | None, typer.Option(help="By default $KUBECONFIG, then ~/.kube/config.")
    ] = None,
    context: options.KubeContext = None,
    namespace: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", help="Report only on this one. May be repeated.")
    ] = None,
    lose: Annotated[
        Literal["node", "zone"],
        typer.Option(case_sensitive=False, help="Judge by the worst spot node, or by a whole type and zone."),
    ] = "node",
    boot: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="From the notice until the new node is Ready.")
    ] = None,
    start: Annotated[
        list[str] | None,
        typer.Option(metavar=_PER_WORKLOAD, help="From scheduled to Ready. May be repeated."),
    ] = None,
    stop: Annotated[
        list[str] | None,
        typer.Option(metavar=_PER_WORKLOAD, help="From SIGTERM to its exit. May be repeated."),
    ] = None,
    all_spot: Annotated[bool, typer.Option("--all-spot", help="Suppose that every node is spot.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every workload, the safe ones too.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 unless an outage can be ruled out for every workload.")
    ] = False,
    aws: Annotated[
        bool, typer.Option(help="With AWS credentials, ask EC2 for markets, launch times and prices.")
    ] = True,
    profile: options.Profile = None,
    output: options.Output = "text",
) -> None:
    """Tell what losing a spot node would cost each workload. It names each fix, and changes nothing."""
    if profile and not aws:
        raise typer.BadParameter("--profile does not go with --no-aws")

    from pydantic_core import to_json

    from spotkeeper.assess import run
    from spotkeeper.assess.model.terms import AssessmentTerms, Scope
    from spotkeeper.cli import assessments
    from spotkeeper.kube.kubeconfig import from_file

    def log_in(region: str) -> "Aws | None":
        from spotkeeper.aws.session import Aws

        return Aws.if_configured(region, profile)

    terms = AssessmentTerms(
        boot=None if boot is None else _seconds(boot, "--boot"),
        start=_given(start or [], "--start"),
        stop=_given(stop or [], "--stop"),
        scope=Scope(lose),
        all_spot=all_spot,
        namespaces=tuple(dict.fromkeys(map(options.named, namespace or ()))),
    )
    api = from_file(kubeconfig, context)
    target = terminal.name_cluster(api.server, api.context)
    gc.set_threshold(*YOUNG_ONLY)
    report = run.assess(api, terms, log_in if aws else None, may_fork=True)
    if output == "json":
        typer.echo(to_json({**target, **report.dump()}, indent=2, ensure_ascii=True))
    else:
        assessments.show(report, everything)
    if strict and (objections := assessments.objections(report)):
        terminal.tell(f"--strict: {'; '.join(objections)}")
        raise typer.Exit(1)


def _given(values: list[str], option: str) -> "Given":
    from spotkeeper.assess.model.terms import Given

    parts = (each.rpartition("=") for each in values)
    by_name = {name.strip(): _seconds(seconds, option) for name, _, seconds in parts}
    return Given(for_all=by_name.pop("", None), by_name=by_name)


def _seconds(text: str, option: str) -> float:
    try:
        if 0 <= (seconds := float(text.strip().lower().removesuffix("s"))) <= LONGEST_SECONDS:
            return seconds
    except ValueError:
        pass
    raise typer.BadParameter(f"expected seconds from 0 to {LONGEST_SECONDS}, not {text!r}", param_hint=option)
