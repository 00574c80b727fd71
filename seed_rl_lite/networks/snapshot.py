"""One version of the weights, on its way from the trainer to inference."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import keras
import numpy as np
import tensorflow as tf

Vectors = Sequence[tf.Tensor]


class Snapshot:
    """Values of `weights` in one vector for each dtype, since each tensor adds to the cost of a call.

    Tensors are immutable, so later updates never show through. Iterating gives each weight's value.
    """

    def __init__(self, weights: Sequence[keras.Variable], vectors: Vectors) -> None:
        self._weights, self.vectors = weights, vectors

    @classmethod
    def take(cls, weights: Sequence[keras.Variable]) -> Self:
        groups = _by_dtype(weights).values()
        return cls(weights, [tf.concat([tf.reshape(weight.value, [-1]) for weight in group], 0) for group in groups])

    def __iter__(self) -> Iterator[tf.Tensor]:
        parts = {
            dtype: iter(tf.split(vector, [math.prod(weight.shape) for weight in group]))
            for (dtype, group), vector in zip(_by_dtype(self._weights).items(), self.vectors, strict=True)
        }
        return (tf.reshape(next(parts[weight.dtype]), weight.shape) for weight in self._weights)

    def arrays(self) -> Iterator[np.ndarray]:
        """The same values, in NumPy."""
        rest = {vector.dtype.name: vector.numpy() for vector in self.vectors}
        for weight in self._weights:
            vector, size = rest[weight.dtype], math.prod(weight.shape)
            rest[weight.dtype] = vector[size:]
            yield vector[:size].reshape(weight.shape)


def _by_dtype(weights: Sequence[keras.Variable]) -> dict[str, list[keras.Variable]]:
    groups: dict[str, list[keras.Variable]] = {}
    for weight in weights:
        groups.setdefault(weight.dtype, []).append(weight)
    return groups
