"""Findings, as `doctor`, `connect` and `drill` list them."""

from collections.abc import Iterable

from rich.text import Text

from spotkeeper.checks.findings import Finding, Level
from spotkeeper.cli.tables import Columns, text

_MARKS = {
    Level.OK: ("ok", "green"),
    Level.NOTE: ("note", "blue"),
    Level.WARNING: ("warn", "yellow"),
    Level.FAILURE: ("FAIL", "bold red"),
}


def mark(level: Level) -> Text:
    word, style = _MARKS[level]
    return text(f"{word:4}", style)


def sentence(finding: Finding) -> str:
    return f"{finding.function}: {finding.message}" if finding.function else finding.message


def listed(findings: Iterable[Finding]) -> Columns:
    rows: list[tuple[object, object]] = []
    for finding in findings:
        rows.append((mark(finding.level), sentence(finding)))
        if finding.fix:
            rows.append(
                ("", text(f"{'tip' if finding.level is Level.NOTE else 'fix'}: {finding.fix}", "cyan"))
            )
    return Columns(rows)
