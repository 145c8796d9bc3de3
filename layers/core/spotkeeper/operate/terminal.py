"""Writing for a person. Names and reasons come from tags, annotations and errors, so all of it stays text."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from spotkeeper.checks.findings import Finding, Level

PIPE_WIDTH = 400  # so that a line in a file or a pipe can be searched for whole
MARKS = {
    Level.OK: ("ok", "green"),
    Level.NOTE: ("note", "blue"),
    Level.WARNING: ("warn", "yellow"),
    Level.FAILURE: ("FAIL", "bold red"),
}


class Screen(Console):
    def __init__(self) -> None:
        super().__init__(markup=False, highlight=False, emoji=False)
        if not self.is_terminal:
            self.width = PIPE_WIDTH

    def show(self, *parts: RenderableType) -> None:
        """Without the spaces that a table pads its lines with."""
        for part in parts:
            for segments in self.render_lines(part, pad=False) or [[]]:
                line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
                line.rstrip()
                self.print(line)


def text(words: object, style: str = "") -> Text:
    return Text("".join(char if char.isprintable() else " " for char in str(words)), style)


def columns(rows: Iterable[Sequence[object]], headings: Sequence[str] = (), indent: int = 2) -> Padding:
    """Only the last column wraps."""
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    table = Table(box=None, pad_edge=False, show_header=bool(headings), header_style="dim")
    names = headings or [""] * max(map(len, cells), default=0)
    for at, name in enumerate(names):
        table.add_column(name, overflow="fold", no_wrap=at < len(names) - 1)
    for row in cells:
        table.add_row(*row)
    return Padding(table, (0, 0, 0, indent), expand=False)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def finding_lines(findings: Iterable[Finding]) -> Padding:
    rows: list[tuple[Text, Text]] = []
    for finding in findings:
        mark, style = MARKS[finding.level]
        speaker = f"{finding.function}: " if finding.function else ""
        rows.append((text(f"{mark:4}", style), text(speaker + finding.message)))
        if finding.fix:
            rows.append(
                (Text(), text(f"{'tip' if finding.level is Level.NOTE else 'fix'}: {finding.fix}", "cyan"))
            )
    return columns(rows)
