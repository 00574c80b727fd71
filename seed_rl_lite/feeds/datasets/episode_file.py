"""A temporary file of episodes, in which any row can be fetched with one read."""

import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np

from seed_rl_lite.errors import WriteError


class EpisodeFile:
    """Stores episodes on disk, so that memory use and the cost of a read do not depend on the dataset's size.

    Minari itself reads only whole episodes, and does so slowly. The file has no name, so a killed run leaves nothing
    behind.
    """

    def __init__(self, dtype: np.dtype, folder: Path) -> None:
        self._size, self._file = dtype.itemsize, tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._folder, self._dtype = folder, dtype
        self.starts, self.rows = list[int](), 0  # The first row of each episode, and the number of all rows.
        self.lengths: list[int] = []  # The number of steps in each episode. An episode has one more row than steps.

    def append(self, rows: np.ndarray) -> int:
        """Writes the rows [T + 1] of one episode, and returns the episode's index."""
        try:
            self._file.write(rows.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise WriteError(
                f"copying the dataset to a scratch file in {self._folder} failed ({error.strerror}): make room there, "
                "and run the same command again"
            ) from None
        self.starts.append(self.rows)
        self.lengths.append(len(rows) - 1)
        self.rows += len(rows)
        return len(self.lengths) - 1

    def read(self, episode: int, first: int, target: np.ndarray) -> None:
        """Reads an episode's rows from `first` into the byte array `target`, until it is full or the episode ends."""
        left = (self.lengths[episode] + 1 - first) * self._size
        self.read_rows(self.starts[episode] + first, target[:left])

    def read_rows(self, first: int, target: np.ndarray) -> None:
        """Reads the file's rows from `first` into the byte array `target`, until it is full or the file ends."""
        os.preadv(self._file.fileno(), [target.data], first * self._size)

    def mapped(self) -> np.ndarray:
        """Returns all the rows written so far, as an array that the system reads from the file on demand."""
        return np.asarray(np.memmap(self._file, self._dtype, "r", shape=(self.rows,)))

    def close(self) -> None:
        with contextlib.suppress(OSError):  # On a full disk, it fails again to write what is buffered.
            self._file.close()
