"""Time and threads as dependencies, so that hours of back-off can be played in seconds."""

import random
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, wait_random_exponential

from spotkeeper.errors import SpotkeeperError

T = TypeVar("T")
NewExecutor = Callable[[int], Executor]  # given the number of workers, as ThreadPoolExecutor is


class Clock:
    """The wall clock, in seconds since the epoch."""

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def sleep_about(self, seconds: float) -> None:
        """With jitter, so that functions that were throttled together do not come back together."""
        self.sleep(seconds * random.uniform(0.5, 1.5))

    def retry(self, work: Callable[[], T], seconds: float = 90) -> T:
        """Through transient errors, for so long. Lambda's own retry would come a minute later."""
        until = self.now() + seconds
        return Retrying(
            sleep=self.sleep,
            stop=lambda _: self.now() > until,
            wait=wait_random_exponential(multiplier=0.4, max=min(5, seconds / 3)),
            retry=retry_if_exception(lambda error: isinstance(error, SpotkeeperError) and error.transient),
            reraise=True,
        )(work)
