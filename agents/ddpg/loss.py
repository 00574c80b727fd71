"""Lillicrap et al., 2016, and Fujimoto et al., 2018. Actions are measured on [-1, 1]."""

import tensorflow as tf


def smoothed(actions: tf.Tensor, normal_noise: tf.Tensor, std: float, limit: float) -> tf.Tensor:
    """Target policy smoothing, TD3's equation 14. Both tensors are [1, B, A]."""
    return tf.clip_by_value(actions + tf.clip_by_value(std * normal_noise, -limit, limit), -1.0, 1.0)


def deterministic_policy_loss(values: tf.Tensor) -> tf.Tensor:
    """`values` [critics, B] are those of the actor's own actions. Only the first critic guides it."""
    return -tf.reduce_mean(values[0])
