"""What the commands share of the terminal: signals, questions, and text that is safe to print."""

import json
import signal
import sys
import threading

import typer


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
    """Names and reasons come from tags, annotations and errors, which must not drive the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def say(line: str, err: bool = False) -> None:
    typer.echo(printable(line), err=err)


def print_json(document: object) -> None:
    typer.echo(json.dumps(document, indent=2, default=lambda value: value.dump()))


def ask(question: str, answer: bool | None) -> bool:
    """With no answer given and nobody to ask, it is no."""
    if answer is None and sys.stdin.isatty():
        return typer.confirm(printable(question), err=True)
    return bool(answer)
