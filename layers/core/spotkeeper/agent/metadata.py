"""Each cloud's spot notice, as its instance metadata service gives it."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone

import urllib3

from spotkeeper.errors import SpotkeeperError

TOKEN_PATH = "/latest/api/token"
TOKEN_SECONDS = 3600
TIMEOUT_SECONDS = 2
LONGEST_REPLY = 4096


class MetadataError(SpotkeeperError):
    """It is not known whether there is a notice."""


@dataclass(frozen=True)
class MetadataEndpoint:
    url: str
    path: str
    token_header: str | None = None  # where the service wants a session token
    zone: timezone = UTC  # of a time that names none
    time_in: Callable[[str], str] = str.strip


PROVIDERS = {
    # Unlike `termination-time`, `instance-action` also announces a stop or a hibernation.
    "aws": MetadataEndpoint(
        "http://169.254.169.254",
        "/latest/meta-data/spot/instance-action",
        token_header="X-aws-ec2-metadata-token",
        time_in=lambda reply: json.loads(reply)["time"],
    ),
    "alibaba": MetadataEndpoint(
        "http://100.100.100.200",
        "/latest/meta-data/instance/spot/termination-time",
        token_header="X-aliyun-ecs-metadata-token",
    ),
    "tencent": MetadataEndpoint(
        "http://metadata.tencentyun.com",
        "/latest/meta-data/spot/termination-time",
        zone=timezone(timedelta(hours=8)),
    ),
}


class Metadata:
    def __init__(self, provider: MetadataEndpoint, url: str) -> None:
        self._provider, self._url = provider, url.rstrip("/")
        self._pool = urllib3.PoolManager(timeout=TIMEOUT_SECONDS, retries=False)  # nor redirects
        self._token = ""
        self._renew_at = 0.0

    def deadline(self) -> float | None:
        """When the machine will be taken; None while there is no notice."""
        provider = self._provider
        status, reply = self._ask("GET", provider.path, self._credentials())
        if status == 404:
            return None
        if status != 200:
            self._renew_at = 0
            raise MetadataError(f"{self._url}{provider.path} answered {status}")
        try:
            at = datetime.fromisoformat(provider.time_in(reply))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise MetadataError(f"{self._url}{provider.path} gave no time: {reply[:100]!r}") from error
        return at.replace(tzinfo=at.tzinfo or provider.zone).timestamp()

    def _credentials(self) -> dict[str, str]:
        header = self._provider.token_header
        if header is None:
            return {}
        if time.time() >= self._renew_at:
            status, token = self._ask("PUT", TOKEN_PATH, {f"{header}-ttl-seconds": str(TOKEN_SECONDS)})
            if status != 200 or not token.strip().isprintable():
                raise MetadataError(f"{self._url}{TOKEN_PATH} answered {status}, and gave no token")
            self._token, self._renew_at = token.strip(), time.time() + TOKEN_SECONDS / 2
        return {header: self._token}

    def _ask(self, method: str, path: str, headers: dict[str, str]) -> tuple[int, str]:
        url = self._url + path
        try:
            with self._pool.request(method, url, headers=headers, preload_content=False) as reply:
                return reply.status, reply.read(LONGEST_REPLY).decode("ascii", errors="replace")
        except urllib3.exceptions.HTTPError as error:
            raise MetadataError(f"cannot reach the metadata service at {self._url}: {error}") from error
