"""What `doctor` shows while it works, and at the end."""

import sys
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import cast

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from spotkeeper.checks.findings import Check, Finding, Level
from spotkeeper.cli.tables import text
from spotkeeper.cli.views.findings import listed, mark, sentence
from spotkeeper.cli.views.screen import Screen, View
from spotkeeper.names import familiar
from spotkeeper.operate.diagnosis import Diagnosis
from spotkeeper.values import count, some

MOST_SHOWN = 15  # findings, while the checks run
# By check, the worst first: why a stack that has no failure is not called ready.
_DOUBTS = {
    Check.DRY_RUN: "an observed pool is unprotected",
    Check.OUTAGE: "an interruption would cause an outage",
    Check.UNASSESSED: "what an interruption would cost is unknown",
}


def progress(screen: Screen, diagnosis: Diagnosis) -> AbstractContextManager[object]:
    """On a terminal, the worst findings so far and what is still awaited. The report takes their place."""
    if screen.quiet or screen.is_dumb_terminal or not sys.stdout.isatty():
        return nullcontext()
    spinner = Spinner("line")

    def now() -> Text:
        found = sorted(diagnosis.findings(), key=lambda each: list(Level).index(each.level))
        room = max(0, min(MOST_SHOWN, screen.height - 3))  # what scrolls away cannot be erased
        frame = cast(Text, spinner.render(screen.get_time()))
        state = text(f" {count(len(found), 'finding')}; checking {some(diagnosis.unfinished(), 2)}")
        return Text("\n", no_wrap=True, overflow="ellipsis").join([*map(_line, found[:room]), frame + state])

    return Live(console=screen, get_renderable=now, transient=True, refresh_per_second=10)


def _line(finding: Finding) -> Text:
    where = familiar(finding.pool) or finding.cluster
    return Text.assemble(
        "  ", mark(finding.level), "  ", text(f"{where}: " * bool(where), "bold"), text(sentence(finding))
    )


def report(whole: str, findings: list[Finding], failures: int, warnings: int) -> View:
    for (cluster, pool), own in groupby(findings, lambda finding: (finding.cluster, finding.pool)):
        title = f"Pool {familiar(pool)}" if pool else f"Cluster {cluster}" if cluster else whole
        yield from (text(title, "bold"), listed(own), "")
    checks = {each.check for each in findings}
    verdict, style = "Ready for an interruption", "bold green"
    if failures:
        verdict, style = "Not ready for an interruption", "bold red"
    elif doubt := next((doubt for check, doubt in _DOUBTS.items() if check in checks), None):
        verdict, style = f"Set up, but {doubt}", "bold yellow"
    yield text(f"{verdict}: {count(failures, 'failure')}, {count(warnings, 'warning')}.", style)
