"""An immutable copy of the weights, which the trainer passes to inference."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

Vectors = Sequence[tf.Tensor]


class Snapshot:
    """Holds the values of `weights`, packed into one vector per dtype because each tensor makes a call slower.

    Tensors are immutable, so later updates do not change a snapshot. Iterating over it yields each weight's value.
    """

    def __init__(self, weights: Sequence[keras.Variable], vectors: Vectors) -> None:
        self._weights, self.vectors = weights, vectors

    @classmethod
    def take(cls, weights: Sequence[keras.Variable]) -> Self:
        """Returns a snapshot of the current values of `weights`."""
        return cls.of(weights, [weight.value for weight in weights])

    @classmethod
    def of(cls, weights: Sequence[keras.Variable], values: Sequence[tf.Tensor | np.ndarray]) -> Self:
        """Returns a snapshot in which `weights` have these `values`."""
        flat = {id(weight): tf.reshape(value, [-1]) for weight, value in zip(weights, values, strict=True)}
        return cls(weights, [tf.concat([flat[id(x)] for x in group], 0) for group in _by_dtype(weights).values()])

    def __iter__(self) -> Iterator[tf.Tensor]:
        parts = {
            dtype: iter(tf.split(vector, [math.prod(weight.shape) for weight in group]))
            for (dtype, group), vector in zip(_by_dtype(self._weights).items(), self.vectors, strict=True)
        }
        return (tf.reshape(next(parts[weight.dtype]), weight.shape) for weight in self._weights)

    def arrays(self) -> Iterator[np.ndarray]:
        """Yields each weight's value as a NumPy array."""
        vectors = [vector.numpy() for vector in self.vectors]
        yield from (location.of(vectors) for location in locations(self._weights))


class Location(NamedTuple):
    """Says where one weight lies in a snapshot's vectors."""

    vector: int
    span: slice
    shape: tuple[int, ...]

    def of(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        """Returns the weight's value as a view of `vectors`."""
        return vectors[self.vector][self.span].reshape(self.shape)


def locations(weights: Sequence[keras.Variable]) -> Iterator[Location]:
    """Yields the location of each of `weights` in any snapshot of them."""
    ends = dict.fromkeys(_by_dtype(weights), 0)
    for weight in weights:
        start, shape = ends[weight.dtype], tuple(weight.shape)
        ends[weight.dtype] += math.prod(shape)
        yield Location(list(ends).index(weight.dtype), slice(start, ends[weight.dtype]), shape)


def _by_dtype(weights: Sequence[keras.Variable]) -> dict[str, list[keras.Variable]]:
    groups: dict[str, list[keras.Variable]] = {}
    for weight in weights:
        groups.setdefault(weight.dtype, []).append(weight)
    return groups
