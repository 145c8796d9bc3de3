"""A sandbox in which every call of the functions, to AWS or to the cluster, takes a round trip's time."""

import socket
import time
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import Any
from urllib.parse import urlsplit

from spotkeeper_sandbox.cloud.values import ADMIN
from spotkeeper_sandbox.real.relay import Relay
from spotkeeper_sandbox.sandbox import CLUSTER, Sandbox


@dataclass
class RoundTrips:
    seconds: float = 0
    began: list[float] = field(default_factory=list)

    def take(self) -> None:
        self.began.append(time.time())
        time.sleep(self.seconds)

    def in_sequence(self, until: float) -> int:
        """The longest run of calls that each began after the last had ended. No dependent chain is longer."""
        count, free_at = 0, -inf
        for began in sorted(self.began):
            if free_at <= began and began + self.seconds <= until:
                count, free_at = count + 1, began + self.seconds
        return count


class _Slowed(socket.socket):
    """Under TLS a call shows only as the first bytes that are sent after some were received."""

    def __init__(self, wait: Callable[[], None]) -> None:
        super().__init__()
        self._wait, self._answered = wait, True

    def sendall(self, *arguments: Any) -> None:
        if self._answered:
            self._answered = False
            self._wait()
        super().sendall(*arguments)

    def recv(self, *arguments: Any) -> bytes:
        data = super().recv(*arguments)
        self._answered = True
        return data


@contextmanager
def slowed(sandbox: Sandbox) -> Iterator[RoundTrips]:
    """Before any function has run, since each keeps the cluster's address."""
    trips, cluster = RoundTrips(), sandbox.cluster

    def dial(_: socket.socket) -> socket.socket:
        far = _Slowed(trips.take)
        far.connect(("127.0.0.1", urlsplit(cluster.url).port))
        return far

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"https://127.0.0.1:{listener.getsockname()[1]}"
    sandbox.cloud.add_cluster(CLUSTER, url, b64decode(cluster.certificate_authority).decode())
    sandbox.connect()
    with (
        closing(Relay(listener, dial)),
        sandbox.cloud.intercept(lambda call: None if call.principal == ADMIN else trips.take()),
    ):
        yield trips
