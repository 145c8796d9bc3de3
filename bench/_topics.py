"""A topic is a module of this package whose `run(repeats)` gives rows. `REPEATS` is its own default."""

import os
import pkgutil
import platform
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from bench._pages import page_of, publish
from bench._tables import tables
from bench.rows import Row

ROOT = Path(__file__).parents[1]
REPEATS = 3
TOPICS = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name != "rows" and not module.name.startswith("_")
]
TOGETHER = ("balancers", "drainers", "headroom")  # these mostly wait, and time nothing


def turns(topics: Sequence[str]) -> list[list[str]]:
    """In the order given. Those that can run together do so at the turn of the first."""
    grouped: dict[str, list[str]] = {}
    for topic in dict.fromkeys(topics):
        grouped.setdefault(TOGETHER[0] if topic in TOGETHER else topic, []).append(topic)
    return list(grouped.values())


def measure(topic: str, repeats: int | None, write: bool) -> None:
    """A topic that fails prints the rows that it has, and leaves its last whole table in the manual."""
    if write:
        page_of(ROOT, topic)
    module, rows = import_module(f"bench.{topic}"), list[Row]()
    provenance = f"{datetime.now(UTC):%Y-%m-%d}, on {os.cpu_count()} cores of {_processor()}"
    try:
        for row in module.run(repeats or getattr(module, "REPEATS", REPEATS)):
            if not row.ours:
                raise RuntimeError(f"nothing was measured: {row.measure}")
            rows.append(row)
    finally:
        if rows:
            print(f"\n## {topic}\n\n{tables(rows, provenance)}\n", flush=True)
    if not rows:
        raise RuntimeError("nothing was measured")
    if write:
        publish(ROOT, topic, rows, provenance)


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
    return named[1].strip() if named else platform.machine()
