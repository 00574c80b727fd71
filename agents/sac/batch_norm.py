"""The hidden layers of a normalised critic (Palenicek et al., 2025)."""

import keras
import tensorflow as tf

from seed_rl_lite.networks.statistics import statistic

from ..extend import Part

_EPSILON = 1e-3  # Added to each variance.
_RATE = 0.1  # The weight of one batch in the running statistics.


class _UnitColumns(keras.initializers.Orthogonal):
    def __call__(self, shape: tuple[int, int], dtype: str | None = None) -> tf.Tensor:
        return keras.constraints.UnitNorm()(super().__call__(shape, dtype))


def unit_dense(units: int) -> keras.Layer:
    """Creates a linear layer without a bias, in which the weights of each unit keep a norm of 1.

    Under batch normalisation their norm changes no output. If it could grow, each step would turn them less and less.
    """
    return keras.layers.Dense(
        units, use_bias=False, kernel_initializer=_UnitColumns(), kernel_constraint=keras.constraints.UnitNorm()
    )


class BatchNormLayer(Part):
    """Applies `unit_dense`, batch normalisation and ReLU.

    Attributes:
        moments: The running mean and variance of each unit, [2, units].
    """

    def __init__(self, units: int) -> None:
        self.projection = unit_dense(units)
        self.gain, self.bias = keras.Variable(tf.ones(units)), keras.Variable(tf.zeros(units))
        self.moments = statistic(1.0, (2, units))
        self.moments.assign(self.moments * [[0.0], [1.0]])

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Maps [N, F] to [N, units] with the running statistics, so that each row's result is its own."""
        mean, variance = tf.unstack(self.moments.value)
        return self._activated(self.projection(x) - mean, variance)

    def on_batch(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps [N, F] to [N, units] with the batch's own mean and variance, and also returns those, [2, units]."""
        x = self.projection(x)
        mean = tf.reduce_mean(x, 0)
        variance = tf.reduce_mean(tf.square(centred := x - mean), 0)
        return self._activated(centred, variance), tf.stack([mean, variance])

    def observe(self, moments: tf.Tensor) -> None:
        """Moves the running statistics towards the `moments` [2, units] of a batch, where those are finite."""
        self.moments.assign_add(tf.where(tf.math.is_finite(moments), _RATE * (moments - self.moments), 0.0))

    def _activated(self, centred: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(centred * (self.gain * tf.math.rsqrt(variance + _EPSILON)) + self.bias)
