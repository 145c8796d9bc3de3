"""Plays scenes that mostly wait at the same time, each in a process of its own.

Building a sandbox takes a core for some seconds, and on busy cores the guard would time out. So a scene
begins only once there is a core and memory to spare, and topics that run together take turns.
"""

import fcntl
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

from spotkeeper_sandbox.waiting import until

K = TypeVar("K")
T = TypeVar("T")

GLANCE_SECONDS = 3
MOST_GLANCES = 7
IDLE_CORES = 0.9
FREE_MEMORY = 0.25  # of the machine's, since the scenes that have begun still grow


def side_by_side(scenes: Mapping[K, Callable[[], T]], repeats: int) -> dict[K, list[T]]:
    """They begin in the order given, so the longest should come first."""
    plays: dict[K, list[Future[T]]] = {}
    for key, scene in scenes.items():
        for _ in range(repeats):
            plays.setdefault(key, []).append(play := _begin(scene))
            play.add_done_callback(partial(_tell, key))
            time.sleep(0.1)  # for another topic to take its turn
    return {key: [each.result() for each in runs] for key, runs in plays.items()}


def _begin(scene: Callable[[], T]) -> Future[T]:
    with Path(__file__).open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        until(_has_memory, "memory for another scene", timeout=1800, every=1)
        process = ProcessPoolExecutor(1, get_context("spawn"))
        play = process.submit(scene)
        process.shutdown(wait=False)
        for _ in range(MOST_GLANCES):
            if _idle_cores() >= IDLE_CORES:
                break
    return play


def _tell(key: object, play: Future[T]) -> None:
    print(f"  {key}: {play.exception() or play.result()}", file=sys.stderr)


def _has_memory() -> bool:
    kilobytes = dict(re.findall(r"(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
    return int(kilobytes["MemAvailable"]) >= FREE_MEMORY * int(kilobytes["MemTotal"])


def _idle_cores() -> float:
    def idle_seconds() -> float:
        return int(Path("/proc/stat").read_text().split()[4]) / os.sysconf("SC_CLK_TCK")

    before = idle_seconds()
    time.sleep(GLANCE_SECONDS)
    return (idle_seconds() - before) / GLANCE_SECONDS
