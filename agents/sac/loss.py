"""Haarnoja et al., 2018 ("Soft Actor-Critic Algorithms and Applications"). Tensors are [1, B] or scalars."""

import tensorflow as tf

from ..parts.multiplier import adjustment_loss


def soft_targets(
    reward: tf.Tensor,
    discount: tf.Tensor,
    later_values: tf.Tensor,
    later_log_probs: tf.Tensor,
    temperature: tf.Tensor,
) -> tf.Tensor:
    """The critics' targets: equations 3 and 5."""
    return tf.stop_gradient(reward + discount * (later_values - temperature * later_log_probs))


def actor_loss(values: tf.Tensor, log_probs: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """Equation 9, for reparameterised actions."""
    return tf.reduce_mean(tf.stop_gradient(temperature) * log_probs - values)


def temperature_loss(log_probs: tf.Tensor, temperature: tf.Tensor, target_entropy: float) -> tf.Tensor:
    """Equation 18."""
    return adjustment_loss(temperature, -tf.reduce_mean(log_probs) - target_entropy)
