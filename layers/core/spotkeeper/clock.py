"""Time as a dependency, so that hours of back-off can be played in seconds."""

import random
import time


class Clock:
    """The wall clock, in seconds since the epoch."""

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def sleep_about(self, seconds: float) -> None:
        """With jitter, so that functions that were throttled together do not come back together."""
        self.sleep(seconds * random.uniform(0.5, 1.5))
