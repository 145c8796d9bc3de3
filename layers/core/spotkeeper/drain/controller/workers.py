"""Writes that run side by side, while their results are handled on the engine's one thread."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

from spotkeeper.kube.client import ClusterError
from spotkeeper.values import Json

Outcome = Json | bool | ClusterError | None


@dataclass(frozen=True, slots=True)
class Call:
    send: Callable[[], Outcome]
    done: Callable[[Outcome], None]


class Workers:
    """A pool of its own, so that calls which hang in one lane hold up no other."""

    def __init__(self, name: str, workers: int, wake: Callable[[], None]) -> None:
        self._pool = ThreadPoolExecutor(workers, name)
        self._wake = wake
        self._finished: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.pending = 0

    def submit(self, *calls: Call) -> None:
        """These run one after another."""
        self.pending += len(calls)
        self._pool.submit(self._run, calls)

    def collect(self) -> None:
        while not self._finished.empty():
            self.pending -= 1
            self._finished.get()()

    def close(self) -> None:
        """Waits for calls under way: a release must not land after its drain was undone."""
        self._pool.shutdown(cancel_futures=True)
        self.collect()

    def _run(self, calls: Sequence[Call]) -> None:
        for call in calls:
            try:
                outcome = call.send()
            except ClusterError as error:
                outcome = error
            except Exception as error:  # swallowed by the executor, it would leave the pod busy for ever
                outcome = ClusterError(repr(error))
            self._finished.put(partial(call.done, outcome))
            self._wake()
