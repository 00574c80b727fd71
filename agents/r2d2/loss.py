"""Kapturowski et al., 2019, section 2.3."""

import tensorflow as tf

from seed_rl_lite import advantages
from seed_rl_lite.networks.statistics import masked_mean

from ..regression import squared
from .config import R2D2Config


def rescale(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + epsilon x."""
    return x / (tf.sqrt(tf.abs(x) + 1) + 1) + epsilon * x


def unscale(y: tf.Tensor, epsilon: float) -> tf.Tensor:
    """The inverse of `rescale`, arranged so that float32 subtracts no two near-equal numbers."""
    slope = 1 + 2 * epsilon
    root = 2 * y / (slope + tf.sqrt(slope**2 + 4 * epsilon * tf.abs(y)))  # sign(x) (sqrt(|x| + 1) - 1)
    return root * (tf.abs(root) + 2)


def sequence_loss(
    config: R2D2Config,
    values: tf.Tensor,
    target_values: tf.Tensor,
    rewards: tf.Tensor,
    terminated: tf.Tensor,
    real: tf.Tensor,
    weights: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The loss, and each sequence's priority [B].

    Args:
        values: [T, B], rescaled, of the actions taken.
        target_values: [T + 1, B], rescaled: the target network's, of the online network's best actions.
        rewards, terminated, real: [T, B].
        weights: [1, B], importance weights.
    """
    epsilon = config.value_function_rescaling_epsilon
    returns, _ = advantages.n_step(
        unscale(target_values, epsilon), rewards, terminated, ~real, config.discounting, config.n_steps
    )
    errors = tf.where(real, tf.abs(rescale(returns, epsilon) - values), 0.0)
    mean_errors = tf.reduce_sum(errors, 0) / tf.maximum(tf.reduce_sum(tf.cast(real, tf.float32), 0), 1.0)
    priorities = config.priority_eta * tf.reduce_max(errors, 0) + (1 - config.priority_eta) * mean_errors
    return masked_mean(weights * squared(errors), real), priorities
