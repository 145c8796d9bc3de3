"""The inside of a function's processes. Run as a script, with the handler's name and a listening socket.

It imports the handler once, runs any further modules named, and then forks an execution environment for each
connection. An environment reads one invocation a line, and writes its logs and, behind REPLY, its answers to
the same connection.
"""

import gc
import importlib
import json
import os
import resource
import runpy
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

REPLY = "\x1e"
OPEN_FILES = 1_024
PAYLOAD_BYTES = 6 * 2**20  # of a request that is waited for, and of any response


@dataclass
class Context:
    aws_request_id: str
    invoked_function_arn: str
    deadline: float
    function_name: str = os.environ.get("AWS_LAMBDA_FUNCTION_NAME", "")
    memory_limit_in_mb: str = os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "")
    log_group_name: str = os.environ.get("AWS_LAMBDA_LOG_GROUP_NAME", "")
    log_stream_name: str = "sandbox"
    function_version: str = "$LATEST"

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self.deadline - time.time()) * 1000))


def main(handler_name: str, descriptor: str, *preparations: str) -> NoReturn:
    gc.disable()  # all that is loaded here stays
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    sys.path.insert(0, os.environ["LAMBDA_TASK_ROOT"])
    module, _, function = handler_name.rpartition(".")
    handler = getattr(importlib.import_module(module.replace("/", ".")), function)
    for script in preparations:
        runpy.run_module(script, run_name="__main__")
    gc.freeze()  # or the collector would copy every shared page into every fork
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=int(descriptor))
    while True:
        connection, _ = listener.accept()
        with connection:
            if os.fork() == 0:
                listener.close()
                try:
                    _serve(handler, connection)
                finally:
                    os._exit(0)


def _serve(handler: Callable[[Any, Context], Any], connection: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(connection.fileno(), 1)
    os.dup2(connection.fileno(), 2)
    _reply(json.dumps({"pid": os.getpid()}))
    for line in connection.makefile("rb"):
        request = json.loads(line)
        _reply(json.dumps(_invoke(handler, request) | {"megabytes": _peak_megabytes()}))


def _invoke(handler: Callable[[Any, Context], Any], request: dict[str, Any]) -> dict[str, Any]:
    try:
        result = handler(request["event"], Context(**request["context"]))
        if len(json.dumps(result)) <= PAYLOAD_BYTES:
            return {"result": result}
    except Exception as error:
        failure = {"errorType": type(error).__name__, "errorMessage": str(error)}
        return {"error": failure | {"stackTrace": traceback.format_tb(error.__traceback__)}}
    message = f"Response payload size exceeded maximum allowed payload size ({PAYLOAD_BYTES} bytes)."
    return {"error": {"errorType": "Function.ResponseSizeTooLarge", "errorMessage": message}}


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def _reply(text: str) -> None:
    print(f"\n{REPLY}{text}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
