"""Virtual time for functions that run side by side: one task runs at a time, until it sleeps."""

import heapq
import itertools
import threading
from concurrent.futures import Future
from contextlib import suppress
from types import SimpleNamespace

from spotkeeper.clock import Clock

# Ahead of the wall clock, by which the control plane dates its pods.
START = 4_000_000_000.0


class Killed(BaseException):
    """Unwinds a dead function. No handler in the product catches it, and every later call raises it again."""


class Process:
    """One execution of a function, or one actor of the outside world."""

    def __init__(self, name):
        self.name = name
        self.dead = False


class Scheduler(Clock):
    def __init__(self):
        self._now = START
        self._queue = []
        self._order = itertools.count()
        self._local = threading.local()
        self._local.process = Process("test")
        self._tasks = {}

    @property
    def process(self):
        """None on a thread that the product started by itself."""
        return getattr(self._local, "process", None)

    def now(self):
        return self._now

    def sleep(self, seconds):
        self._check()
        wake = self._now + seconds
        if self._queue and self._queue[0][0] <= wake:
            baton = self._baton(wake)
            self._pass_on()
            baton.acquire()
        self._now = max(self._now, wake)
        self._check()

    def sleep_about(self, seconds):
        self.sleep(seconds)

    def spawn(self, process, work, after=0):
        baton, future = self._baton(self._now + after), Future()

        def run():
            self._local.process = process
            baton.acquire()
            try:
                self._check()
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
            del self._tasks[future]
            self._pass_on()

        self._tasks[future] = process
        threading.Thread(target=run, daemon=True).start()
        return future

    def join(self, future):
        if not future.done():
            baton = _taken_lock()
            future.add_done_callback(lambda _: self._push(self._now, baton))
            self._pass_on()
            baton.acquire()
        return future.result()

    def close(self):
        while self._tasks:
            for process in self._tasks.values():
                process.dead = True
            self.sleep(60)

    def _check(self):
        if self.process.dead:
            raise Killed

    def _baton(self, at):
        self._push(at, baton := _taken_lock())
        return baton

    def _push(self, at, baton):
        heapq.heappush(self._queue, (at, next(self._order), baton))

    def _pass_on(self):
        self._now, _, baton = heapq.heappop(self._queue)
        baton.release()


def _taken_lock():
    lock = threading.Lock()
    lock.acquire()
    return lock


class Executor:
    """In place of ThreadPoolExecutor: each piece of work is a task of the same process."""

    def __init__(self, scheduler):
        self._scheduler, self._tasks = scheduler, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for task in self._tasks:
            with suppress(Exception):
                self._scheduler.join(task)

    def submit(self, work, *arguments):
        self._tasks.append(task := self._scheduler.spawn(self._scheduler.process, lambda: work(*arguments)))
        return SimpleNamespace(result=lambda: self._scheduler.join(task))

    def map(self, work, items):
        return [future.result() for future in [self.submit(work, item) for item in items]]
