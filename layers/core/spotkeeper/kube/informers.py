"""Lists that are read when first asked for, kept fresh by a watch or by reading again, and dropped unused."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from enum import Enum, auto
from typing import Any, Generic, TypeVar, cast

from spotkeeper.kube.client import CACHED, MAX_WATCHES, Api, ClusterError, Watch
from spotkeeper.values import Json

READERS = 8
POLLERS = 4
UNUSED_SECONDS = 30
RETRY_SECONDS = 0.5
BELIEVED_AFTER = 3  # refusals in a row
REFUSED_RETRY_SECONDS = 10

T = TypeVar("T")
R = TypeVar("R")
Parser = Callable[[Json], T]


class Follow(Enum):
    NEVER = auto()
    ALWAYS = auto()
    FROM_NOW = auto()  # not a list: only the items that change, and nobody is woken for them
    IF_ANY = auto()  # most namespaces have no budget or quota, and so need no watch


class Informer(Generic[T]):
    """One list. Other threads update it."""

    def __init__(self, api: Api, path: str, query: Json, parse: Parser[T], wake: Callable[[], None]) -> None:
        self._api, self._path, self._query, self._parse, self._wake = api, path, query, parse, wake
        self._lock = threading.Lock()
        self._entries: dict[str, tuple[int, T]] = {}
        self._derived: dict[object, Any] = {}
        self._version = ""
        self._watch: Watch | None = None
        self._closed = False
        self._refusals = 0
        self.loaded = False
        self.error: ClusterError | None = None
        self.busy = False  # being read, or watched
        self.watched = False
        self.tried_at = self.read_at = -float("inf")
        self.used_at = 0.0
        self._deleted: deque[T] | None = None

    @property
    def refused(self) -> bool:
        """Whether we may not read it. An API server that is starting refuses everyone for a moment."""
        return not self.loaded and self._refusals >= BELIEVED_AFTER

    @property
    def settled(self) -> bool:
        return self.loaded or self.refused

    @property
    def current(self) -> bool:
        return self.loaded and self.error is None

    @property
    def age(self) -> float:
        return 0 if self.watched else time.monotonic() - self.read_at

    @property
    def items(self) -> Sequence[T]:
        return self.derived(tuple)

    def find(self, uid: str) -> T | None:
        return entry[1] if (entry := self._entries.get(uid)) else None

    def derived(self, build: Callable[[list[T]], R]) -> R:
        """Something made from the items, and built again only when they change."""
        with self._lock:
            if build not in self._derived:
                self._derived[build] = build([item for _, item in self._entries.values()])
            return cast(R, self._derived[build])

    def update(self, raw: Json, only_known: bool = True) -> None:
        """Take in an event, or the reply to a write of ours, which the watch may be slow to show."""
        uid, entry = raw["metadata"]["uid"], self._entry(raw)
        with self._lock:
            known = self._entries.get(uid)
            if known[0] < entry[0] if known else not only_known:
                self._entries[uid], self._derived = entry, {}

    def read(self) -> None:
        self.tried_at = time.monotonic()
        # After a failure we may reach another server, whose cache could take us back in time.
        source = CACHED if self._path.endswith("/pods") and not self.error else {}
        entries: dict[str, tuple[int, T]] = {}
        try:
            for page in self._api.pages(self._path, **self._query, **source):
                self._version = page["metadata"]["resourceVersion"]
                entries |= {raw["metadata"]["uid"]: self._entry(raw) for raw in page["items"]}
        except ClusterError as error:
            if error.status != 404:  # a kind that is not installed has no objects
                self._refusals = 0 if error.transient else self._refusals + 1
                self.error = error
                return
        with self._lock:
            newer = {uid: e for uid, e in self._entries.items() if uid in entries and e[0] > entries[uid][0]}
            self._entries, self._derived = entries | newer, {}
        self.loaded, self.error, self.read_at = True, None, time.monotonic()

    def skip_to_now(self) -> None:
        self.tried_at, self._deleted = time.monotonic(), deque()
        try:
            self._version = self._api.get(self._path, limit=1)["metadata"]["resourceVersion"]
        except ClusterError as error:
            self._refusals, self.error = 0 if error.transient else self._refusals + 1, error
        else:
            self.loaded, self.error, self.read_at = True, None, time.monotonic()

    def take(self) -> list[T]:
        """The items that have changed or gone since the last call, of an informer that follows from now."""
        with self._lock:
            entries, self._entries, self._derived = self._entries, {}, {}
        return [*(item for _, item in entries.values()), *self.take_deleted()]

    def take_deleted(self) -> list[T]:
        """The last state of each item that has gone since the last call. The first call begins the record."""
        deleted = self._deleted = deque() if self._deleted is None else self._deleted
        return [deleted.popleft() for _ in range(len(deleted))]

    def follow(self, permits: threading.Semaphore) -> None:
        """Apply changes until the informer is closed, or the watch fails and the list must be read again."""
        try:
            while not self._closed:
                opened = time.monotonic()
                self._watch = self._api.watch(self._path, **self._query, resourceVersion=self._version)
                if self._closed:
                    self._watch.interrupt()
                for event in self._watch:
                    self._apply(event["type"], event["object"])
                if time.monotonic() - opened < RETRY_SECONDS:
                    raise ClusterError(f"the watch of {self._path} keeps ending")
        except ClusterError as error:
            # A role that may list but not watch is served by reading again.
            self.error = error if error.transient else None
        finally:
            permits.release()
            self.busy = self.watched = False
            self._wake()

    def close(self) -> None:
        self._closed = True
        if self._watch:
            self._watch.interrupt()

    def _apply(self, kind: str, raw: Json) -> None:
        self._version = raw["metadata"]["resourceVersion"]
        if kind == "DELETED":
            if self._deleted is not None:
                self._deleted.append(self._parse(raw))
            with self._lock:
                self._entries.pop(raw["metadata"]["uid"], None)
                self._derived = {}
        elif kind != "BOOKMARK":
            self.update(raw, only_known=False)
        self._wake()

    def _entry(self, raw: Json) -> tuple[int, T]:
        return int(raw["metadata"]["resourceVersion"]), self._parse(raw)


class Informers:
    """The informers of one thread. With `wake` they are read in the background; without, at once."""

    def __init__(self, api: Api, wake: Callable[[], None] | None = None) -> None:
        self._api, self._background = api, wake is not None
        self._wake = wake or _nobody
        self._informers: dict[object, Informer[Any]] = {}
        self._readers = ThreadPoolExecutor(READERS, "reader")
        self._pollers = ThreadPoolExecutor(POLLERS, "poller")
        self._permits = threading.Semaphore(MAX_WATCHES)  # a watch holds one until it ends

    def get(
        self, path: str, parse: Parser[T], follow: Follow = Follow.NEVER, max_age: float = 1, **query: str
    ) -> Informer[T]:
        """While it is not watched, the list is read again once it is older than `max_age`."""
        return self._get(path, parse, follow, max_age, query, self._readers)

    def poll(self, path: str, parse: Parser[T], max_age: float) -> Informer[T]:
        """For a list that the caller can do without. If it hangs, it holds up none that is needed."""
        return self._get(path, parse, Follow.NEVER, max_age, {}, self._pollers)

    def _get(
        self, path: str, parse: Parser[T], follow: Follow, max_age: float, query: Json, threads: Executor
    ) -> Informer[T]:
        key = (path, parse, follow, *query.items())
        if (informer := self._informers.get(key)) is None:
            wake = _nobody if follow is Follow.FROM_NOW else self._wake
            informer = self._informers[key] = Informer(self._api, path, query, parse, wake)
        now = informer.used_at = time.monotonic()
        if not self._background:
            while not informer.settled:
                informer.read()
                if informer.error and informer.error.transient:
                    raise informer.error
        elif not informer.busy:
            retry = REFUSED_RETRY_SECONDS if informer.refused else RETRY_SECONDS
            pause = retry if informer.error else max_age
            if now - informer.tried_at >= pause:
                informer.busy = True
                threads.submit(self._load, informer, follow)
        return informer

    def watch(self, path: str, parse: Parser[T], **query: str) -> Informer[T]:
        return self.get(path, parse, Follow.ALWAYS, 1, **query)

    def changes(self, path: str, parse: Parser[T], **query: str) -> Informer[T] | None:
        """An informer to `take` from, while it is watching."""
        if not self._background:
            return None
        informer = self.get(path, parse, Follow.FROM_NOW, REFUSED_RETRY_SECONDS, **query)
        return informer if informer.watched else None

    def errors(self) -> list[ClusterError]:
        return [error for informer in self._informers.values() if (error := informer.error)]

    def drop_unused(self) -> None:
        oldest = time.monotonic() - UNUSED_SECONDS
        for key in [key for key, informer in self._informers.items() if informer.used_at < oldest]:
            self._informers.pop(key).close()

    def close(self) -> None:
        for threads in (self._readers, self._pollers):
            threads.shutdown(wait=False, cancel_futures=True)
        for informer in self._informers.values():
            informer.close()

    def _load(self, informer: Informer[T], follow: Follow) -> None:
        try:
            informer.skip_to_now() if follow is Follow.FROM_NOW else informer.read()
        except Exception as error:  # an executor would swallow it, and the drain would wait in silence
            informer.error = ClusterError(f"cannot understand the API server's reply: {error!r}")
        wanted = bool(informer.items) if follow is Follow.IF_ANY else follow is not Follow.NEVER
        if wanted and informer.current and self._permits.acquire(blocking=False):
            informer.watched = True
            threading.Thread(target=informer.follow, args=(self._permits,), name="watch", daemon=True).start()
        else:
            informer.busy = False
        self._wake()


def _nobody() -> None:
    pass
