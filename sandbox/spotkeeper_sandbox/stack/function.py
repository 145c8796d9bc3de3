"""One Lambda function: warm processes, one invocation at a time in each, frozen in between."""

import json
import os
import signal
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

from spotkeeper.errors import SpotkeeperError
from spotkeeper.values import Json
from spotkeeper_sandbox.processes import Processes
from spotkeeper_sandbox.stack import bootstrap

MOST_IDLE = 100
_REPLY = bootstrap.REPLY.encode()


@dataclass(frozen=True)
class Definition:
    name: str  # the short one that the sandbox shows: drain, compensate
    arn: str
    role: str
    code: Path
    handler: str
    environment: Mapping[str, str]
    timeout: float = 3
    retries: int = 2
    max_event_age: float = 21600
    on_failure: str | None = None  # the ARN of a queue or a topic
    preparations: tuple[str, ...] = ()  # modules to run once, before any fork
    megabytes: float = inf


@dataclass
class Invocation:
    function: str
    event: Any
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    started: float = field(default_factory=time.time)
    ended: float | None = None
    result: Any = None
    error: Json | None = None  # errorType and errorMessage


class _Environment:
    def __init__(self, address: Path) -> None:
        self.connection = socket.socket(socket.AF_UNIX)
        self.connection.connect(str(address))
        self.lines = self.connection.makefile("rb")
        self.pid: int = self.reply(lambda line: None)["pid"]

    def reply(self, log: Callable[[str], None], deadline: float | None = None) -> Json:
        while True:
            self.connection.settimeout(deadline and max(deadline - time.time(), 1e-6))
            line = self.lines.readline()
            if not line:
                raise ConnectionError
            if line.startswith(_REPLY):
                return dict(json.loads(line[1:]))
            if text := line.decode(errors="replace").rstrip():
                log(text)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self.lines.close()
        self.connection.close()


class Function:
    def __init__(
        self, definition: Definition, processes: Processes, log: Callable[[Invocation, str], None]
    ) -> None:
        self.definition = definition
        self._processes = processes
        self._log = log
        self._idle: list[_Environment] = []
        self._busy: set[_Environment] = set()
        self._lock = threading.Lock()
        self._address = processes.folder / uuid.uuid4().hex[:8]
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self._address))
            listener.listen(1024)
            command = [sys.executable, "-P", bootstrap.__file__, definition.handler, str(listener.fileno())]
            command += definition.preparations
            environment = {**definition.environment, "LAMBDA_TASK_ROOT": str(definition.code)}
            processes.start(definition.name, command, env=environment, pass_fds=[listener.fileno()])

    def warm(self, count: int = 1) -> None:
        """Returns once the handler is imported and so many environments stand ready."""
        try:
            while len(self._idle) < count:
                self._idle.append(_Environment(self._address))
        except ConnectionError:
            name = self.definition.name
            raise SpotkeeperError(f"{name} failed to start:\n{self._processes.last_words(name)}") from None

    def run(self, invocation: Invocation) -> None:
        try:
            reply = self._exchange(invocation)
            invocation.result, invocation.error = reply.get("result"), reply.get("error")
        except TimeoutError:
            message = f"Task timed out after {self.definition.timeout:.2f} seconds"
            invocation.error = {"errorType": "Sandbox.Timedout", "errorMessage": message}  # Lambda's own name
        except MemoryError:
            message = f"Runtime exited with error: signal: killed, at {self.definition.megabytes} MB"
            invocation.error = {"errorType": "Runtime.OutOfMemory", "errorMessage": message}
        except OSError:
            invocation.error = {"errorType": "Runtime.ExitError", "errorMessage": "Runtime exited with error"}
        invocation.ended = time.time()

    def freeze(self) -> None:
        """SIGSTOP every running invocation, so that it dies where it is now."""
        with self._lock:
            for environment in self._busy:
                environment.signal(signal.SIGSTOP)

    def kill(self) -> int:
        """SIGKILL every running invocation. Gives their number."""
        with self._lock:
            for environment in self._busy:
                environment.signal(signal.SIGKILL)
            killed, self._busy = len(self._busy), set()
        return killed

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _exchange(self, invocation: Invocation) -> Json:
        environment = self._take()
        deadline = time.time() + self.definition.timeout
        context = {
            "aws_request_id": invocation.id,
            "invoked_function_arn": self.definition.arn,
            "deadline": deadline,
        }
        reusable = False
        try:
            environment.connection.settimeout(self.definition.timeout)
            request = json.dumps({"event": invocation.event, "context": context})
            environment.connection.sendall(f"{request}\n".encode())
            reply = environment.reply(lambda line: self._log(invocation, line), deadline)
            if reply["megabytes"] > self.definition.megabytes:
                raise MemoryError  # Lambda would have killed it on the way
            reusable = True
        finally:
            self._put_back(environment, reusable)
        return reply

    def _take(self) -> _Environment:
        with self._lock:
            environment = self._idle.pop() if self._idle else None
        environment = environment or _Environment(self._address)
        environment.signal(signal.SIGCONT)
        with self._lock:
            self._busy.add(environment)
        return environment

    def _put_back(self, environment: _Environment, reusable: bool) -> None:
        with self._lock:
            if reusable and environment in self._busy and len(self._idle) < MOST_IDLE:
                environment.signal(signal.SIGSTOP)  # as on Lambda, a thread left behind makes no progress
                self._idle.append(environment)
            else:
                environment.close()
            self._busy.discard(environment)
