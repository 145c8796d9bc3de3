"""A Kubernetes Lease: at most one holder, and a new one within seconds of its death."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from uuid import uuid4

from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.values import Json

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
SECONDS = 5


class Lease:
    def __init__(self, api: Api, name: str, seconds: int = SECONDS) -> None:
        self._api = api.within(seconds / 2)
        self._name = name
        self._path = f"{LEASES}/{name}"
        self._seconds = seconds
        self._identity = f"spotkeeper-{uuid4()}"
        self._writing = threading.Lock()
        self._tenure: threading.Event | None = None  # set to end it
        self._held_until = 0.0
        self._seen = ("", 0.0)  # another holder's last renewal, and when we first saw it

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    def acquire(self) -> bool:
        """Take the lease if it is free, and keep it renewed. Raises `ClusterError` if that cannot be told."""
        with self._writing:
            if not self.held and self._claim() and self._tenure is None:
                self._tenure = threading.Event()
                threading.Thread(target=self._renew, args=(self._tenure,), daemon=True).start()
            return self.held

    def release(self) -> None:
        with self._writing, suppress(ClusterError):  # it expires by itself
            if self._tenure is None:
                return
            self._end_tenure()
            lease = self._api.get(self._path)
            if lease["spec"].get("holderIdentity") == self._identity:
                self._api.replace(self._path, {**lease, "spec": {}})

    def _renew(self, tenure: threading.Event) -> None:
        while not tenure.wait(self._seconds / 5):
            with self._writing, suppress(ClusterError):
                if not tenure.is_set() and not self._claim():
                    self._end_tenure()

    def _end_tenure(self) -> None:
        if self._tenure:
            self._tenure.set()
        self._tenure, self._held_until = None, 0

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
