"""Statistics that ignore padding. Throughout, `real` is a boolean mask that is false on padding."""

import keras
import tensorflow as tf

from seed_rl_lite.named_state import Part


def masked_mean(values: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Computes a mean that ignores padding.

    Args:
        values: [T, B, ...], the float32 values to average. Those on padding may be anything, even NaN.
        real: [T, B], the mask that is false on padding. It may have any shape that `values` begins with.

    Returns:
        [...], the mean over the axes of `real`. It is 0 if the mask is false everywhere.
    """
    axes = list(range(real.shape.rank))
    mask = real[(..., *[None] * (values.shape.rank - real.shape.rank))]
    return tf.reduce_sum(tf.where(mask, values, 0.0), axes) / tf.maximum(count(real), 1.0)


def masked_moments(values: tf.Tensor, real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mean and the variance [...] of `values` [T, B, ...] where `real` [T, B] is true."""
    mean = masked_mean(values, real)
    return mean, masked_mean(tf.square(values - mean), real)


def weighted_moments(values: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the weighted mean and variance of `values` [T, B]. A value with weight 0 may be anything, even NaN."""

    def average(x: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(tf.reduce_sum(tf.where(weights > 0, weights * x, 0.0)), tf.reduce_sum(weights))

    mean = average(values)
    return mean, average(tf.square(values - mean))


def count(real: tf.Tensor) -> tf.Tensor:
    """Returns the number of true entries in the mask, as a float32 scalar."""
    return tf.reduce_sum(tf.cast(real, tf.float32))


def statistic(value: float, shape: tuple[int, ...] = (), dtype: str = "float32") -> keras.Variable:
    """Creates a variable that is not trainable."""
    return keras.Variable(tf.fill(shape, tf.constant(value, dtype)), dtype=dtype, trainable=False, autocast=False)


class RunningMoments(Part):
    """Tracks the mean and variance of all observed values. Each new batch has a weight of at least `rate`."""

    def __init__(self, shape: tuple[int, ...] = (), rate: float = 0.0) -> None:
        self._rate = rate
        self.count = statistic(0.0)
        self.mean = statistic(0.0, shape)
        self.variance = statistic(1.0, shape)

    def std(self, floor: tf.Tensor | float) -> tf.Tensor:
        return tf.maximum(tf.sqrt(self.variance), floor)

    def observe(self, values: tf.Tensor, real: tf.Tensor) -> None:
        """Updates the statistics with `values` [T, B, *shape] where `real` [T, B] is true."""
        size, (batch_mean, batch_variance) = count(real), masked_moments(values, real)
        mean, variance = self._merged(size, batch_mean, batch_variance)
        self.mean.assign(mean)
        self.variance.assign(variance)
        self.count.assign_add(tf.where(tf.reduce_any(tf.math.is_finite(batch_variance)), size, 0.0))

    def joined(self, values: tf.Tensor, real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the mean and the variance that `observe` would produce, without updating them."""
        return self._merged(count(real), *masked_moments(values, real))

    def _merged(self, size: tf.Tensor, batch_mean: tf.Tensor, batch_variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        share = tf.where(size > 0, tf.maximum(size / (self.count + size), self._rate), 0.0)
        shift = batch_mean - self.mean
        variance = (1 - share) * (self.variance + share * tf.square(shift)) + share * batch_variance
        finite = tf.math.is_finite(variance)  # Squares of finite numbers can overflow.
        return tf.where(finite, self.mean + share * shift, self.mean), tf.where(finite, variance, self.variance)


class Scalar(Part):
    """Holds one number that is checkpointed but not trained."""

    def __init__(self, value: float) -> None:
        self.amount = statistic(value)
