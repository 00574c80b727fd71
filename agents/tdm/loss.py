"""Pong et al., 2018, sections 3 and 4. Q has an entry for each of a goal's G dimensions."""

import tensorflow as tf


def encoded_horizon(tau: tf.Tensor, largest: int, encoding: str) -> tf.Tensor:
    """Whole numbers [B, 1] from 0 to `largest`, as a network's inputs [B, E]."""
    if encoding == "scalar":
        return tau / max(largest, 1)
    if encoding == "one_hot":
        return tf.cast(tf.equal(tau, tf.range(largest + 1.0)), tf.float32)
    halved = tf.floor(tau * [0.5**digit for digit in range(max(1, largest.bit_length()) + 1)])
    return halved[:, :-1] - 2 * halved[:, 1:]


def minus_distance(position: tf.Tensor, goal: tf.Tensor) -> tf.Tensor:
    """-|position - goal|, for [..., G]. With a predicted position, that is Q."""
    return -tf.abs(position - goal)


def horizon_targets(reached: tf.Tensor, later: tf.Tensor, tau: tf.Tensor, terminated: tf.Tensor) -> tf.Tensor:
    """Equation 5: what the step `reached` if tau is 0 or the episode is over for good, else Q at tau - 1.

    `reached` and `later` are [1, B, G], `tau` is [1, B, 1], and `terminated` [1, B].
    """
    return tf.stop_gradient(tf.where((tau <= 0) | terminated[..., None], reached, later))
