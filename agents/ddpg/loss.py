"""The losses of DDPG (Lillicrap et al., 2016) and TD3 (Fujimoto et al., 2018). Actions are scaled to [-1, 1]."""

import tensorflow as tf


def smoothed(actions: tf.Tensor, normal_noise: tf.Tensor, std: float, limit: float) -> tf.Tensor:
    """Applies TD3's target policy smoothing (equation 14).

    Args:
        actions: The target actor's actions, [1, B, A].
        normal_noise: Samples from a standard normal, [1, B, A].
        std: The standard deviation of the noise to add.
        limit: The magnitude at which that noise is clipped.

    Returns:
        The noisy actions, clipped to [-1, 1], [1, B, A].
    """
    return tf.clip_by_value(actions + tf.clip_by_value(std * normal_noise, -limit, limit), -1.0, 1.0)


def deterministic_policy_loss(values: tf.Tensor) -> tf.Tensor:
    """Returns the actor's loss, which is minus the mean of the first critic's values.

    Args:
        values: Each critic's Q values of the actor's own actions, [critics, B].

    Returns:
        A scalar.
    """
    return -tf.reduce_mean(values[0])
