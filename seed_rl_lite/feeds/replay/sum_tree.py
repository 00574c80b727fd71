"""Sampling in proportion to priorities, in logarithmic time and for whole batches at once."""

import itertools

import numpy as np

_FAN_OUT = 16  # Wide nodes make the tree shallow, and a NumPy call costs more than a few more additions.


class SumTree:
    """Holds a priority for each index, in a tree whose nodes are the sums of their children."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # From the leaves up, each [nodes, _FAN_OUT].
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    @property
    def leaves(self) -> np.ndarray:
        """Returns a view of the priorities. Call `rebuild` or `refresh` after writing to it."""
        return self._levels[0].reshape(-1)

    def rebuild(self) -> None:
        for below, level in itertools.pairwise(self._levels):
            level.reshape(-1)[: len(below)] = below.sum(-1)

    def get(self, indices: np.ndarray) -> np.ndarray:
        return self.leaves[indices]

    def set(self, indices: np.ndarray, priorities: np.ndarray | float) -> None:
        self.leaves[indices] = priorities
        self.refresh(indices)

    def refresh(self, indices: np.ndarray) -> None:
        """Sums the ancestors of the leaves at `indices` afresh, so that rounding errors never pile up."""
        for below, level in itertools.pairwise(self._levels):
            indices = indices // _FAN_OUT
            level.reshape(-1)[indices] = below[indices].sum(-1)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Samples `count` indices with replacement, in proportion to priority. A priority of 0 is never sampled."""
        nodes = np.zeros(count, np.int64)
        for level, uniform in zip(reversed(self._levels), rng.random((len(self._levels), count, 1)), strict=True):
            # The cumulative sums cost the most, so they are taken over whichever has fewer rows.
            bounds = level.cumsum(-1).take(nodes, 0) if len(level) < count else level.take(nodes, 0).cumsum(-1)
            nodes = nodes * _FAN_OUT + (bounds > uniform * bounds[:, -1:]).argmax(-1)
        return nodes
