"""A Kubernetes API client that speaks raw JSON.

The official client's models cost a cold start 0.6 s and a large list many times that. Its transport takes
no TLS context of ours, and so refuses older clusters' certificates.
Requests go through urllib3, which botocore has loaded already.
"""

import os
import ssl
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, cast
from urllib.parse import urlencode

import urllib3
from pydantic_core import from_json, to_json
from tenacity import retry, retry_if_exception, stop_after_attempt
from urllib3 import BaseHTTPResponse

from spotkeeper.errors import SpotkeeperError
from spotkeeper.kube import proxies
from spotkeeper.values import Json

CONNECTIONS = 128  # kept open. Only behind a slow admission webhook are so many in use
MAX_WATCHES = 400  # each takes a socket and a thread, and a Lambda function has 1,024 of either
WATCH_SECONDS = 20  # bounds how long a connection that died in silence goes unnoticed
PAGE_SIZE = 500
HEAD_BYTES = 2048  # of a list: enough for its metadata
JSON = "application/json"
# Lists from the server's cache, which is as fresh as a watch and has pods indexed by node. Otherwise many
# servers read every pod from etcd to apply a selector: seconds among 10,000. Such a list is not paged.
CACHED = {"resourceVersion": "0"}
READ_TIMEOUT = urllib3.Timeout(connect=2, read=10)
# An admission webhook may hold a write for 30 s and then let it pass, and hanging up would cancel it.
WRITE_SECONDS = 34  # when the API server gives up
WRITE_TIMEOUT = urllib3.Timeout(connect=2, read=WRITE_SECONDS + 2)
# One quick second try covers a kept-alive connection that the server has closed. Callers loop for more.
RETRIES = urllib3.Retry(total=1, redirect=False, respect_retry_after_header=False)


