"""Kapturowski et al., 2019, section 2.3."""

import tensorflow as tf

from seed_rl_lite import advantages

from ..extend import masked_mean
from ..parts.regression import squared


def rescale(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + epsilon x."""
    return x / (tf.sqrt(tf.abs(x) + 1) + 1) + epsilon * x


def unscale(y: tf.Tensor, epsilon: float) -> tf.Tensor:
    """The inverse of `rescale`, arranged so that float32 subtracts no two near-equal numbers."""
    slope = 1 + 2 * epsilon
    root = 2 * y / (slope + tf.sqrt(slope**2 + 4 * epsilon * tf.abs(y)))  # sign(x) (sqrt(|x| + 1) - 1)
    return root * (tf.abs(root) + 2)


def rescaled_targets(
    values: tf.Tensor,
    rewards: tf.Tensor,
    terminated: tf.Tensor,
    real: tf.Tensor,
    discounting: float,
    n: int,
    epsilon: float,
) -> tf.Tensor:
    """h(n rewards + gamma^n h^-1(value)), [T, B]. `values` [T + 1, B] are rescaled; the rest is [T, B]."""
    returns, _ = advantages.n_step(unscale(values, epsilon), rewards, terminated, ~real, discounting, n)
    return rescale(returns, epsilon)


def sequence_loss(
    values: tf.Tensor, targets: tf.Tensor, real: tf.Tensor, weights: tf.Tensor, eta: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """The loss, and each sequence's priority [B]. The importance `weights` are [1, B], and the rest [T, B]."""
    errors = tf.where(real, tf.abs(targets - values), 0.0)
    mean_errors = tf.reduce_sum(errors, 0) / tf.maximum(tf.reduce_sum(tf.cast(real, tf.float32), 0), 1.0)
    return masked_mean(weights * squared(errors), real), eta * tf.reduce_max(errors, 0) + (1 - eta) * mean_errors
