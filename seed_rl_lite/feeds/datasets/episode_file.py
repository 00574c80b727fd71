"""Episodes in a scratch file, from which any row is one read away."""

import os
import tempfile
from pathlib import Path

import numpy as np


class EpisodeFile:
    """Minari reads whole episodes, and slowly. Here memory and the cost of a read do not depend on the dataset's size.

    The file has no name, so nothing is left of it after a kill.
    """

    def __init__(self, dtype: np.dtype, folder: Path) -> None:
        self._size, self._file = dtype.itemsize, tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._starts, self._end = list[int](), 0
        self.lengths: list[int] = []  # Of each episode, in steps. It has one row more.

    def append(self, rows: np.ndarray) -> int:
        """Returns the episode's number."""
        self._file.write(rows.view(np.uint8).data)
        self._file.flush()
        self._starts.append(self._end)
        self.lengths.append(len(rows) - 1)
        self._end += len(rows)
        return len(self.lengths) - 1

    def read(self, episode: int, first: int, target: np.ndarray) -> None:
        """Into the bytes of `target`, as far as the episode goes."""
        left = (self.lengths[episode] + 1 - first) * self._size
        os.preadv(self._file.fileno(), [target[:left].data], (self._starts[episode] + first) * self._size)

    def close(self) -> None:
        self._file.close()
