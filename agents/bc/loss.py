import tensorflow as tf

from ..extend import masked_mean


def cloning_loss(log_probs: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Returns the behaviour cloning loss, -mean(log pi(a | s)).

    Args:
        log_probs: The log-probabilities of the demonstrated actions, [T, B].
        real: The mask, which is false on padding, [T, B].

    Returns:
        A scalar.
    """
    return -masked_mean(log_probs, real)


def mean_of_present(values: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """Returns the masked mean of a set of vectors. It depends neither on their order nor on the padding.

    Args:
        values: The vectors, [..., N, F].
        present: The mask, which is false on padding, [..., N].

    Returns:
        The mean, [..., F]. It is 0 for an empty set.
    """
    total = tf.reduce_sum(tf.where(present[..., None], values, 0.0), -2)
    return total / tf.maximum(tf.reduce_sum(tf.cast(present, tf.float32), -1, keepdims=True), 1.0)
