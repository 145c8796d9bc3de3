"""Where in the manual each topic's figures go."""

import fcntl
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from bench._tables import headlines, line, tables
from bench.rows import Row

PAGES = ("docs/performance.md", "docs/replay.md")
HEADLINES = "headlines"
END = "<!-- end -->"


def marker(topic: str) -> str:
    return f"<!-- bench: {topic} -->"


def page_of(root: Path, topic: str) -> Path:
    found = [root / page for page in PAGES for _ in _block(topic).finditer((root / page).read_text())]
    if len(found) != 1:
        raise LookupError(f"{' or '.join(PAGES)} must have `{marker(topic)}` once, and then `{END}`")
    return found[0]


def publish(root: Path, topic: str, rows: Sequence[Row], provenance: str) -> None:
    _rewrite(page_of(root, topic), topic, lambda _: tables(rows, provenance))
    _rewrite(root / "README.md", HEADLINES, lambda table: _with_headlines(table, topic, rows))


def _block(name: str) -> re.Pattern[str]:
    """It cannot reach past another marker, so a lost end costs no other topic's table."""
    return re.compile(rf"^{marker(name)}\n((?:(?!^<!--).)*)^{END}$", re.DOTALL | re.MULTILINE)


def _rewrite(path: Path, name: str, change: Callable[[str], str]) -> None:
    with path.open("r+") as page:
        fcntl.flock(page, fcntl.LOCK_EX)  # topics may run side by side
        text = page.read()
        if not (block := _block(name).search(text)):
            raise LookupError(f"{path.name} must have `{marker(name)}`, and then `{END}`")
        changed = f"{text[: block.start(1)]}\n{change(block[1].strip())}\n\n{text[block.end(1) :]}"
        page.seek(0)
        page.write(changed)
        page.truncate()


def _with_headlines(table: str, topic: str, rows: Sequence[Row]) -> str:
    """Each line names its topic in a comment, since a marker between two lines would end the table."""
    tag, lines = f"<!-- {topic} -->", table.splitlines()
    at = next((index for index, each in enumerate(lines) if tag in each), len(lines))
    own = [line([f"{name} {tag}", *figures]) for name, *figures in headlines(rows)]
    return "\n".join([*lines[:at], *own, *(each for each in lines[at:] if tag not in each)])
