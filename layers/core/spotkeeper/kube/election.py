"""Leader election through a Lease: one leader, and a new one within seconds of its death.

An admission webhook can slow or refuse every write to a Lease, but no read. So a candidate that reads of no
other leader, and cannot get its own claim written, does not wait: it leads `unleased`, as others may too.

Its times are those of the real clock, by which the other candidates judge them.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from uuid import uuid4

from spotkeeper.kube.client import Api, ClusterError
from spotkeeper.values import Json

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
LEASE = "spotkeeper-drain"
SECONDS = 5
LONGEST_SECONDS = 12  # what writes of 3 s need, and the most that we wait for a holder that may be dead
PATIENCE_SECONDS = 1  # with a write, before we go on without it
POLL_SECONDS = 0.3


class _Rival(Enum):
    NONE = auto()
    ALIVE = auto()
    SLOW = auto()  # its renewals are too far apart to show whether it lives


@dataclass
class _Term:
    """From finding the lease free, until we resign or another has it."""

    began: float
    unopposed_until: float = 0  # as far as the last read can vouch
    held_until: float = 0
    trouble: str | None = None
    written: Json | None = None  # the lease as our last claim left it, if that was answered at once
    writer: threading.Thread | None = None
    answered: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)


class Election:
    def __init__(self, api: Api, name: str, seconds: int = SECONDS) -> None:
        self._api, self._reader, self._name, self._seconds = api, api.within(seconds / 2), name, seconds
        self._path = f"{LEASES}/{name}"
        self._identity = ""
        self._term: _Term | None = None
        self._write_seconds = 0.0  # how long the last claim took
        self._seen = ("", 0.0)  # another holder's last renewal, and when we first saw it
        self._forbidden: str | None = None  # why `contend` may not even read the lease
        self.lost = False  # `contend` found another leader

    @property
    def leading(self) -> bool:
        term = self._term
        held = term and not term.ended.is_set() and time.monotonic() < term.held_until
        return bool(held or self.unleased)

    @property
    def unleased(self) -> str | None:
        """Why we lead without the lease, if we do."""
        term, now = self._term, time.monotonic()
        if term is None or term.ended.is_set():
            return self._forbidden
        if max(term.held_until, term.began + PATIENCE_SECONDS) <= now < term.unopposed_until:
            cause = term.trouble or "writes to it are slow, perhaps from an admission webhook"
            return f"going on without the Lease {self._name}: {cause}"
        return None

    @property
    def _in_term(self) -> bool:
        term = self._term
        return term is not None and not term.ended.is_set()

    def campaign(self) -> bool:
        """Lead unless another does, and keep the lease renewed. Raises `ClusterError` if it is not read."""
        if not self._in_term:
            term = _Term(time.monotonic())
            self._identity = f"spotkeeper-{uuid4()}"  # the last term's release may still be under way
            self._look(term)
            if not term.ended.is_set():
                self._term, self._forbidden = term, None
                threading.Thread(target=self._keep, args=(term,), daemon=True).start()
                term.answered.wait(PATIENCE_SECONDS)
        return self.leading

    def contend(self, stop: threading.Event, wake: Callable[[], None]) -> None:
        """Campaign until `stop` is set. Calls `wake` on coming to lead."""
        permitted = False
        while not stop.is_set():
            led = self.leading
            try:
                self.lost = not self.campaign() and not self._in_term
                permitted, self._forbidden = True, None
            except ClusterError as error:
                # An API server that is starting refuses everyone for a moment.
                if not (error.transient or permitted):
                    self._forbidden = f"going on without the Lease {self._name}: {error}"
            if self.leading and not led:
                wake()
            stop.wait(POLL_SECONDS)

    def resign(self) -> None:
        term, self._term = self._term, None
        if term and not term.ended.is_set():
            term.ended.set()
            releasing = threading.Thread(target=self._release, args=(term, self._identity), daemon=True)
            releasing.start()
            releasing.join(PATIENCE_SECONDS)

    def _keep(self, term: _Term) -> None:
        while not term.ended.wait(self._seconds / 5 if self._write_seconds < 1 else POLL_SECONDS):
            with suppress(ClusterError):
                self._look(term)

    def _look(self, term: _Term) -> None:
        """Read the lease, and start a claim if it is free and none is under way."""
        idle, asked_at = not (term.writer and term.writer.is_alive()), time.monotonic()
        if idle and (written := term.written) and not term.ended.is_set():
            term.written = None
            self._start_claim(term, written)  # with no read: it is refused if anyone has written since
            return
        lease = self._reader.find(self._path)
        rival = self._rival(lease.get("spec", {})) if lease else _Rival.NONE
        if rival is _Rival.ALIVE:
            term.ended.set()
            term.answered.set()
            return
        term.unopposed_until = asked_at + self._seconds * 0.7
        if rival is _Rival.SLOW:
            term.held_until, term.trouble = 0, None
        elif idle and not term.ended.is_set():
            self._start_claim(term, lease)

    def _start_claim(self, term: _Term, lease: Json | None) -> None:
        writer = threading.Thread(target=self._claim, args=(term, lease), daemon=True)
        writer.start()
        term.writer = writer  # only now may `_release` join it

    def _claim(self, term: _Term, lease: Json | None) -> None:
        started, seconds = time.monotonic(), self._duration()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": seconds,
            "renewTime": datetime.now(UTC).isoformat(timespec="microseconds"),
        }
        try:
            if lease:
                reply = self._api.replace(self._path, {**lease, "spec": spec})
            else:
                reply = self._api.create(LEASES, {"metadata": {"name": self._name}, "spec": spec})
        except ClusterError as error:
            if error.status != 409:
                term.trouble = str(error)
                return
            with suppress(ClusterError):
                self._look(term)
        else:
            self._write_seconds = time.monotonic() - started
            # We stop a little before anyone else may start.
            term.held_until, term.trouble = started + seconds * 0.9, None
            term.written = reply if self._write_seconds < PATIENCE_SECONDS else None
            term.answered.set()

    def _release(self, term: _Term, identity: str) -> None:
        if term.writer:
            term.writer.join()
        with suppress(ClusterError):  # it expires by itself
            lease = self._reader.get(self._path)
            if lease["spec"].get("holderIdentity") == identity:
                # The time stays, and tells the guard how long nobody has been draining.
                self._api.replace(self._path, {**lease, "spec": {"renewTime": lease["spec"]["renewTime"]}})

    def _duration(self) -> int:
        """A renewal is as old as its write when it lands, and must last until the next has landed."""
        return self._seconds + int(2 * self._write_seconds)

    def _rival(self, spec: Json) -> _Rival:
        renewed, seconds = spec.get("renewTime"), spec.get("leaseDurationSeconds", self._seconds)
        if not renewed or spec.get("holderIdentity") in (None, "", self._identity):
            return _Rival.NONE
        if renewed != self._seen[0]:
            self._seen = (renewed, time.monotonic())
        # The second measure ends the lease of a dead holder whose clock ran ahead of ours.
        age = max(time.time() - datetime.fromisoformat(renewed).timestamp(), time.monotonic() - self._seen[1])
        if age > seconds:
            return _Rival.NONE
        return _Rival.SLOW if seconds > LONGEST_SECONDS else _Rival.ALIVE
