"""A temporary file of episodes, in which any row can be fetched with one read."""

import os
import tempfile
from pathlib import Path

import numpy as np


class EpisodeFile:
    """Stores episodes on disk, so that memory use and the cost of a read do not depend on the dataset's size.

    Minari itself reads only whole episodes, and does so slowly. The file has no name, so a killed run leaves nothing
    behind.
    """

    def __init__(self, dtype: np.dtype, folder: Path) -> None:
        self._size, self._file = dtype.itemsize, tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._starts, self._end = list[int](), 0
        self.lengths: list[int] = []  # The number of steps in each episode. An episode has one more row than steps.

    def append(self, rows: np.ndarray) -> int:
        """Writes the rows [T + 1] of one episode, and returns the episode's index."""
        self._file.write(rows.view(np.uint8).data)
        self._file.flush()
        self._starts.append(self._end)
        self.lengths.append(len(rows) - 1)
        self._end += len(rows)
        return len(self.lengths) - 1

    def read(self, episode: int, first: int, target: np.ndarray) -> None:
        """Reads an episode's rows from `first` into the byte array `target`, until it is full or the episode ends."""
        left = (self.lengths[episode] + 1 - first) * self._size
        os.preadv(self._file.fileno(), [target[:left].data], (self._starts[episode] + first) * self._size)

    def close(self) -> None:
        self._file.close()
