"""Messages for the user, on standard error."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from tqdm import tqdm

alert_listeners: list[Callable[[str], None]] = []


def say(message: str) -> None:
    """Prints a message to standard error without disturbing the progress bar."""
    with guarded_stderr():
        tqdm.write(message, file=sys.stderr)


def alert(message: str) -> None:
    """Says something that the user should see even if the output goes to a file, and tells the `alert_listeners`."""
    say(message)
    for listener in alert_listeners:
        listener(message)


@contextlib.contextmanager
def guarded_stderr() -> Iterator[None]:
    """Keeps a closed terminal or pipe from ending the run. After a failed write, all further output is discarded."""
    try:
        yield
        sys.stderr.flush()
    except OSError:
        with contextlib.suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())
