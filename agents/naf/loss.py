"""Gu et al., 2016, section 4. Actions are measured on [-1, 1]."""

import tensorflow as tf


def cholesky_factor(diagonal: tf.Tensor, below: tf.Tensor | None) -> tf.Tensor:
    """L [..., A, A]: the softplus of `diagonal` [..., A], over what `below` [..., A * A] has under its diagonal."""
    size = diagonal.shape[-1]
    factor = tf.nn.softplus(diagonal)[..., None] * tf.eye(size)
    if below is None:
        return factor
    return factor + tf.where(tf.range(size)[:, None] > tf.range(size), tf.reshape(below, factor.shape), 0.0)


def action_values(values: tf.Tensor, factor: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """Q = V - (a - mu)' L L' (a - mu) / 2, for V [...], L [..., A, A] and a - mu [..., A]."""
    return values - tf.reduce_sum(tf.square(tf.reduce_sum(offsets[..., None] * factor, -2)), -1) / 2
