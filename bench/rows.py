"""What every benchmark returns."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One measure: a sample for each run, ours and the peer's."""

    measure: str
    unit: str
    ours: Sequence[float]
    peer: Sequence[float] = ()
    peer_name: str = ""
    target: str = ""
    met: bool | None = None
    out_of: tuple[int, int] | None = None  # for counts, which are summed: our total and the peer's
    headline: str = ""  # its name in the README, which shows only the rows that have one
    table: str = ""  # a caption: the rows that share one make a table
    column: str = ""  # makes its table a grid, with a line for each measure
    decimals: int | None = None  # where the usual rounding would hide a difference
