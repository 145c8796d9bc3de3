"""A report on the terminal, in 80 columns. A name that is too long for its column gets a line of its own."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells

from spotkeeper.cli.terminal import printable, say
from spotkeeper.cli.wrapping import wrapped
from spotkeeper.report import tables
from spotkeeper.report.model import Report

WIDTH, MOST_ROWS = 80, 10


def show(report: Report) -> None:
    for line in lines(report):
        say(line)


def lines(report: Report) -> Iterator[str]:
    yield from _prose(f"{report.stack} in {report.region}, {tables.span(report)}")
    yield ""
    for note in report.notes:
        yield from _prose(note, "note: ")
    yield from [""] * bool(report.notes)
    headlines = tables.headlines(report)
    width = max(len(each.value) for each in headlines)
    for title, value, figure in headlines:
        yield from _prose(f"{figure.basis.capitalize()}. {figure.how}", f"{title:16}{value:>{width}}  ")
    yield from ["A + means at least."] * any(each.figure.at_least for each in headlines)
    for table in tables.tables(report, MOST_ROWS):
        yield from ("", table.title, *_rows(table), *_prose(table.caption, "  "))


def _prose(text: str, lead: str = "") -> list[str]:
    return wrapped(text, WIDTH, lead)


def _rows(table: tables.TextTable) -> Iterator[str]:
    first, *headings = (each.upper() for each in table.headings)
    widths = [
        max(map(len, column)) for column in zip(headings, *(row.cells for row in table.rows), strict=True)
    ]
    room = WIDTH - 2 - sum(widths) - 2 * len(widths)
    room = min(
        room, max(len(first), *(cell_len(each) + 2 for row in table.rows for each in (row.name, row.detail)))
    )

    def line(name: str, cells: Sequence[str]) -> str:
        figures = "".join(f"  {cell:>{width}}" for cell, width in zip(cells, widths, strict=True))
        return f"  {name}{' ' * (room - cell_len(name))}{figures}"

    yield line(first, headings)
    for row in table.rows:
        texts = [printable(row.name), *[f"  {printable(row.detail)}"] * bool(row.detail)]
        texts = [part for text in texts for part in chop_cells(text, WIDTH - 2)]
        place = next((at for at, text in enumerate(texts) if cell_len(text) <= room), None)
        yield from (line(text, row.cells) if at == place else f"  {text}" for at, text in enumerate(texts))
        if place is None:
            yield line("", row.cells)
