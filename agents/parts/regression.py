"""Losses of an error, element by element."""

import tensorflow as tf


def squared(errors: tf.Tensor) -> tf.Tensor:
    return 0.5 * tf.square(errors)


def huber(errors: tf.Tensor, delta: float) -> tf.Tensor:
    """Half the square up to `delta`, and linear beyond it."""
    inner = tf.minimum(tf.abs(errors), delta)
    return squared(inner) + delta * (tf.abs(errors) - inner)
