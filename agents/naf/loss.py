"""The quadratic Q function of Gu et al., 2016, section 4. Actions have A dimensions, scaled to [-1, 1]."""

import tensorflow as tf


def cholesky_factor(diagonal: tf.Tensor, below: tf.Tensor | None) -> tf.Tensor:
    """Builds the lower-triangular matrix L for which L L' is the curvature of the advantage.

    Args:
        diagonal: The diagonal of L before a softplus, [..., A].
        below: A flattened matrix whose entries below the diagonal go into L, [..., A * A]. None makes L diagonal.

    Returns:
        L, [..., A, A].
    """
    size = diagonal.shape[-1]
    factor = tf.nn.softplus(diagonal)[..., None] * tf.eye(size)
    if below is None:
        return factor
    return factor + tf.where(tf.range(size)[:, None] > tf.range(size), tf.reshape(below, factor.shape), 0.0)


def action_values(values: tf.Tensor, factor: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """Returns Q = V - (a - mu)' L L' (a - mu) / 2.

    Args:
        values: The state values V, [...].
        factor: The matrix L, [..., A, A].
        offsets: The action minus the greedy action, a - mu, [..., A].

    Returns:
        The Q values, [...].
    """
    return values - tf.reduce_sum(tf.square(tf.reduce_sum(offsets[..., None] * factor, -2)), -1) / 2
