"""On Lambda each execution brings its own CPU. Here hundreds at once would starve AWS and the cluster."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

MOST_WAITS = 20  # AWS may be hanging on purpose


class Turns:
    """Executions start a few at a time. One that waits counts as running, and its wait is on the clock."""

    def __init__(self, for_each_core: int, seconds: float, swamped: Callable[[], bool] = bool) -> None:
        self._starting = threading.Semaphore(for_each_core * (os.cpu_count() or 1))
        self._seconds = seconds  # after which one that is still running makes way
        self._swamped = swamped  # unless it is only slow because so many are running

    @contextmanager
    def take(self) -> Iterator[None]:
        self._starting.acquire()
        ended = threading.Event()

        def make_way() -> None:
            for _ in range(MOST_WAITS):
                if ended.wait(self._seconds) or not self._swamped():
                    break
            self._starting.release()

        threading.Thread(target=make_way, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
