"""Timing the command."""

import os
import pty
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

from bench.rows import Row

COMMAND = Path(sys.executable).with_name("spotkeeper")


def timed(*arguments: str | Path, error: str = "") -> tuple[float, float, bytes]:
    """Seconds, megabytes and what `spotkeeper ARGUMENTS` printed. With `error`, it must fail with that."""
    command = [COMMAND, *arguments]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        said = errors.read().decode()
        if child.returncode != bool(error) or error not in said:
            raise RuntimeError(f"{command} exited with {child.returncode}: {said}")
        output.seek(0)
        return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), output.read()


def on_terminal(*arguments: str) -> Iterator[str]:
    """All that `spotkeeper ARGUMENTS` has written to a terminal so far, each time that it writes."""
    ours, theirs = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "160", "LINES": "40"}, b""
    with (
        subprocess.Popen([COMMAND, *arguments], stdin=theirs, stdout=theirs, env=environment) as child,
        os.fdopen(ours, "rb", buffering=0) as terminal,
    ):
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := terminal.read(65536):
                yield (shown := shown + more).decode(errors="replace")
    if child.returncode:
        raise RuntimeError(
            f"{arguments} exited with {child.returncode}: {shown[-3000:].decode(errors='replace')}"
        )


def growth_rows(sizes: Mapping[str, Mapping[str, Sequence[float]]]) -> Iterator[Row]:
    """A grid of each command's seconds at two sizes, of which the second is ten times the first."""
    (small, before), (large, after) = sizes.items()
    for measure in before:
        in_step = median(after[measure]) <= 10 * median(before[measure])
        yield Row(measure, "s", before[measure], table="command", column=small)
        yield Row(
            measure, "s", after[measure], target="at most 10x", met=in_step, table="command", column=large
        )
