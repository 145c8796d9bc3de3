"""What `drill` shows at its end."""

from collections.abc import Iterable

from spotkeeper.cli.tables import Columns, text
from spotkeeper.cli.views.departures import pods
from spotkeeper.cli.views.findings import listed
from spotkeeper.cli.views.screen import View
from spotkeeper.operate.drill.assumptions import Result, Trial
from spotkeeper.operate.drill.report import DrillReport
from spotkeeper.values import NOTICE_SECONDS


def result(report: DrillReport, notice: int) -> View:
    yield from pods(report.pods)
    tried = {each.check for each in report.trials}
    if found := [each for each in report.assumptions if each.check not in tried]:
        yield from ("", text("On this account", "bold"), listed(found))
    if trials := [
        each for each in report.trials if report.experiment or each.result is not Result.NOT_EXERCISED
    ]:
        yield from ("", text("What spotkeeper assumes of AWS", "bold"), _trials(trials))
    yield ""
    if report.passed:
        replaced = f", and {report.replacement} took its place" * bool(report.replacement)
        yield text(
            f"The drill passed: the node was emptied in time, no workload lost anything{replaced}.",
            "bold green",
        )
    else:
        yield text(f"The drill failed: {'; '.join(report.problems)}.", "bold red")
        if notice < NOTICE_SECONDS:
            yield text("A pod's grace comes out of the notice, and this one was shorter than EC2's.")


def _trials(trials: Iterable[Trial]) -> Columns:
    styles = {Result.HELD: "green", Result.BROKEN: "bold red", Result.NOT_EXERCISED: "dim"}
    rows: list[tuple[object, object]] = []
    for each in trials:
        rows += [
            (text(each.result, styles[each.result]), each.assumption),
            ("", text(f"why: {each.why}", "dim")),
        ]
    return Columns(rows)
