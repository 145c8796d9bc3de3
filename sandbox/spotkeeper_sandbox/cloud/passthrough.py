"""The services that moto plays well enough."""

import re
import threading
from contextlib import nullcontext
from typing import Any

from moto.core.base_backend import BackendDict
from moto.core.model_instances import reset_model_data
from moto.dynamodb.models import dynamodb_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import run_wsgi_app

from spotkeeper_sandbox.cloud.values import ACCOUNT
from spotkeeper_sandbox.cloud.wire import Reply

ERROR_CODE = re.compile(rb'<Code>([\w.]+)|"__type": ?"(?:[^"#]*#)?(\w+)')
_app = DomainDispatcherApplication(create_backend_app)
# moto checks a write's condition and applies it in separate steps, so two threads could both take a lease.
_table_lock = threading.Lock()


def forward(service: str, request: Any) -> Reply:
    with _table_lock if service == "dynamodb" else nullcontext():
        chunks, status, headers = run_wsgi_app(_app, request.environ, buffered=True)
    return Reply(int(status.split()[0]), dict(headers), b"".join(chunks))


def error_code(reply: Reply) -> str | None:
    if reply.status < 400:
        return None
    found = ERROR_CODE.search(reply.body)
    return (found[1] or found[2]).decode() if found else str(reply.status)


def partition_key(table_name: str) -> str:
    tables = (backend.tables.get(table_name) for backend in dynamodb_backends[ACCOUNT].values())
    return next((table.hash_key_attr for table in tables if table), "")


def reset() -> None:
    with _table_lock:
        BackendDict.reset()
        reset_model_data()
