"""Defers the signals that would end the process until the run has been saved."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

# Terminals and job schedulers also send these. One that is already ignored or handled, as under nohup, is left alone.
_FATAL_BY_DEFAULT = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_NUDGE_SECONDS = 0.5


def exit_cleanly(number: int, frame: Any) -> None:
    """Handles a signal by exiting with status 0, since a run that was stopped and saved has not failed."""
    sys.exit(0)


def stopping_signals() -> list[signal.Signals]:
    """Returns the signals on which a run should save and stop."""
    fatal = (signal.SIG_DFL, exit_cleanly)
    return [signal.SIGINT, signal.SIGTERM, *(x for x in _FATAL_BY_DEFAULT if signal.getsignal(x) in fatal)]


@contextlib.contextmanager
def deferred_signals(nudge: Callable[[], None]) -> Iterator[list[int]]:
    """Defers the stopping signals, and yields a list to which each is appended when it arrives.

    The first signal is raised again when the block ends. A second Ctrl-C interrupts at once. From the first signal on,
    a timer calls `nudge` regularly in this thread, even while the thread is blocked.
    """
    caught: list[int] = []
    numbers = stopping_signals() if threading.current_thread() is threading.main_thread() else []
    earlier: dict[int, Any] = {}

    def defer(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in caught:
            signal.default_int_handler(number, frame)
        caught.append(number)
        if len(caught) == 1:
            earlier[signal.SIGALRM] = signal.signal(signal.SIGALRM, lambda *_: nudge())
            signal.setitimer(signal.ITIMER_REAL, _NUDGE_SECONDS, _NUDGE_SECONDS)

    earlier |= {number: signal.signal(number, defer) for number in numbers}
    try:
        yield caught
    finally:
        for number in numbers:
            signal.signal(number, earlier[number] or signal.SIG_DFL)
        if caught:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, earlier[signal.SIGALRM] or signal.SIG_DFL)
    if caught:
        signal.raise_signal(caught[0])
