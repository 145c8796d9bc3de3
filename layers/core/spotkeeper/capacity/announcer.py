"""Each step as a log line and an EventBridge event. Events go out in the background and delay nothing."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from enum import Enum

from spotkeeper.aws import messages
from spotkeeper.aws.session import AwsError
from spotkeeper.capacity.model.departures import Departure
from spotkeeper.telemetry import log
from spotkeeper.values import Json

FLUSH_SECONDS = 5


class Milestone(Enum):
    """The name, in lower case, is the log message; the value is the event's detail-type."""

    NOTICE = "Node Notice Received"
    CORDONED = "Node Cordoned"
    REPLACEMENT_BOUGHT = "Replacement Bought"
    COMPENSATION_FAILED = "Compensation Failed"
    DRAINED = "Node Drained"
    MOVED = "Node Moved"
    DEPARTED = "Node Departed"


def describe(departure: Departure) -> Json:
    return departure.dump(include={"instance_id", "pool", "cluster", "node", "cause", "deadline"})


class Announcer:
    def __init__(self) -> None:
        self._waiting: deque[tuple[str, Json]] = deque()
        self._threads = ThreadPoolExecutor(8)
        self._messages: list[Future[None]] = []
        self._lock = threading.Lock()
        self._sender: threading.Thread | None = None

    def announce(self, milestone: Milestone, detail: Json) -> None:
        write = log.error if milestone is Milestone.COMPENSATION_FAILED else log.info
        write(milestone.name.lower(), **detail)
        with self._lock:
            self._waiting.append((milestone.value, detail))
            if self._sender is None:
                self._sender = threading.Thread(target=self._send, daemon=True)
                self._sender.start()

    def later(self, send: Callable[[], None]) -> None:
        """For a message that may be slow to send."""
        with self._lock:
            self._messages.append(self._threads.submit(send))

    def flush(self) -> None:
        """Lambda freezes a function's threads when it returns."""
        wait(self._messages, 4 * FLUSH_SECONDS)
        if sender := self._sender:
            sender.join(FLUSH_SECONDS)

    def _send(self) -> None:
        while True:
            with self._lock:
                batch = [
                    self._waiting.popleft() for _ in range(min(len(self._waiting), messages.MOST_EVENTS))
                ]
                if not batch:
                    self._sender = None
                    return
            try:
                messages.put_events(batch)
            except AwsError as error:
                log.warning("events_not_published", reason=str(error))