class ClusterError(SpotkeeperError):
    """The cluster could not be reached, or it refused the request."""

    def __init__(self, message: str, status: int = 0, body: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = body or {}

    @property
    def unreachable(self) -> bool:
        """No answer came, so there is no status."""
        return self.status == 0

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed in a moment. After a 401 the token may have been renewed."""
        return self.unreachable or self.status in (401, 409, 410, 429) or self.status >= 500


class KubeconfigError(ClusterError):
    """The cluster is out of reach because its kubeconfig cannot be used."""


# For a write that reads first, and names the version that it read.
despite_conflicts = retry(
    retry=retry_if_exception(lambda error: isinstance(error, ClusterError) and error.status == 409),
    stop=stop_after_attempt(5),
    reraise=True,
)


class Patch(StrEnum):
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    JSON = "application/json-patch+json"
    APPLY = "application/apply-patch+yaml"


class Api:
    """One cluster. Safe to share between threads. `authorization` and `tls` are asked at every request."""

    def __init__(
        self,
        server: str,
        tls: ssl.SSLContext | Callable[[], ssl.SSLContext],
        authorization: Callable[[], str | None],
        *,
        context: str = "",
        namespace: str = "",
        server_name: str | None = None,
        proxy: str | None = None,
        headers: Sequence[tuple[str, str]] = (),
        on_unauthorized: Callable[[], None] = lambda: None,
    ) -> None:
        self.server = server.rstrip("/")
        self.context = context  # the kubeconfig's, if one led here
        self.namespace = namespace or "default"  # that context's, or the pod's own
        self._tls = tls if callable(tls) else lambda: tls
        self._authorization, self._headers, self._on_unauthorized = authorization, headers, on_unauthorized
        self._timeout: urllib3.Timeout | None = None
        proxy = proxy or proxies.from_environment(server, os.environ)
        self._pool = proxies.connections(CONNECTIONS, self._tls(), server_name, proxy)
        self._watches = proxies.connections(MAX_WATCHES, self._tls(), server_name, proxy)
        if proxy and server.startswith("http:") and len(dict(headers)) < len(headers):
            # urllib3 would join them into one name.
            raise KubeconfigError("several groups cannot be impersonated over plain HTTP through a proxy")

    def get(self, path: str, **query: str | int) -> Json:
        return self._call("GET", path, query)

    def list_as(self, path: str, shape: str, **query: str | int) -> Json:
        """A list in a lighter shape, such as `Table` or `PartialObjectMetadataList`."""
        return self._call("GET", path, query, Accept=f"{JSON};as={shape};g=meta.k8s.io;v=v1")

    def find(self, path: str) -> Json | None:
        """The object, or None where there is no such object."""
        try:
            return self.get(path)
        except ClusterError as error:
            if error.status == 404:
                return None
            raise

    def items(self, path: str, **query: str | int) -> Iterator[Json]:
        """Every item of a list, a page in memory at a time."""
        return (item for page in self.pages(path, **query) for item in page["items"])

    def pages(self, path: str, **query: str | int) -> Iterator[Json]:
        query = {"limit": PAGE_SIZE, **query}
        while True:
            page = self.get(path, **query)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query.pop("resourceVersion", None)  # the token holds it, and the server refuses both
            query["continue"] = token

    def all_items(self, path: str, **query: str | int) -> Iterator[Json]:
        """For a long list. It comes compressed, and the server writes a page while the last one is parsed."""

        def fetch(**more: str) -> bytes:
            asked = {"limit": PAGE_SIZE, **query, **more}
            return self._send("GET", path, asked, {"Accept-Encoding": "gzip"}, timeout=READ_TIMEOUT).data

        with ThreadPoolExecutor(1) as thread:
            following: Future[bytes] | None = thread.submit(fetch)
            while following:
                body = following.result()
                head = self._parsed(body[:HEAD_BYTES], partial=True)
                # A custom resource's list has its items first.
                page = head if [*head][-2:] == ["metadata", "items"] else self._parsed(body)
                token = page["metadata"].get("continue")
                following = thread.submit(fetch, **{"continue": token}) if token else None
                yield from (self._parsed(body) if page is head else page)["items"]

    def create(self, path: str, body: Json, **query: str | int) -> Json:
        return self._call("POST", path, query, body)

    def replace(self, path: str, body: Json) -> Json:
        return self._call("PUT", path, {}, body)

    def patch(self, path: str, body: Json | list[Json], kind: Patch = Patch.MERGE, **query: str) -> Json:
        return self._call("PATCH", path, query, body, **{"Content-Type": kind})

    def delete(self, path: str, options: Json | None = None) -> Json:
        return self._call("DELETE", path, {}, options)

    def watch(self, path: str, **query: str | int) -> "Watch":
        query = {**query, "watch": 1, "allowWatchBookmarks": 1, "timeoutSeconds": WATCH_SECONDS}
        timeout = urllib3.Timeout(connect=2, read=WATCH_SECONDS + 2)
        return Watch(self._send("GET", path, query, {}, timeout=timeout, preload_content=False))

    def within(self, seconds: float) -> "Api":
        """The same cluster, for a caller that cannot wait longer than this for a reply.

        Not for a write that matters: behind a webhook that takes longer, no try would ever succeed.
        """
        hasty = copy(self)
        hasty._timeout = urllib3.Timeout(total=seconds)
        return hasty

    def _call(self, method: str, path: str, query: Json, body: object = None, **headers: str) -> Json:
        payload = None if body is None else to_json(body)
        timeout = self._timeout or (READ_TIMEOUT if method == "GET" else WRITE_TIMEOUT)
        reply = self._send(method, path, query, headers, body=payload, timeout=timeout)
        return self._parsed(reply.data)

    def _parsed(self, body: bytes, partial: bool = False) -> Json:
        try:
            return cast(Json, from_json(body, allow_partial=partial))
        except ValueError as error:
            raise ClusterError(f"{self.server} does not answer like a Kubernetes API server") from error

    def _send(self, method: str, path: str, query: Json, headers: Json, **options: Any) -> BaseHTTPResponse:
        pool = self._watches if "watch" in query else self._pool
        pool.connection_pool_kw["ssl_context"] = self._tls()  # a new certificate gets new connections
        sent = urllib3.HTTPHeaderDict(self._headers)
        sent.update({"Accept": JSON, "Content-Type": JSON, "User-Agent": "spotkeeper", **headers})
        if authorization := self._authorization():
            sent["Authorization"] = authorization
        url = self.server + path + (f"?{urlencode(query)}" if query else "")
        try:
            reply = pool.request(method, url, headers=sent, retries=RETRIES, **options)
            if reply.status == 401:
                self._on_unauthorized()
            if reply.status >= 300:
                body = from_json(reply.data) if reply.headers.get("Content-Type", "").startswith(JSON) else {}
                message = body.get("message") or reply.reason
                raise ClusterError(f"{method} {path}: {reply.status} {message}", reply.status, body)
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise ClusterError(f"cannot reach the API server at {self.server}: {cause}") from error
        return reply


class Watch:
    """The events of one watch request, until the server ends it."""

    def __init__(self, reply: BaseHTTPResponse) -> None:
        self._reply = reply

    def __iter__(self) -> Iterator[Json]:
        try:
            for line in self._reply:  # type: ignore[attr-defined,unused-ignore]
                event = from_json(line)
                if event["type"] == "ERROR":
                    status = event["object"]
                    raise ClusterError(f"a watch ended: {status.get('message')}", status.get("code", 0))
                yield event
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise ClusterError(f"a watch broke off: {error}") from error
        finally:
            self._reply.close()

    def interrupt(self) -> None:
        """From another thread, end the wait for the next event."""
        with suppress(OSError, ValueError, RuntimeError):  # it has ended already
            self._reply.shutdown()


def timestamp() -> str:
    """Now, as an object's status spells it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
