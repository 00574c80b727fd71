"""The prediction error and the intrinsic return of Burda et al., 2018, sections 2.2 and 2.4."""

import tensorflow as tf


def prediction_errors(predicted: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Returns the predictor's mean squared error on each observation.

    Args:
        predicted: The predictor's outputs, [N, F].
        target: The fixed network's outputs, [N, F]. They get no gradient.

    Returns:
        The errors, [N].
    """
    return tf.reduce_mean(tf.square(predicted - tf.stop_gradient(target)), -1)


def running_returns(errors: tf.Tensor, real: tf.Tensor, earlier: tf.Tensor, discounting: float) -> tf.Tensor:
    """Returns the running sums x[t] = discounting * x[t - 1] + errors[t], whose spread normalises the bonus.

    Args:
        errors: The prediction errors, [T, B].
        real: The mask, [T, B]. Padding leaves the sum unchanged.
        earlier: The sums before the first step, [B].
        discounting: The discount of the intrinsic return.

    Returns:
        The sums, [T, B]. They are not reset between episodes.
    """
    return tf.scan(lambda total, row: tf.where(row[1], discounting * total + row[0], total), (errors, real), earlier)
