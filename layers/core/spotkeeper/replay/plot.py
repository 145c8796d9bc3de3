"""The replay as a picture: where spot could be had, then what each policy ran."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from spotkeeper.errors import SpotkeeperError
from spotkeeper.replay.report import POLICIES, Replay, share_of_time
from spotkeeper.replay.terms import Outcome
from spotkeeper.replay.trace import DAY

BUCKETS = 500
SPOT, ON_DEMAND, SHORT = "#56b4e9", "#e69f00", "#b2182b"


def draw(replay: Replay, path: Path) -> None:
    shown = [name for name in replay.outcomes if name != "on_demand"]
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    top, *panels = figure.subplots(1 + len(shown), sharex=True)
    unit, seconds = ("days", DAY) if replay.trace.seconds >= 2 * DAY else ("hours", 3600)
    edges = np.linspace(0, replay.trace.seconds / seconds, BUCKETS + 1)
    _supply(top, replay, edges[-1])
    for panel, name in zip(panels, shown, strict=True):
        _policy(panel, POLICIES[name][0], replay.outcomes[name], edges)
    panels[-1].set_xlabel(unit)
    figure.suptitle(replay.heading, fontweight="bold", parse_math=False)
    keys = {"spot": SPOT, "on-demand": ON_DEMAND, "missing": SHORT}
    handles = [Patch(color=colour, label=label) for label, colour in keys.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    try:
        figure.savefig(path, dpi=110)
    except (OSError, ValueError) as error:
        raise SpotkeeperError(f"cannot write the plot to {path}: {error}") from error


def _supply(axes: Any, replay: Replay, end: float) -> None:
    nodes, seconds = replay.terms.nodes, replay.trace.seconds
    zones = replay.trace.for_pool(nodes)
    rows = [_averaged(np.append(z.starts, seconds), z.values.clip(max=nodes)) for z in zones.values()]
    extent = (0, end, len(rows) - 0.5, -0.5)
    axes.imshow(
        rows, cmap="Blues", vmin=0, vmax=nodes * 1.6, aspect="auto", extent=extent, interpolation="none"
    )
    axes.set_yticks(range(len(zones)), [zone[:24] for zone in zones], fontsize=8, parse_math=False)
    axes.set_title("spot that could be had in each zone (white: none)", loc="left", fontsize=10)


def _policy(axes: Any, label: str, outcome: Outcome, edges: Any) -> None:
    nodes = outcome.terms.nodes
    # While a replacement overlaps its predecessor the pool is over size; the picture stops at full.
    spot = _averaged(outcome.times, outcome.spot.clip(max=nodes))
    serving = _averaged(outcome.times, (outcome.spot + outcome.on_demand).clip(max=nodes))
    full = np.full(BUCKETS, nodes)
    for low, high, colour in ((0, spot, SPOT), (spot, serving, ON_DEMAND), (serving, full, SHORT)):
        axes.stairs(high, edges, baseline=low, fill=True, color=colour, linewidth=0)
    axes.set(ylim=(0, nodes), xlim=(0, edges[-1]), yticks=[0, nodes], ylabel="nodes")
    title = f"{label}: full {share_of_time(outcome)} of the time, at {outcome.cost:.1%} of the on-demand cost"
    axes.set_title(title, loc="left", fontsize=10)


def _averaged(times: NDArray[np.float64], counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """The mean of a step function over equal stretches of time."""
    edges = np.linspace(0, times[-1], BUCKETS + 1)
    total = np.append(0, np.cumsum(counts * np.diff(times)))
    return np.asarray(np.diff(np.interp(edges, times, total)) / np.diff(edges))
