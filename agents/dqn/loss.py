import tensorflow as tf

from ..regression import huber


def q_learning_loss(
    values: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor, later_values: tf.Tensor, delta: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """The Huber loss of the temporal-difference error, and the error's size. All tensors are [T, B]."""
    errors = tf.stop_gradient(reward + discount * later_values) - values
    return huber(errors, delta), tf.abs(errors)
