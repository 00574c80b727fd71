"""Adds episodes to a Minari dataset, in a process of its own.

After a failed write, HDF5 may report the error only while it frees an object, and may crash the process at exit.
"""

import contextlib
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

_EPISODES_PER_CALL = 64  # Each call opens the file and rewrites the metadata, which takes longer than a short episode.


class DatasetWriter:
    """Sends episodes to the process that writes them. That process ends when its standard input closes."""

    def __init__(self, data_path: Path) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, data_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the command, which then calls `close`.
        )

    def add(self, episode: Any) -> None:
        """Sends an `EpisodeBuffer`, or raises `OSError` if an earlier one could not be written."""
        try:
            pickle.dump(episode, self._process.stdin, protocol=5)
            self._process.stdin.flush()
        except BrokenPipeError:
            self.finish()
            raise

    def finish(self) -> None:
        """Waits until all the episodes are written, or raises `OSError` if one could not be."""
        output = self._process.communicate()[0].decode(errors="replace").strip()
        if status := self._process.returncode:
            raise OSError(output or f"the process that writes it ended with status {status}")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()


def _write(data_path: str) -> None:
    from minari.dataset.minari_storage import MinariStorage

    storage = MinariStorage.read(data_path)
    with open(sys.stdin.fileno(), "rb") as episodes:  # noqa: PTH123

        def some() -> Iterator[Any]:
            for _ in range(_EPISODES_PER_CALL):
                if episodes.peek(1):
                    yield pickle.load(episodes)

        while episodes.peek(1):
            storage.update_episodes(some())


def _fail(error: BaseException | None) -> NoReturn:
    """Prints the reason for the first error, and exits before HDF5 can touch the file again."""
    while error is not None and error.__context__ is not None:
        error = error.__context__
    number = re.search(r"errno\W+(\d+)", str(error), re.IGNORECASE)
    try:
        print(os.strerror(int(number[1])) if number else repr(error), flush=True)
    finally:
        os._exit(1)


if __name__ == "__main__":
    sys.excepthook = lambda _, error, __: _fail(error)
    sys.unraisablehook = lambda unraisable: _fail(unraisable.exc_value)
    _write(sys.argv[1])
