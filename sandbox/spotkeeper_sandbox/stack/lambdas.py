"""The Lambda service: Invoke, the account's concurrency limit, and the queue of asynchronous events."""

import json
import threading
import time
from collections import deque
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

from spotkeeper.values import Json
from spotkeeper_sandbox.cloud import AwsError, Cloud
from spotkeeper_sandbox.cloud.calls import Call
from spotkeeper_sandbox.processes import Processes
from spotkeeper_sandbox.stack.bootstrap import PAYLOAD_BYTES
from spotkeeper_sandbox.stack.function import Definition, Function, Invocation
from spotkeeper_sandbox.stack.logs import Logs
from spotkeeper_sandbox.stack.turns import Turns
from spotkeeper_sandbox.waiting import until

LONGEST_THROTTLE_WAIT = 300
EVENT_BYTES = 2**20


class Lambdas:
    """`concurrency` and `retry_seconds` may be changed at any time."""

    def __init__(self, cloud: Cloud, logs: Logs, concurrency: int) -> None:
        self.concurrency = concurrency
        self.retry_seconds = 60.0  # before the first retry of a failed event; the second waits twice that
        self.functions: dict[str, Function] = {}
        self.invocations: deque[Invocation] = deque(maxlen=20_000)
        self.throttles = 0
        self._cloud = cloud
        self._logs = logs
        self._processes = Processes()
        self._running = 0
        self._turns = Turns(4, 0.5, cloud.is_swamped)
        self._events: set[threading.Thread] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        cloud.serve("lambda", "Invoke", self._serve_invoke)
        cloud.serve("lambda", "GetAccountSettings", self._serve_settings)
        cloud.serve("lambda", "GetFunctionConfiguration", self._serve_configuration)

    def close(self) -> None:
        self._closed.set()
        for function in self.functions.values():
            function.close()
        self._processes.close()

    def add(self, definition: Definition) -> None:
        def log(invocation: Invocation, line: str) -> None:
            self._logs.write(invocation.function, line)

        self.functions[definition.name] = Function(definition, self._processes, log)

    def invoke(self, name: str, event: Any, turns: Turns | None = None) -> Invocation:
        """Run a function, named or by ARN, and wait for its end."""
        function = self._find(name)
        with self._lock:
            if self._running >= self.concurrency:
                self.throttles += 1
                raise AwsError("TooManyRequestsException", "Rate Exceeded.", 429)
            self._running += 1
        invocation = Invocation(function.definition.name, event)
        self.invocations.append(invocation)
        try:
            with turns.take() if turns else nullcontext():
                function.run(invocation)
        finally:
            with self._lock:
                self._running -= 1
        if invocation.error and not self._closed.is_set():
            failure = {"level": "ERROR", "message": "invocation_failed", **invocation.error}
            self._logs.write(invocation.function, json.dumps(failure))
        return invocation

    def send(self, name: str, event: Any) -> None:
        """Invoke asynchronously, with Lambda's retries and the function's failure destination."""
        thread = threading.Thread(
            target=self._deliver, args=(self._find(name).definition, event), daemon=True
        )
        self._events.add(thread)
        thread.start()

    @property
    def errors(self) -> list[Invocation]:
        return [invocation for invocation in self.invocations.copy() if invocation.error]

    def wait_idle(self, timeout: float = 120) -> None:
        """Until nothing runs, and no event waits for a retry."""
        until(lambda: not self._running and not self._events, "the functions to finish", timeout)

    def _find(self, name: str) -> Function:
        wanted = name.rpartition("function:")[2].partition(":")[0]
        for function in self.functions.values():
            if wanted in (function.definition.name, function.definition.arn.rpartition(":")[2]):
                return function
        raise AwsError("ResourceNotFoundException", f"Function not found: {name}", 404)

    def _deliver(self, definition: Definition, event: Any) -> None:
        try:
            if (failure := self._attempt(definition, event)) and not self._closed.is_set():
                self._give_up(definition, event, *failure)
        finally:
            self._events.discard(threading.current_thread())

    def _attempt(self, definition: Definition, event: Any) -> tuple[str, list[Json]] | None:
        """Where the event is given up: why, and the errors on the way."""
        expiry = time.monotonic() + definition.max_event_age
        errors: list[Json] = []
        wait, throttled = 0.0, 0
        while not self._closed.wait(min(wait, expiry - time.monotonic())) and time.monotonic() < expiry:
            try:
                error = self.invoke(definition.name, event, self._turns).error
            except AwsError:
                wait, throttled = min(2**throttled, LONGEST_THROTTLE_WAIT), throttled + 1
                continue
            if not error:
                return None
            errors.append(error)
            if len(errors) > definition.retries:
                return "RetriesExhausted", errors
            wait = self.retry_seconds * len(errors)
        return "EventAgeExceeded", errors

    def _give_up(self, definition: Definition, event: Any, condition: str, errors: list[Json]) -> None:
        if not (destination := definition.on_failure):
            return
        record = {
            "version": "1.0",
            "timestamp": datetime.now(UTC).isoformat(),
            "requestContext": {
                "functionArn": f"{definition.arn}:$LATEST",
                "condition": condition,
                "approximateInvokeCount": len(errors),
            },
            "requestPayload": event,
            "responsePayload": errors[-1] if errors else None,
        }
        # Lambda delivers under the function's own role.
        _, _, service, _, account, name = destination.split(":")
        client = self._cloud.client(service, definition.role)
        if service == "sqs":
            client.send_message(
                QueueUrl=f"{self._cloud.endpoint}/{account}/{name}", MessageBody=json.dumps(record)
            )
        else:
            client.publish(TopicArn=destination, Message=json.dumps(record))

    def _serve_settings(self, call: Call) -> Json:
        limits = ["ConcurrentExecutions", "UnreservedConcurrentExecutions"]
        return {"AccountLimit": dict.fromkeys(limits, self.concurrency)}

    def _serve_configuration(self, call: Call) -> Json:
        arn = self._find(call.params["FunctionName"]).definition.arn
        return {"FunctionName": arn.rpartition(":")[2], "FunctionArn": arn, "State": "Active"}

    def _serve_invoke(self, call: Call) -> Json:
        name, kind = call.params["FunctionName"], call.params.get("InvocationType", "RequestResponse")
        payload, most = call.params.get("Payload") or "{}", EVENT_BYTES if kind == "Event" else PAYLOAD_BYTES
        if len(payload) > most:
            message = f"Request must be smaller than {most} bytes for the InvokeFunction operation"
            raise AwsError("RequestEntityTooLargeException", message, 413)
        try:
            event = json.loads(payload)
        except ValueError as error:
            message = f"Could not parse request body into json: {error}"
            raise AwsError("InvalidRequestContentException", message) from error
        if kind == "DryRun":
            self._find(name)
            return {"StatusCode": 204}
        if kind == "Event":
            self.send(name, event)
            return {"StatusCode": 202}
        done = self.invoke(name, event)
        reply = {
            "StatusCode": 200,
            "ExecutedVersion": "$LATEST",
            "Payload": json.dumps(done.error or done.result).encode(),
        }
        return reply | ({"FunctionError": "Unhandled"} if done.error else {})
