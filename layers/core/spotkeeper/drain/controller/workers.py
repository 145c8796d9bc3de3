"""Writes that run side by side, while their results are handled on the controller's one thread.

Few run at once while the API server answers promptly, since more would only queue there. A call that hangs,
as each does behind a slow admission webhook, gives up its place and holds up no other.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from queue import SimpleQueue
from threading import Condition, Event, Thread

from spotkeeper.kube.client import ClusterError


class Queue(Enum):
    """Each has threads of its own, so that calls which hang in one hold up no other."""

    FIRST_TRIES = auto()
    RETRIES = auto()
    LAST_CALLS = auto()
    PROGRESS = auto()
    DRY_RUNS = auto()


HANGING_SECONDS = 1
THREADS = {
    Queue.FIRST_TRIES: 16,
    Queue.RETRIES: 8,
    Queue.LAST_CALLS: 48,  # a busy API server shares its time among the requests that are open
    Queue.PROGRESS: 4,
    Queue.DRY_RUNS: 2,
}
# Enough for a full node. With the watches, all of them fit in a Lambda function's 1,024 threads and sockets.
MOST_THREADS = {
    Queue.FIRST_TRIES: 112,
    Queue.RETRIES: 112,
    Queue.LAST_CALLS: 224,
    Queue.PROGRESS: 32,
    Queue.DRY_RUNS: 16,
}
THREADS_FOR_EACH_HANGING = 6


Send = Callable[[], bool]  # False where it wrote nothing
Done = Callable[[bool, ClusterError | None], None]  # whether it wrote, and what stood in its way


@dataclass(frozen=True, slots=True)
class Call:
    send: Send
    done: Done
    name: str = "a write"
    needless: Callable[[], bool] = lambda: False  # then nobody waits for its answer


def either(name: str, ways: Sequence[Send], done: Done) -> list[Call]:
    """Ways to one end, to be submitted together: each is tried if those before it fail or hang.

    `done` is called once: when one has written, or when none is left.
    """
    written, unanswered = Event(), len(ways)
    errors: list[ClusterError] = []

    def send(way: Send) -> bool:
        if written.is_set() or not way():
            return False
        written.set()
        return True

    def answered(wrote: bool, error: ClusterError | None) -> None:
        nonlocal unanswered
        errors.extend([error] if error else [])
        if unanswered and not (unanswered := 0 if wrote else unanswered - 1):
            all_errors = ClusterError("; ".join(sorted(map(str, errors))))
            done(wrote, all_errors if len(errors) > 1 else next(iter(errors), None))

    return [Call(partial(send, way), answered, name, written.is_set) for way in ways]


@dataclass(eq=False)
class _Worker:
    calls: deque[Call] = field(default_factory=deque)  # those that are to follow the current one
    current: Call | None = None
    since: float = field(default_factory=time.monotonic)

    @property
    def hanging(self) -> bool:
        return time.monotonic() - self.since > HANGING_SECONDS


class Workers:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._changed = Condition()
        self._waiting: dict[Queue, deque[deque[Call]]] = {queue: deque() for queue in Queue}
        self._working: dict[Queue, set[_Worker]] = {queue: set() for queue in Queue}
        self._finished: SimpleQueue[tuple[Queue, Callable[[], None]]] = SimpleQueue()
        self._pending: Counter[Queue] = Counter()
        self._closed = False

    def submit(self, queue: Queue, *calls: Call) -> None:
        """These run one after another, unless one hangs."""
        self._pending[queue] += len(calls)
        with self._changed:
            self._waiting[queue].append(deque(calls))
            self._staff(queue)

    def backlog(self, queue: Queue) -> int:
        """The calls that a new one would wait for."""
        return self._pending[queue] - self.hanging(queue)

    def hanging(self, queue: Queue) -> int:
        with self._changed:
            return sum(worker.hanging for worker in self._working[queue])

    def unanswered(self, seconds: float) -> list[str]:
        """The names of the calls that have been under way for so long."""
        with self._changed:
            workers = sorted((w for each in self._working.values() for w in each), key=lambda w: w.since)
            return [w.current.name for w in workers if w.current and time.monotonic() - w.since > seconds]

    def collect(self) -> None:
        while not self._finished.empty():
            queue, done = self._finished.get()
            self._pending[queue] -= 1
            done()
        with self._changed:
            for queue, workers in self._working.items():
                for worker in workers:
                    while worker.hanging and worker.calls:
                        self._waiting[queue].append(deque([worker.calls.popleft()]))
                self._staff(queue)

    def close(self) -> None:
        """Waits for calls under way: a release must not land after its drain was undone."""
        awaited = [workers for queue, workers in self._working.items() if queue is not Queue.DRY_RUNS]
        with self._changed:
            self._closed = True
            self._changed.wait_for(
                lambda: all(not w.current or w.current.needless() for workers in awaited for w in workers)
            )
        self.collect()

    def _places(self, queue: Queue) -> int:
        more = THREADS_FOR_EACH_HANGING * self.hanging(queue)
        return 0 if self._closed else min(THREADS[queue] + more, MOST_THREADS[queue])

    def _staff(self, queue: Queue) -> None:
        waiting, working = self._waiting[queue], self._working[queue]
        for _ in range(min(len(waiting), self._places(queue) - len(working))):
            working.add(worker := _Worker(waiting.popleft()))
            Thread(target=self._work, args=(queue, worker), name=queue.name, daemon=True).start()

    def _work(self, queue: Queue, worker: _Worker) -> None:
        while call := self._next(queue, worker):
            try:
                done = partial(call.done, call.send(), None)
            except ClusterError as error:
                done = partial(call.done, False, error)
            except Exception as error:  # ending the thread, it would leave the pod busy for ever
                done = partial(call.done, False, ClusterError(repr(error)))
            self._finished.put((queue, done))
            self._wake()

    def _next(self, queue: Queue, worker: _Worker) -> Call | None:
        with self._changed:
            waiting, working = self._waiting[queue], self._working[queue]
            if not worker.calls and waiting and len(working) <= self._places(queue):
                worker.calls = waiting.popleft()
            worker.current, worker.since = worker.calls.popleft() if worker.calls else None, time.monotonic()
            if worker.current is None:
                working.remove(worker)
            self._changed.notify_all()
            return worker.current
