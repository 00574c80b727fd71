import tensorflow as tf

from ..parts.regression import huber


def q_learning_loss(
    values: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor, delta: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """The weighted mean Huber loss of the temporal-difference errors, and their sizes. Tensors are [T, B]."""
    errors = tf.stop_gradient(targets) - values
    return tf.reduce_mean(weights * huber(errors, delta)), tf.abs(errors)
