"""A function's cold start. This module imports nothing else, so that a handler can import it first."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def cold_start() -> Iterator[None]:
    """What is imported and built here stays to the end, so the garbage collector need never walk it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
