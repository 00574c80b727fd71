"""A small network as a pure function of one flat vector, and a compiled loop that trains it."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.learner.optimizers import adam

_WIDTH, _BATCH_SIZE, _LEARNING_RATE = 64, 256, 4e-3
_TARGET_RATE = 0.25
_ROWS_PER_CALL = 16_384


class Network:
    """A perceptron with two hidden layers. The second is normalised, which bounds its outputs far from the data.

    Args:
        inputs: The size of an input.
        outputs: The size of an output.
        loss: The loss that `fit` minimises. It gets the weights, those of a target network that follows them, a batch
            of the rows, a seed [2], and the constants.
    """

    def __init__(self, inputs: int, outputs: int, loss: Callable[..., tf.Tensor]) -> None:
        self._shapes = [(a + 1, b) for a, b in itertools.pairwise((inputs, _WIDTH, _WIDTH, outputs))]
        self._loss, self._compiled = loss, tf.function(self._fit, autograph=False, jit_compile=True)

    def __call__(self, weights: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """Returns the outputs [N, outputs] for the inputs `x` [N, inputs]."""
        parts = tf.split(weights, [size for a, b in self._shapes for size in ((a - 1) * b, b)])
        for index, (rows, columns) in enumerate(self._shapes):
            if index == 2:
                x *= tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 0.1)
            x = x @ tf.reshape(parts[2 * index], [rows - 1, columns]) + parts[2 * index + 1]
            x = x * tf.sigmoid(x) if index < 2 else x
        return x

    def outputs(self, weights: tf.Tensor, x: np.ndarray) -> np.ndarray:
        """Returns the outputs for any number of rows, as an array."""
        return np.concatenate([self(weights, part) for part in np.array_split(x, len(x) // _ROWS_PER_CALL + 1)])

    def fit(self, rows: Any, updates: int, rng: np.random.Generator, *constants: np.ndarray) -> tf.Tensor:
        """Returns new weights after `updates` steps of Adam, on batches from `rows`, a nest of arrays [N, ...]."""
        gains = (2.0, 1.0, 0.0)
        layers = [rng.normal(0, gain / shape[0] ** 0.5, shape) for gain, shape in zip(gains, self._shapes, strict=True)]
        first = np.concatenate([layer.ravel() for layer in layers], dtype=np.float32)
        return self._compiled(first, rows, np.array([updates, rng.integers(2**31)], np.int32), constants)

    def _fit(self, first: tf.Tensor, rows: Any, schedule: tf.Tensor, constants: Any) -> tf.Tensor:
        count, (updates, seed) = tf.nest.flatten(rows)[0].shape[0], tf.unstack(schedule)

        def update(done: tf.Tensor, weights: tf.Tensor, target: tf.Tensor, moments: Any) -> tuple[Any, ...]:
            chosen = tf.random.stateless_uniform([_BATCH_SIZE], [seed, done], 0, count, tf.int32)
            batch = tf.nest.map_structure(lambda x: tf.gather(x, chosen), rows)
            with tf.GradientTape() as tape:
                tape.watch(weights)
                loss = self._loss(weights, target, batch, tf.stack([seed, -1 - done]), *constants)
            step = tf.cast(done + 1, tf.float32)
            direction, moments = adam(tape.gradient(loss, weights), moments, step, tf.constant(1.0))
            weights -= (
                _LEARNING_RATE * tf.minimum(1.0, 1.25 * (1 - step / tf.cast(updates, tf.float32))) ** 2 * direction
            )
            return done + 1, weights, target + _TARGET_RATE * (weights - target), moments

        moments = dict.fromkeys(("momentum", "velocity"), tf.zeros_like(first))
        return tf.while_loop(lambda done, *_: done < updates, update, (0, first, first, moments))[1]
