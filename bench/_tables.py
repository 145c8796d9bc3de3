"""Rows as Markdown."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

from bench.rows import Row

VERDICTS = {True: "yes", False: "**no**", None: ""}


def number(value: float, decimals: int | None = None) -> str:
    if math.isinf(value):
        return "never"
    if decimals is not None:
        return f"{value:,.{decimals}f}"
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    places = 1 if abs(value) >= 1 else 1 - math.floor(math.log10(abs(value)))
    return f"{value:.{places}f}".rstrip("0").rstrip(".")


def figure(row: Row, *, peer: bool = False, spread: bool = True) -> str:
    """The median, or the sum of a count, and then the range of the runs."""
    samples = row.peer if peer else row.ours
    if not samples:
        return ""
    least, middle, most = (number(pick(samples), row.decimals) for pick in (min, median, max))
    unit = row.unit if row.unit in ("", "%", "x") else f" {row.unit}"
    text, each = middle + unit * (middle != "never"), ""
    if row.out_of:
        text, each = f"{sum(samples):,.0f} of {row.out_of[peer]:,}{unit}", " a run"
    return f"{text} ({least} to {most}{each})" if spread and least != most else text


def tables(rows: Sequence[Row], provenance: str) -> str:
    runs = {len(row.ours) for row in rows}
    parts = []
    for caption in dict.fromkeys(row.table for row in rows):
        own = [row for row in rows if row.table == caption]
        parts.append(_grid(caption, own) if own[0].column else _list(caption, own))
    count = f"{min(runs)}" if len(runs) == 1 else f"{min(runs)} to {max(runs)}"
    return "\n\n".join([*parts, f"*{count} run{'s' * (runs != {1})} each, {provenance}.*"])


def headlines(rows: Sequence[Row]) -> list[list[str]]:
    return [
        [row.headline, figure(row, spread=False), figure(row, peer=True, spread=False)]
        for row in rows
        if row.headline
    ]


def line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.strip().replace("|", r"\|") for cell in cells) + " |"


def _list(caption: str, rows: Sequence[Row]) -> str:
    names = {_peer_name(row) for row in rows if row.peer}
    peer = names.pop() if len(names) == 1 else ""
    uneven = len({len(row.ours) for row in rows}) > 1
    body = [
        [
            row.measure,
            str(len(row.ours)) * uneven,
            figure(row),
            figure(row, peer=True) if peer or not row.peer else _named_peer(row),
            _ratio(row),
            row.target,
            VERDICTS[row.met],
        ]
        for row in rows
    ]
    head = [caption or "measure", "runs", "spotkeeper", peer or "compared with", "ratio", "target", "met"]
    return _markdown(head, body)


def _grid(caption: str, rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(row.column for row in rows))
    body = []
    for measure in dict.fromkeys(row.measure for row in rows):
        own = {row.column: row for row in rows if row.measure == measure}
        judged = [row for row in own.values() if row.met is not None]
        figures = [figure(own[column]) if column in own else "" for column in columns]
        targets = "; ".join(dict.fromkeys(row.target for row in judged))
        verdict = VERDICTS[all(row.met for row in judged) if judged else None]
        body.append([measure, *figures, targets, verdict])
    return _markdown([caption, *columns, "target", "met"], body)


def _markdown(head: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    used = [index for index in range(len(head)) if any(cells[index] for cells in body)]
    first, *rest = (line(cells[index] for index in used) for cells in (head, *body))
    return "\n".join([first, "|---" * len(used) + "|", *rest])


def _peer_name(row: Row) -> str:
    return row.peer_name.rstrip(":")


def _named_peer(row: Row) -> str:
    return f"{_peer_name(row)}: {figure(row, peer=True)}"


def _ratio(row: Row) -> str:
    """Ours over the peer's."""
    if row.out_of or not row.peer:
        return ""
    ours, peer = median(row.ours), median(row.peer)
    return f"{number(ours / peer)}x" if 0 < ours < math.inf and 0 < peer < math.inf else ""
