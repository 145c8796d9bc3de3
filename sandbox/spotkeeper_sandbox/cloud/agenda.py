"""What the parts of the model share: the time, what falls due next, ids, and the event bus."""

import itertools
import math
import uuid
from collections import deque
from datetime import UTC, datetime
from hashlib import sha256

from spotkeeper.clock import Clock
from spotkeeper.values import Json
from spotkeeper_sandbox.cloud.values import ACCOUNT, Timings


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def iso(seconds: float, precision: str = "seconds") -> str:
    return moment(seconds).isoformat(timespec=precision).replace("+00:00", "Z")


class Agenda:
    def __init__(self, clock: Clock, timings: Timings, region: str) -> None:
        self.clock, self.timings, self.region = clock, timings, region
        self.now = clock.now()
        self.wake_at = math.inf
        self.outbox: deque[Json] = deque()
        self._serial = itertools.count()

    def due(self, at: float) -> bool:
        """Whether that time has come. If not, the model will be woken for it: an idle tick costs nothing."""
        if at > self.now:
            self.wake_at = min(self.wake_at, at)
        return at <= self.now

    def touch(self) -> None:
        """Something changed, so every part must look again."""
        self.wake_at = self.now

    def new_id(self, prefix: str) -> str:
        return f"{prefix}-0{self.new_uuid().replace('-', '')[:16]}"

    def new_uuid(self) -> str:
        # Seeded by the time: a run on a virtual clock repeats exactly, and no other run reuses an id.
        return str(uuid.UUID(sha256(f"{self.now}/{next(self._serial)}".encode()).hexdigest()[:32]))

    def arn(self, service: str, resource: str) -> str:
        return f"arn:aws:{service}:{self.region}:{ACCOUNT}:{resource}"

    def event(self, source: str, kind: str, resources: list[str], detail: Json) -> Json:
        envelope = {"version": "0", "id": self.new_uuid(), "detail-type": kind, "source": source}
        envelope |= {"account": ACCOUNT, "time": iso(self.now), "region": self.region}
        return {**envelope, "resources": resources, "detail": detail}

    def publish(self, source: str, kind: str, resources: list[str], detail: Json) -> Json:
        self.outbox.append(event := self.event(source, kind, resources, detail))
        return event
