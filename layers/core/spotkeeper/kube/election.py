"""Contending for the lease that makes one process the cluster's drain engine."""

import threading
from collections.abc import Callable

from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.kube.lease import Lease

LEASE = "spotkeeper-drain"
POLL_SECONDS = 0.3


class Election:
    """On its own thread, so that a slow API server never holds up a last call."""

    def __init__(self, api: Api, wake: Callable[[], None]) -> None:
        self._lease = Lease(api, LEASE)
        self._wake = wake
        self._over = threading.Event()
        self.barred = False  # we may not use leases
        self.lost = False  # another process holds it
        self._thread = threading.Thread(target=self._contend, name="election", daemon=True)
        self._thread.start()

    def leading(self) -> bool:
        return (self.barred or self._lease.held) and not self._over.is_set()

    def stand_down(self) -> None:
        self._over.set()

    def close(self) -> None:
        self.stand_down()
        self._thread.join()
        self._lease.release()

    def _contend(self) -> None:
        permitted = False
        while not self._over.is_set():
            if not self._lease.held:
                try:
                    self.lost = not self._lease.acquire()
                    permitted, self.barred = True, False
                except ClusterError as error:
                    # An API server that is starting refuses everyone for a moment.
                    self.barred |= not (error.transient or permitted)
                if self.leading():
                    self._wake()
            self._over.wait(POLL_SECONDS)
