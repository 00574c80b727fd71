"""Runs a command as a child process. It saves and stops when its standard input closes, as when its parent is killed.

Its exit status tells which failures are no fault of the settings: `os.EX_IOERR` after a failed write, whose message may
be lost too, and that of Ctrl-C after any stopping signal, which can make an import or an environment fail.
"""

import contextlib
import errno
import os
import runpy
import signal
import sys
import threading
from pathlib import Path

from seed_rl_lite.console import alert_listeners
from seed_rl_lite.errors import WriteError
from seed_rl_lite.training.signals import stopping_signals

ALERTS = "SEED_RL_LITE_ALERTS"  # This environment variable names a file that gets the first line of each alert.
_NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def _stop_at_end_of(descriptor: int) -> None:
    os.read(descriptor, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _record(path: Path, alert: str) -> None:
    with contextlib.suppress(OSError), path.open("a", encoding="utf-8", errors="replace") as file:
        print(alert.partition("\n")[0], file=file)


def _could_not_write(error: BaseException | None) -> bool:
    """Returns whether a failed write led to `error`. An actor's or TensorFlow's shows only in the message."""
    if error is None:
        return False
    return (
        isinstance(error, WriteError) or any(x in str(error) for x in _NO_ROOM) or _could_not_write(error.__context__)
    )


def _main() -> None:
    stopping, (received, sent) = set(stopping_signals()), os.pipe()
    os.set_blocking(sent, False)
    signal.set_wakeup_fd(sent, warn_on_full_buffer=False)  # Python writes each signal's number there.
    os.write(sent, b"\0")  # So that reading never blocks.
    threading.Thread(target=_stop_at_end_of, args=[sys.stdin.fileno()], daemon=True).start()
    if path := os.environ.pop(ALERTS, None):
        alert_listeners.append(lambda alert: _record(Path(path), alert))
    try:
        runpy.run_module("seed_rl_lite.agents", run_name="__main__")
    except BaseException as error:
        if _could_not_write(error):
            os._exit(os.EX_IOERR)
        if stopping.intersection(os.read(received, 2**16)) and not (isinstance(error, SystemExit) and not error.code):
            os._exit(128 + signal.SIGINT)
        raise


if __name__ == "__main__":
    _main()
