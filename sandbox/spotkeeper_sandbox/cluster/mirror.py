"""A live copy of a collection. It shares no watch code with the product, which it is used to measure."""

import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import urllib3
from pydantic_core import from_json

from spotkeeper.values import Json

Listener = Callable[[Json | None, Json | None], None]  # the object before and after; None where absent


class Mirror:
    """`objects` is keyed by UID. The listener is called on one thread, in order, until `close`."""

    def __init__(self, url: str, tls: ssl.SSLContext, token: str, listener: Listener) -> None:
        self.objects: dict[str, Json] = {}
        self._url = url
        self._listener = listener
        self._pool = urllib3.PoolManager(
            ssl_context=tls, headers={"Authorization": f"Bearer {token}"}, retries=False
        )
        self._stream: urllib3.BaseHTTPResponse | None = None
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._follow, args=(self._list(),), daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._stream:
            with suppress(ValueError, RuntimeError, OSError):  # it has ended already
                self._stream.shutdown()

    def _follow(self, version: str) -> None:
        while not self._closed.is_set():
            with suppress(urllib3.exceptions.HTTPError, ValueError):  # a stream may end in mid-line
                self._watch(version or self._list())
            version = ""
            self._closed.wait(0.1)

    def _list(self) -> str:
        reply = self._pool.request("GET", self._url)
        if reply.status != 200:
            raise urllib3.exceptions.HTTPError(f"{self._url}: {reply.status}")
        page = from_json(reply.data)
        listed = {item["metadata"]["uid"]: item for item in page["items"]}
        for uid, item in listed.items():
            self._put(uid, item)
        for uid in self.objects.keys() - listed.keys():
            self._put(uid, None)
        return str(page["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> None:
        query = {"watch": "1", "resourceVersion": version}
        with self._pool.request("GET", self._url, fields=query, preload_content=False) as stream:
            self._stream = stream
            if stream.status != 200 or self._closed.is_set():
                return
            for event in map(from_json, _lines(stream.stream(None))):
                if event["type"] == "ERROR":
                    return
                item = event["object"]
                self._put(item["metadata"]["uid"], None if event["type"] == "DELETED" else item)

    def _put(self, uid: str, item: Json | None) -> None:
        before = self.objects.get(uid)
        if item:
            self.objects[uid] = item
        else:
            self.objects.pop(uid, None)
        if not self._closed.is_set():
            self._listener(before, item)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole
