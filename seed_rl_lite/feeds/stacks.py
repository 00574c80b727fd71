"""Recognises from the data whether an observation is a stack of frames, and along which axis."""

import math
from typing import NamedTuple

import numpy as np

LEAST_BYTES = 4096  # For a smaller observation, keeping track of its frames would cost more than it saves.
_MOST_FRAMES = 16


class Stacking(NamedTuple):
    """Says that an observation, reshaped to [pieces, depth, rest], has its `depth` frames along the middle axis."""

    pieces: int
    depth: int

    def split(self, observations: np.ndarray) -> np.ndarray:
        """Returns the flattened frames [N, depth, values] of `observations` [N, ...]."""
        pieces = observations.reshape(len(observations), self.pieces, self.depth, -1)
        return pieces.swapaxes(1, 2).reshape(len(observations), self.depth, -1)

    def joined(self, frames: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Returns the observations [..., *shape] that consist of `frames` [..., depth, values]."""
        pieces = frames.reshape(*frames.shape[:-1], self.pieces, frames.shape[-1] // self.pieces)
        if self.pieces > 1:  # Stacking copies a frame at a time, which is several times faster than a transposition.
            pieces = np.stack(list(np.moveaxis(pieces, -3, 0)), axis=-2)
        return pieces.reshape(*frames.shape[:-2], *shape)


def possible_stackings(shape: tuple[int, ...]) -> list[Stacking]:
    """Returns the ways in which `shape` could hold frames, likeliest first. The last is a single frame."""
    size, counts = math.prod(shape), range(_MOST_FRAMES, 1, -1)
    first = [Stacking(1, count) for count in counts if shape[0] % count == 0]
    last = [Stacking(size // shape[-1], count) for count in counts if len(shape) > 1 and shape[-1] % count == 0]
    ways = [*last, *first] if shape[0] > _MOST_FRAMES >= shape[-1] else [*first, *last]
    return [*ways, Stacking(1, 1)]


def stacking_of(observations: np.ndarray, done: np.ndarray) -> Stacking:
    """Returns the first possible stacking under which most steps shift the frames by one place, in either direction.

    Args:
        observations: [T, B, ...], consecutive observations of each of B environments.
        done: [T, B], true where the next observation begins another episode.
    """
    earlier, later = observations[:-1][~done[:-1]], observations[1:][~done[:-1]]
    moved = (earlier != later).any(tuple(range(1, earlier.ndim)))
    if not moved.any():  # A still picture tells nothing.
        return _likely_stacking(observations.shape[2:])
    earlier, later = earlier[moved], later[moved]
    *ways, single = possible_stackings(observations.shape[2:])
    for way in ways:
        before, after = way.split(earlier), way.split(later)
        shifts = [before[:, 1:] == after[:, :-1], before[:, :-1] == after[:, 1:]]
        if any(equal.all((1, 2)).mean() > 0.5 for equal in shifts):
            return way
    return single


def likely_bytes(shape: tuple[int, ...], dtype: np.dtype) -> float:
    """Returns the bytes that a replay buffer will probably need for an observation, before any has been seen."""
    whole = math.prod(shape) * dtype.itemsize
    return whole / _likely_stacking(shape).depth if whole >= LEAST_BYTES else whole


def _likely_stacking(shape: tuple[int, ...]) -> Stacking:
    """Takes only the usual layout for a stack: four images along the first axis."""
    return Stacking(1, 4 if len(shape) > 2 and shape[0] == 4 else 1)
