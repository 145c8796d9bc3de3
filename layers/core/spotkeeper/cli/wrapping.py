"""Wrapping by the terminal's cells, of which a Chinese, Japanese or Korean character takes two."""

from rich.console import Console
from rich.text import Text

from spotkeeper.values import printable

_CONSOLE = Console()


def wrapped(text: str, width: int, lead: str = "") -> list[str]:
    """The first line starts with `lead`, and the others with as many spaces."""
    lines = Text(printable(text)).wrap(_CONSOLE, max(2, width - len(lead))) if text else ()
    return [(" " * len(lead) if at else lead) + line.plain.rstrip() for at, line in enumerate(lines)]
