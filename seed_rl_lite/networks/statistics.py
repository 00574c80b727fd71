"""Statistics that leave padding out. `real` is a boolean mask, true on rows that count."""

import keras
import tensorflow as tf

from seed_rl_lite.named_state import Part


def masked_mean(values: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """The mean over the axes of `real`: [T, B, ...] and [T, B] give [...]. It is 0 if no row is real."""
    axes = list(range(real.shape.rank))
    mask = real[(..., *[None] * (values.shape.rank - real.shape.rank))]
    return tf.reduce_sum(tf.where(mask, values, 0.0), axes) / tf.maximum(count(real), 1.0)


def masked_moments(values: tf.Tensor, real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Mean and variance."""
    mean = masked_mean(values, real)
    return mean, masked_mean(tf.square(values - mean), real)


def weighted_moments(values: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Mean and variance of `values` [T, B]. One whose weight is 0 may hold anything."""

    def average(x: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(tf.reduce_sum(tf.where(weights > 0, weights * x, 0.0)), tf.reduce_sum(weights))

    mean = average(values)
    return mean, average(tf.square(values - mean))


def count(real: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(real, tf.float32))


def statistic(value: float, shape: tuple[int, ...] = ()) -> keras.Variable:
    """A variable that no gradient moves."""
    return keras.Variable(tf.fill(shape, value), dtype="float32", trainable=False, autocast=False)


class RunningMoments(Part):
    """Mean and variance of all that it has seen. With a `rate`, a batch always weighs at least that much."""

    def __init__(self, shape: tuple[int, ...] = (), rate: float = 0.0) -> None:
        self._rate = rate
        self.count = statistic(0.0)
        self.mean = statistic(0.0, shape)
        self.variance = statistic(1.0, shape)

    def std(self, floor: tf.Tensor | float) -> tf.Tensor:
        return tf.maximum(tf.sqrt(self.variance), floor)

    def observe(self, values: tf.Tensor, real: tf.Tensor) -> None:
        """`values` is [T, B, *shape]."""
        size, (batch_mean, batch_variance) = count(real), masked_moments(values, real)
        mean, variance = self._merged(size, batch_mean, batch_variance)
        self.mean.assign(mean)
        self.variance.assign(variance)
        self.count.assign_add(tf.where(tf.reduce_any(tf.math.is_finite(batch_variance)), size, 0.0))

    def joined(self, values: tf.Tensor, real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and the variance that observing `values` would give."""
        return self._merged(count(real), *masked_moments(values, real))

    def _merged(self, size: tf.Tensor, batch_mean: tf.Tensor, batch_variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        share = tf.where(size > 0, tf.maximum(size / (self.count + size), self._rate), 0.0)
        shift = batch_mean - self.mean
        variance = (1 - share) * (self.variance + share * tf.square(shift)) + share * batch_variance
        finite = tf.math.is_finite(variance)  # Squares of finite numbers can overflow.
        return tf.where(finite, self.mean + share * shift, self.mean), tf.where(finite, variance, self.variance)


class Scalar(Part):
    """One number that no gradient moves."""

    def __init__(self, value: float) -> None:
        self.amount = statistic(value)
