"""The targets of Pong et al., 2018, sections 3 and 4. Q has one entry for each of a goal's G dimensions."""

import tensorflow as tf


def encoded_horizon(tau: tf.Tensor, largest: int, encoding: str) -> tf.Tensor:
    """Encodes horizons as inputs for a network.

    Args:
        tau: The horizons, which are whole numbers from 0 to `largest`, float [B, 1].
        largest: The largest horizon.
        encoding: "scalar", "one_hot" or "binary".

    Returns:
        The inputs, [B, E], where E depends on the encoding.
    """
    if encoding == "scalar":
        return tau / max(largest, 1)
    if encoding == "one_hot":
        return tf.cast(tf.equal(tau, tf.range(largest + 1.0)), tf.float32)
    halved = tf.floor(tau * [0.5**digit for digit in range(max(1, largest.bit_length()) + 1)])
    return halved[:, :-1] - 2 * halved[:, 1:]


def minus_distance(position: tf.Tensor, goal: tf.Tensor) -> tf.Tensor:
    """Returns -|position - goal| in each dimension, [..., G]. For a predicted position, this is Q."""
    return -tf.abs(position - goal)


def horizon_targets(reached: tf.Tensor, later: tf.Tensor, tau: tf.Tensor, terminated: tf.Tensor) -> tf.Tensor:
    """Returns TDM's finite-horizon targets (equation 5).

    Args:
        reached: Minus the distance to the goal after the step, [1, B, G].
        later: The target critic's Q at the next observation and the horizon tau - 1, [1, B, G].
        tau: The horizons, [1, B, 1].
        terminated: Whether each step reached a terminal state, [1, B].

    Returns:
        `reached` where tau is 0 or the episode terminated, and `later` elsewhere, [1, B, G]. They carry no gradient.
    """
    return tf.stop_gradient(tf.where((tau <= 0) | terminated[..., None], reached, later))
