import tensorflow as tf

from ..parts.regression import huber


def q_learning_loss(
    values: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor, delta: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Computes the weighted mean Huber loss of the TD errors (Mnih et al., 2015).

    Args:
        values: The Q values of the actions that were taken, [T, B].
        targets: Their targets, [T, B]. They get no gradient.
        weights: The importance weights of prioritised replay, [T, B].
        delta: The error at which the loss turns linear.

    Returns:
        The scalar loss, and the absolute TD errors, [T, B].
    """
    errors = tf.stop_gradient(targets) - values
    return tf.reduce_mean(weights * huber(errors, delta)), tf.abs(errors)
