"""Waiting for a condition, and doing something later."""

import heapq
import itertools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from spotkeeper.errors import SpotkeeperError

T = TypeVar("T")


class WaitError(SpotkeeperError):
    pass


def until(check: Callable[[], T | None], what: str = "", timeout: float = 60, every: float = 0.05) -> T:
    """The first true value that `check` gives."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise WaitError(f"waited {timeout:g} s in vain for {what or check.__qualname__}")
        time.sleep(every)
    return result


class Timers:
    """Runs actions at their `time.monotonic` moments, on a few threads however many are waiting."""

    def __init__(self, workers: int) -> None:
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._closed = False
        self._workers = ThreadPoolExecutor(workers)
        threading.Thread(target=self._run, daemon=True).start()

    def at(self, moment: float, action: Callable[[], object]) -> None:
        with self._changed:
            heapq.heappush(self._due, (moment, next(self._order), action))
            self._changed.notify()

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        self.at(time.monotonic() + seconds, action)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._workers.shutdown(cancel_futures=True)

    def _run(self) -> None:
        with self._changed:
            while not self._closed:
                left = self._due[0][0] - time.monotonic() if self._due else 60
                if left > 0:
                    self._changed.wait(min(left, 60))
                else:
                    self._workers.submit(_logged, heapq.heappop(self._due)[2])


def _logged(action: Callable[[], object]) -> None:
    try:
        action()
    except Exception:
        logging.getLogger(__name__).exception("the sandbox failed in a timed action")
