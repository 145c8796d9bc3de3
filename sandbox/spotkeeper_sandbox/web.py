"""A small server on loopback, for the API server's webhooks to call."""

import ssl
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import trustme

# Stands in for the public authorities: every API server of this process trusts it as a system root.
PUBLIC_AUTHORITY = trustme.CA()


@dataclass(frozen=True)
class Request:
    target: str
    headers: dict[str, str]
    body: bytes


class Server(ThreadingHTTPServer):
    """Answers each POST with the status and the JSON text that `answer` gives."""

    request_queue_size = 1024

    def __init__(self, answer: Callable[[Request], tuple[int, str]], *, secure: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.url = f"{'https' if secure else 'http'}://127.0.0.1:{self.server_port}"
        if secure:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            PUBLIC_AUTHORITY.issue_cert("127.0.0.1").configure_cert(tls)
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # callers hang up when they time out
            super().handle_error(*arguments)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, text = self.server.answer(Request(self.path, headers, body))
        reply = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: Any) -> None:
        pass
