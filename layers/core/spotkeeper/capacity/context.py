"""What a function is given: its environment, checked before any work, and the time that it has."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import ConfigDict

from spotkeeper.aws import messages
from spotkeeper.capacity.announcer import Announcer
from spotkeeper.capacity.model.notices import MalformedEvent
from spotkeeper.capacity.store import Store
from spotkeeper.clock import Clock
from spotkeeper.telemetry import Metric, log, measure
from spotkeeper.values import Parsed

WIND_UP_SECONDS = 30  # kept back from a function's timeout


class Environment(Parsed):
    model_config = ConfigDict(alias_generator=str.upper, validate_by_name=True, hide_input_in_errors=True)

    table_name: str
    drain_function: str
    reconcile_function: str = ""  # given to the functions that tend pools
    pre_drain_function: str = ""
    pre_drain_seconds: float = 20
    outcome_topic_arn: str = ""
    slack_secret_arn: str = ""


class LambdaContext(Protocol):
    aws_request_id: str

    def get_remaining_time_in_millis(self) -> int: ...


@dataclass(frozen=True)
class Context:
    environment: Environment
    until: float
    clock: Clock = field(default_factory=Clock)
    announcer: Announcer = field(default_factory=Announcer)

    @property
    def table(self) -> Store:
        return Store(self.environment.table_name)

    def wake_drain(self, cluster: str) -> None:
        messages.start_function(self.environment.drain_function, {"action": "resume", "cluster": cluster})

    def hand_on(self, pool: str) -> None:
        """Have reconcile carry on with a pool now: a hook's next heartbeat cannot wait for the schedule."""
        if function := self.environment.reconcile_function:
            messages.start_function(function, {"action": "resume", "pool": pool})


@contextmanager
def invocation(lambda_context: LambdaContext) -> Iterator[Context]:
    log.append_keys(request_id=lambda_context.aws_request_id)
    until = Clock().now() + lambda_context.get_remaining_time_in_millis() / 1000 - WIND_UP_SECONDS
    context = Context(Environment.model_validate(dict(os.environ)), until)
    try:
        yield context
    except MalformedEvent as error:  # raised, it would be retried twice to no purpose
        log.error("malformed_event", reason=str(error))
        measure({Metric.POOL_ERRORS: 1})
    finally:
        context.announcer.flush()
