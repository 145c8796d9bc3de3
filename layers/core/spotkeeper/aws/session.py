"""AWS clients with timeouts that fit a two-minute notice, and their errors as our own."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from spotkeeper.aws.services import ServiceName
from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json

# Three tries of these must end within a pool's lease. A fleet answers only once it has launched.
READ_SECONDS = {"dynamodb": 2, "ec2": 5}
# Lambda and NAT gateways drop an idle connection without a word, and a call with one try would be lost on it.
IDLE_SECONDS = 120
_BUSY = {
    "DependencyThrottle",
    "Throttling",
    "ThrottlingException",
    "ProvisionedThroughputExceededException",
    "RateExceeded",
    "RequestLimitExceeded",
    "ResourceContention",
    "ScalingActivityInProgress",
}


class AwsError(SpotkeeperError):
    def __init__(self, message: str, code: str = "", status: int = 0, reply: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.reply = reply or {}

    @property
    def busy(self) -> bool:
        return self.code in _BUSY or self.status == 429

    @property
    def refused(self) -> bool:
        """AWS answered, and did not do it. Otherwise the call may or may not have taken effect."""
        return self.busy or 400 <= self.status < 500

    @property
    def transient(self) -> bool:
        return self.busy or not self.refused

    @property
    def denied(self) -> bool:
        return self.code in ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")


class Aws:
    """One account and region. Safe to share between threads."""

    def __init__(self, tries: int = 3, read_seconds: float = 0) -> None:
        self.session = botocore.session.get_session()
        self._tries, self._read_seconds = tries, read_seconds
        self._creating = threading.Lock()  # a session is not thread-safe, though its clients are
        self._client = cache(self._create_client)
        self._used_at: dict[object, float] = {}  # by the wall clock, which goes on while Lambda is frozen

    @classmethod
    def log_in(cls, region: str | None, profile: str | None, or_else: str = "") -> Self:
        """As a person, whose connection is slower than a function's and has no deadline."""
        aws = cls(tries=4, read_seconds=30)
        aws._choose(region, profile)
        with translated("sts", "get_caller_identity"):
            if not aws.region:
                raise AwsError(f"no AWS region is configured: give --region{or_else}")
            if aws.session.get_credentials() is None:
                raise AwsError(f"found no AWS credentials: give --profile{or_else}")
        return aws

    @classmethod
    def if_configured(cls, region: str | None, profile: str | None) -> Self | None:
        """For what can be done without: it gives up soon, and never looks for an instance's own role."""
        aws = cls(tries=1)
        aws._choose(region, profile)
        with translated("sts", "get_caller_identity"):
            aws.session.get_component("credential_provider").remove("iam-role")
            return aws if aws.region and aws.session.get_credentials() else None

    def _choose(self, region: str | None, profile: str | None) -> None:
        # botocore ignores AWS_REGION, which the AWS and SAM commands put first.
        for key, value in (("profile", profile), ("region", region or os.environ.get("AWS_REGION"))):
            if value:
                self.session.set_config_variable(key, value.strip())

    @property
    def region(self) -> str:
        return str(self.session.get_config_variable("region") or "")

    def client(self, service: ServiceName, tries: int = 0, read_seconds: float = 0, region: str = "") -> Any:
        read_seconds = read_seconds or self._read_seconds or READ_SECONDS.get(service, 4)
        client, now = self._client(service, tries or self._tries, read_seconds, region or None), time.time()
        if now > self._used_at.get(client, now) + IDLE_SECONDS:
            client.close()  # only its connections
        self._used_at[client] = now
        return client

    def call(
        self,
        service: ServiceName,
        operation: str,
        /,
        *,
        tries: int = 0,
        read_seconds: float = 0,
        **request: Any,
    ) -> Json:
        """Give a call that is not safe to repeat one try: then a refusal proves that it changed nothing."""
        with translated(service, operation):
            reply: Json = getattr(self.client(service, tries, read_seconds), operation)(**request)
            return reply

    def pages(
        self,
        service: ServiceName,
        operation: str,
        key: str,
        /,
        *,
        tries: int = 0,
        region: str = "",
        **request: Any,
    ) -> Iterator[Any]:
        with translated(service, operation):
            for page in self.client(service, tries, 0, region).get_paginator(operation).paginate(**request):
                yield from page.get(key, [])

    def _create_client(
        self, service: ServiceName, tries: int, read_seconds: float, region: str | None
    ) -> Any:
        config = Config(
            connect_timeout=5 if self._read_seconds else 1.5,
            read_timeout=read_seconds,
            retries={"mode": "standard", "total_max_attempts": tries},
            max_pool_connections=32,
        )
        with self._creating:
            return self.session.create_client(service, region, config=config)


@cache
def from_environment() -> Aws:
    """A function's own, kept with its clients from one invocation to the next."""
    return Aws()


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
    except ParamValidationError as error:  # nothing was sent, and another try would do no better
        raise AwsError(f"{name}: {error}", "InvalidParameterValue", 400) from error
    except BotoCoreError as error:
        raise AwsError(f"{name}: {error}") from error
