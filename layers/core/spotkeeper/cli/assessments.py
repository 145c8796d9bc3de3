"""An assessment as a person reads it. Names are long, so each workload has lines of its own."""

import shutil
from collections.abc import Iterator, Sequence

import typer

from spotkeeper.assess import words
from spotkeeper.assess.model.report import Assessment, Effect, Forecast, TimingSource, Verdict, WorkloadReport
from spotkeeper.assess.model.terms import Scope
from spotkeeper.cli.wrapping import wrapped
from spotkeeper.values import count

MOST_SHOWN = 20
NARROWEST, WIDEST = 40, 110
_LOSSES = {Scope.NODE: "worst node", Scope.ZONE: "type and zone"}
_COLOURS = {Verdict.OUTAGE: "red", Verdict.DEGRADED: "yellow", Verdict.UNKNOWN: "blue", Verdict.SAFE: "green"}
_BOOTS = {
    TimingSource.GIVEN: "as given",
    TimingSource.MEASURED: "as measured",
    TimingSource.GUESSED: "which is a guess: give --boot, or AWS credentials to measure it",
}


def show(report: Assessment, everything: bool) -> None:
    typer.echo("\n".join([*_workloads(report, everything), *_summary(report)]))


def objections(report: Assessment) -> list[str]:
    """Why an outage cannot be ruled out."""
    outages, doubtful = len(report.having(Verdict.OUTAGE)), len(report.doubtful)
    found = (
        (outages, f"{count(outages, 'workload')} would have an outage"),
        (doubtful, f"{count(doubtful, 'unknown workload')} may have an outage"),
        (not report.complete, "not all pods could be listed"),
    )
    return [words for applies, words in found if applies]


def _workloads(report: Assessment, everything: bool) -> Iterator[str]:
    at_risk = [w for w in report.workloads if any(w.forecast(s).verdict is not Verdict.SAFE for s in Scope)]
    shown = report.workloads if everything else at_risk[:MOST_SHOWN]
    for each in shown:
        yield from _workload(each, report.scope)
        yield ""
    if len(shown) < len(report.workloads):
        more = f"{len(at_risk) - len(shown)} more at risk, and " * (len(at_risk) > len(shown))
        safe = f"{count(len(report.workloads) - len(at_risk), 'safe workload')}"
        if guessed := sum(bool(w.guesses) for w in report.workloads) - sum(bool(w.guesses) for w in at_risk):
            safe += f", {guessed} of them by a guess"
        yield from _wrapped(f"Not shown without --all: {more}{safe}.")
        yield ""


def _workload(workload: WorkloadReport, scope: Scope) -> Iterator[str]:
    start = f"{workload.start.seconds:g} s" + " (a guess)" * (workload.start.source is TimingSource.GUESSED)
    title = f"{workload.namespace}/{workload.name}"
    yield from (typer.style(line, bold=True) for line in _wrapped(title))
    yield from _wrapped(f"{workload.kind}, {workload.serving} serving, starts in {start}", "  ")
    for each, loss in _LOSSES.items():
        forecast = workload.forecast(each)
        yield f"  {loss:15}{_effect(forecast, 21)}without spotkeeper: {_effect(forecast.without)}"
    # The other loss is explained too, where it is another story.
    scopes = sorted(Scope, key=lambda each: each is not scope)
    first, other = (workload.forecast(each) for each in scopes)
    is_worse = other.severity[0] < first.severity[0]
    if first.verdict is not Verdict.SAFE or not is_worse:
        yield from _explanation(first)
    if is_worse:
        yield from _explanation(other)
    if workload.guesses:
        yield from _wrapped(", ".join(workload.guesses), "  guessed: ")


def _explanation(forecast: Forecast) -> Iterator[str]:
    lost = f"if {forecast.lost} is lost, " * (bool(forecast.lost) and forecast.verdict is not Verdict.UNKNOWN)
    yield from _wrapped(lost + forecast.reason, "  why: ")
    if forecast.fix:
        yield from (typer.style(line, fg="cyan") for line in _wrapped(forecast.fix, "  fix: "))


def _effect(effect: Effect, width: int = 0) -> str:
    return typer.style(str(effect).ljust(width - 1) + " " * bool(width), fg=_COLOURS[effect.verdict])


def _summary(report: Assessment) -> Iterator[str]:
    nodes = (
        f"{report.spot_nodes} of {count(report.nodes, 'node')} count{'s' * (report.spot_nodes == 1)} as spot"
    )
    yield from _wrapped(f"{nodes}. A new one takes {report.boot.seconds:g} s, {_BOOTS[report.boot.source]}.")
    if report.workloads:
        yield ""
        yield typer.style(
            f"{count(len(report.workloads), 'workload'):36}" + "".join(f"{v:>10}" for v in Verdict), bold=True
        )
    for scope, loss in _LOSSES.items() if report.workloads else ():
        forecasts = [each.forecast(scope) for each in report.workloads]
        rows: dict[str, Sequence[Effect]] = {
            f"{loss:15}with spotkeeper": forecasts,
            f"{'':15}without": [each.without for each in forecasts],
        }
        for label, effects in rows.items():
            yield f"  {label:34}" + "".join(f"{sum(e.verdict is v for e in effects):>10}" for v in Verdict)
    remarks = [f"{words.recommendation(each)}." for each in report.recommendations]
    if report.missing_rights:
        remarks.append(
            f"Missing rights: {', '.join(report.missing_rights)}. examples/assess/rbac.yaml has them."
        )
    remarks += [f"Note: {note}." for note in report.notes]
    remarks += ["No workload is running." if report.complete else "No workload was seen."] * (
        not report.workloads
    )
    for remark in remarks:
        yield ""
        yield from _wrapped(remark)


def _wrapped(text: str, lead: str = "") -> list[str]:
    return wrapped(text, max(NARROWEST, min(shutil.get_terminal_size().columns, WIDEST)), lead)
