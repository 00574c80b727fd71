"""Messages for the user, on standard error."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm


def say(message: str) -> None:
    with guarded_stderr():
        tqdm.write(message, file=sys.stderr)


@contextlib.contextmanager
def guarded_stderr() -> Iterator[None]:
    """A terminal or a pipe that has gone is no reason to lose a run. From then on, nothing is shown."""
    try:
        yield
        sys.stderr.flush()
    except OSError:
        with contextlib.suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())
