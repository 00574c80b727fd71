"""Elementwise regression losses."""

import tensorflow as tf


def squared(errors: tf.Tensor) -> tf.Tensor:
    """Returns half the square of each of the `errors`, in the same shape."""
    return 0.5 * tf.square(errors)


def huber(errors: tf.Tensor, delta: float) -> tf.Tensor:
    """Returns the Huber loss of each error.

    Args:
        errors: A tensor of any shape.
        delta: The absolute error at which the loss turns from quadratic to linear.

    Returns:
        The losses, in the shape of `errors`.
    """
    inner = tf.minimum(tf.abs(errors), delta)
    return squared(inner) + delta * (tf.abs(errors) - inner)
