"""The endpoint: HTTP with keep-alive, a thread for each connection."""

import json
import logging
import re
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from botocore.exceptions import UnknownServiceError
from moto.core.request import Request
from werkzeug.exceptions import NotFound
from werkzeug.serving import DechunkedInput

from spotkeeper_sandbox.cloud import controls, passthrough
from spotkeeper_sandbox.cloud.calls import AwsError, Call, Dropped
from spotkeeper_sandbox.cloud.gateway import Gateway
from spotkeeper_sandbox.cloud.wire import Exchange, Reply

CREDENTIAL = re.compile(r"Credential=(?P<key>[^/]*)/\d+/(?P<region>[^/]*)/(?P<service>[^/]+)/")


def answer(gateway: Gateway, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Reply:
    def request() -> Any:  # reading one uses it up
        return Request.from_primitives(method, url, headers, body)

    if (path := urlsplit(url).path).startswith(controls.PREFIX):
        return controls.answer(gateway, path, body)
    signed = CREDENTIAL.search(headers.get("Authorization", ""))
    if not signed or signed["service"] == "s3":
        return passthrough.forward("s3", request())
    try:
        exchange = Exchange(signed["service"], request())
    except (UnknownServiceError, NotFound, NotImplementedError, ValueError) as error:
        return Reply(400, {}, f"The sandbox cannot read this call to {signed['service']}: {error}".encode())
    if not (principal := gateway.principals.by_key.get(signed["key"])):
        message = "The security token included in the request is invalid. Use the sandbox's own credentials."
        return exchange.refuse(
            AwsError("AuthFailure" if exchange.service == "ec2" else "InvalidClientTokenId", message, 403)
        )
    forwarded: list[Reply] = []

    def forward(call: Call) -> None:
        if call.service == "dynamodb" and call.operation in passthrough.ITEM_OPERATIONS:
            forwarded.append(_use_table(exchange, signed["region"]))
        else:
            forwarded.append(passthrough.forward(call.service, request()))
        call.error = passthrough.error_code(forwarded[0])

    call = Call(exchange.service, exchange.operation, exchange.params, principal.name, gateway.clock.now())
    try:
        result = gateway.perform(call, forward)
    except AwsError as error:
        return exchange.refuse(error)
    return forwarded[0] if forwarded else exchange.reply(result or {})


def _use_table(exchange: Exchange, region: str) -> Reply:
    try:
        return exchange.reply(passthrough.use_table(region, exchange.operation, exchange.params))
    except passthrough.TableError as error:
        return Reply(error.status, {}, json.dumps(error.fields).encode())


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # headers and body leave in one packet
    server: "Server"

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # a killed function hangs up in mid-call
            super().handle()
        self.server.connections.discard(self.connection)

    def finish(self) -> None:
        with suppress(ConnectionError):
            super().finish()

    def handle_expect_100(self) -> bool:
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def _respond(self) -> None:
        if self.headers.get("Transfer-Encoding") == "chunked":
            body = DechunkedInput(self.rfile).readall()  # type: ignore[arg-type]
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = f"http://{self.headers.get('Host', '127.0.0.1')}{self.path}"
        self.server.working.add(self)
        try:
            reply = answer(self.server.gateway, self.command, url, self.headers, body)  # type: ignore[arg-type]
        except Dropped:
            self.close_connection = True
            return
        except Exception as error:
            logging.getLogger(__name__).exception("the sandbox's cloud failed on a call")
            reply = Reply(500, {}, repr(error).encode())
        finally:
            self.server.working.discard(self)
        self.send_response_only(reply.status)
        for name, value in {"Content-Length": str(len(reply.body)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _respond

    def log_message(self, format: str, *args: Any) -> None:
        """The gateway keeps the log."""


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # a storm opens hundreds of connections at once

    def __init__(self, gateway: Gateway, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.gateway = gateway
        self.connections: set[socket.socket] = set()
        self.working: set[_Connection] = set()
        threading.Thread(target=self.serve_forever, args=(0.1,), name="cloud", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
