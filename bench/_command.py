"""Timing one run of the command, with its peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(*arguments: str | Path) -> tuple[float, float, bytes]:
    """Seconds, megabytes and what `spotkeeper ARGUMENTS` printed."""
    command = [Path(sys.executable).with_name("spotkeeper"), *arguments]
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        child = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        output.seek(0)
        return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), output.read()
