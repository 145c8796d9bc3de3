"""A Kubernetes API client that speaks raw JSON.

The official client's models cost a cold start 0.6 s and a large list many times that, so it is used only
to read kubeconfigs (see `kubeconfig`). Requests go through urllib3, which botocore has loaded already.
"""

import ssl
from collections.abc import Callable, Iterator
from enum import StrEnum
from urllib.parse import urlencode

import urllib3
from pydantic_core import from_json, to_json

from spotkeeper.errors import SpotkeeperError
from spotkeeper.model.base import Json

CONNECTIONS = 32  # EKS gives a caller that is no service account 49 seats
PAGE_SIZE = 500
TIMEOUT = urllib3.Timeout(connect=2, read=10)
# One quick second try covers a kept-alive connection that the server has closed. Callers loop for more.
RETRIES = urllib3.Retry(total=1, redirect=False, respect_retry_after_header=False)


class ClusterError(SpotkeeperError):
    """The cluster could not be reached (`status` 0), or it refused the request."""

    def __init__(self, message: str, status: int = 0, body: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = body or {}


class Patch(StrEnum):
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    JSON = "application/json-patch+json"
    APPLY = "application/apply-patch+yaml"


class Api:
    """One cluster. Safe to share between threads. `authorization` is asked anew for every request."""

    def __init__(
        self,
        server: str,
        tls: ssl.SSLContext,
        authorization: Callable[[], str | None],
        *,
        server_name: str | None = None,
        proxy: str | None = None,
    ) -> None:
        self.server = server.rstrip("/")
        self._authorization = authorization
        options: Json = {"maxsize": CONNECTIONS, "ssl_context": tls, "server_hostname": server_name}
        self._pool = urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)

    def get(self, path: str, **query: str | int) -> Json:
        return self._call("GET", path, query)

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
        query = {"limit": PAGE_SIZE, **query}
        while True:
            page = self.get(path, **query)
            yield from page["items"]
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def create(self, path: str, body: Json, **query: str | int) -> Json:
        return self._call("POST", path, query, body)

    def replace(self, path: str, body: Json) -> Json:
        return self._call("PUT", path, {}, body)

    def patch(self, path: str, body: Json | list[Json], kind: Patch = Patch.MERGE, **query: str) -> Json:
        return self._call("PATCH", path, query, body, kind)

    def delete(self, path: str, options: Json | None = None) -> Json:
        return self._call("DELETE", path, {}, options)

    def _call(
        self,
        method: str,
        path: str,
        query: Json,
        body: object = None,
        content_type: str = "application/json",
    ) -> Json:
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "spotkeeper"}
        if authorization := self._authorization():
            headers["Authorization"] = authorization
        url = self.server + path + (f"?{urlencode(query)}" if query else "")
        payload = None if body is None else to_json(body)
        try:
            reply = self._pool.request(
                method, url, body=payload, headers=headers, timeout=TIMEOUT, retries=RETRIES
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise ClusterError(f"cannot reach the API server at {self.server}: {cause}") from error
        if reply.status >= 300:
            raise _refusal(method, path, reply)
        result: Json = from_json(reply.data)
        return result


def _refusal(method: str, path: str, reply: urllib3.BaseHTTPResponse) -> ClusterError:
    is_status = reply.headers.get("Content-Type", "").startswith("application/json")
    body: Json = from_json(reply.data) if is_status else {}
    message = body.get("message") or reply.reason
    return ClusterError(f"{method} {path}: {reply.status} {message}", reply.status, body)
