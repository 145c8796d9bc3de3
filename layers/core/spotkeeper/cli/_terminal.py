"""What the commands share of the terminal: signals, and text that is safe to print."""

import signal
import threading


def stop_on_signal() -> threading.Event:
    """Set by the first Ctrl-C or SIGTERM. The second ends the process."""
    stop = threading.Event()

    def handle(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return stop


def printable(text: str) -> str:
    """Reasons quote annotations and webhooks, which must not drive the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
