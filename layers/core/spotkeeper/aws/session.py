"""AWS clients with timeouts that fit a two-minute notice, and their errors as our own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from spotkeeper.errors import SpotkeeperError
from spotkeeper.model.base import Json

# Three tries of these must end within a pool's lease. A fleet answers only once it has launched.
READ_SECONDS = {"dynamodb": 2, "ec2": 5}
_BUSY = {
    "Throttling",
    "ThrottlingException",
    "ProvisionedThroughputExceededException",
    "RateExceeded",
    "RequestLimitExceeded",
    "ResourceContention",
    "ScalingActivityInProgress",
}
_creating = threading.Lock()


class AwsError(SpotkeeperError):
    def __init__(self, message: str, code: str = "", status: int = 0, reply: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.reply = reply or {}

    @property
    def busy(self) -> bool:
        return self.code in _BUSY

    @property
    def refused(self) -> bool:
        """AWS answered, and did not do it. Otherwise the call may or may not have taken effect."""
        return self.busy or 400 <= self.status < 500

    @property
    def passing(self) -> bool:
        return self.busy or not self.refused

    @property
    def denied(self) -> bool:
        return self.code in ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")


@cache
def session() -> botocore.session.Session:
    return botocore.session.get_session()


@cache
def client(service: str, tries: int = 3, read_seconds: float = 0, region: str | None = None) -> Any:
    config = Config(
        connect_timeout=1.5,
        read_timeout=read_seconds or READ_SECONDS.get(service, 4),
        retries={"mode": "standard", "total_max_attempts": tries},
        max_pool_connections=32,
    )
    with _creating:  # a session is not thread-safe, though its clients are
        return session().create_client(service, region, config=config)


def forget() -> None:
    """Drop every client, so that the next call reads the profile, region and credentials again."""
    client.cache_clear()
    session.cache_clear()


@contextmanager
def translated(service: str, operation: str) -> Iterator[None]:
    name = f"{service}:{operation.title().replace('_', '')}"
    try:
        yield
    except ClientError as error:
        reply: Json = dict(error.response)
        code, message = reply["Error"].get("Code", ""), reply["Error"].get("Message", "")
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        raise AwsError(f"{name}: {code}: {message}", code, status, reply) from error
    except BotoCoreError as error:
        raise AwsError(f"{name}: {error}") from error


def call(
    service: str, operation: str, /, *, tries: int = 3, read_seconds: float = 0, **request: object
) -> Json:
    """Give a call that is not safe to repeat one try: then a refusal proves that it changed nothing."""
    with translated(service, operation):
        reply: Json = getattr(client(service, tries, read_seconds), operation)(**request)
        return reply


def pages(service: str, operation: str, key: str, /, *, tries: int = 3, **request: object) -> Iterator[Json]:
    with translated(service, operation):
        for page in client(service, tries, 0).get_paginator(operation).paginate(**request):
            yield from page.get(key, [])


def batches(items: list[str], size: int) -> Iterator[list[str]]:
    return (items[start : start + size] for start in range(0, len(items), size))
