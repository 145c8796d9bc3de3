"""Writes that run side by side, while their results are handled on the controller's one thread."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from queue import SimpleQueue

from spotkeeper.kube.client import ClusterError


class Queue(Enum):
    """Each has threads of its own, so that calls which hang in one hold up no other."""

    FIRST_TRIES = auto()
    RETRIES = auto()
    LAST_CALLS = auto()
    PROGRESS = auto()


THREADS = {Queue.FIRST_TRIES: 16, Queue.RETRIES: 8, Queue.LAST_CALLS: 16, Queue.PROGRESS: 4}


@dataclass(frozen=True, slots=True)
class Call:
    send: Callable[[], bool]  # False where it wrote nothing
    done: Callable[[bool, ClusterError | None], None]  # whether it wrote, and what stopped it


class Workers:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._threads = {queue: ThreadPoolExecutor(count, queue.name) for queue, count in THREADS.items()}
        self._wake = wake
        self._finished: SimpleQueue[tuple[Queue, Callable[[], None]]] = SimpleQueue()
        self.pending: Counter[Queue] = Counter()

    def submit(self, queue: Queue, *calls: Call) -> None:
        """These run one after another."""
        self.pending[queue] += len(calls)
        self._threads[queue].submit(self._run, queue, *calls)

    def collect(self) -> None:
        while not self._finished.empty():
            queue, done = self._finished.get()
            self.pending[queue] -= 1
            done()

    def close(self) -> None:
        """Waits for calls under way: a release must not land after its drain was undone."""
        for threads in self._threads.values():
            threads.shutdown(cancel_futures=True)
        self.collect()

    def _run(self, queue: Queue, *calls: Call) -> None:
        for call in calls:
            try:
                done = partial(call.done, call.send(), None)
            except ClusterError as error:
                done = partial(call.done, False, error)
            except Exception as error:  # swallowed by the executor, it would leave the pod busy for ever
                done = partial(call.done, False, ClusterError(repr(error)))
            self._finished.put((queue, done))
            self._wake()
