import tensorflow as tf

from ..extend import masked_mean


def cloning_loss(log_probs: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """-mean(log pi(a | s)) of the demonstrated actions. Both are [T, B]."""
    return -masked_mean(log_probs, real)


def mean_of_present(values: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """[..., N, F] and [..., N] give [..., F]. Neither their order nor what is absent has any bearing on it."""
    total = tf.reduce_sum(tf.where(present[..., None], values, 0.0), -2)
    return total / tf.maximum(tf.reduce_sum(tf.cast(present, tf.float32), -1, keepdims=True), 1.0)
