"""Putting off Ctrl-C and SIGTERM until the run has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that gains the signal when one comes. It is delivered afterwards; a second Ctrl-C, at once."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def defer(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in caught:
            signal.default_int_handler(number, frame)
        caught.append(number)

    earlier = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if caught:
        signal.raise_signal(caught[0])
