"""Leader election through a Lease: at most one leader, and a new one within seconds of its death.

Its times are those of the real clock, by which the other candidates judge them.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from uuid import uuid4

from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.values import Json

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
LEASE = "spotkeeper-drain"
SECONDS = 5
POLL_SECONDS = 0.3


class Election:
    def __init__(self, api: Api, name: str, seconds: int = SECONDS) -> None:
        self._api, self._name, self._seconds = api.within(seconds / 2), name, seconds
        self._path = f"{LEASES}/{name}"
        self._identity = f"spotkeeper-{uuid4()}"
        self._writing = threading.Lock()
        self._term: threading.Event | None = None  # set to end it
        self._held_until = 0.0
        self._seen = ("", 0.0)  # another holder's last renewal, and when we first saw it
        self.barred = False  # `contend` found that we may not use leases
        self.lost = False  # `contend` found another leader

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._held_until

    def campaign(self) -> bool:
        """Take the lease if it is free, and keep it renewed. Raises `ClusterError` if that cannot be told."""
        with self._writing:
            if not self.leading and self._claim() and self._term is None:
                self._term = threading.Event()
                threading.Thread(target=self._renew, args=(self._term,), daemon=True).start()
            return self.leading

    def contend(self, stop: threading.Event, wake: Callable[[], None]) -> None:
        """Campaign until `stop` is set. Calls `wake` on winning, or on being barred."""
        permitted = False
        while not stop.is_set():
            if not self.leading:
                try:
                    self.lost = not self.campaign()
                    permitted, self.barred = True, False
                except ClusterError as error:
                    # An API server that is starting refuses everyone for a moment.
                    self.barred |= not (error.transient or permitted)
                if self.leading or self.barred:
                    wake()
            stop.wait(POLL_SECONDS)

    def resign(self) -> None:
        with self._writing, suppress(ClusterError):  # it expires by itself
            if self._term is None:
                return
            self._end_term()
            lease = self._api.get(self._path)
            if lease["spec"].get("holderIdentity") == self._identity:
                self._api.replace(self._path, {**lease, "spec": {}})

    def _renew(self, term: threading.Event) -> None:
        while not term.wait(self._seconds / 5):
            with self._writing, suppress(ClusterError):
                if not term.is_set() and not self._claim():
                    self._end_term()

    def _end_term(self) -> None:
        if self._term:
            self._term.set()
        self._term, self._held_until = None, 0

    def _claim(self) -> bool:
        lease = self._api.find(self._path)
        if lease and not self._open_to_us(lease.get("spec", {})):
            return False
        started = time.monotonic()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": datetime.now(UTC).isoformat(timespec="microseconds"),
        }
        try:
            if lease:
                self._api.replace(self._path, {**lease, "spec": spec})
            else:
                self._api.create(LEASES, {"metadata": {"name": self._name}, "spec": spec})
        except ClusterError as error:
            if error.status == 409:
                return False
            raise
        # We stop a little before anyone else may start.
        self._held_until = started + self._seconds * 0.9
        return True

    def _open_to_us(self, spec: Json) -> bool:
        renewed = spec.get("renewTime")
        if not renewed or spec.get("holderIdentity") in (None, "", self._identity):
            return True
        if renewed != self._seen[0]:
            self._seen = (renewed, time.monotonic())
        # The second measure ends the lease of a dead holder whose clock ran ahead of ours.
        age = max(time.time() - datetime.fromisoformat(renewed).timestamp(), time.monotonic() - self._seen[1])
        return bool(age > spec.get("leaseDurationSeconds", self._seconds))
