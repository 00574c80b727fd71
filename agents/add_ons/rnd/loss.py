"""Burda et al., 2018, sections 2.2 and 2.4."""

import tensorflow as tf


def prediction_errors(predicted: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """[N, F] and [N, F] give each row's mean squared error, [N]."""
    return tf.reduce_mean(tf.square(predicted - tf.stop_gradient(target)), -1)


def running_returns(errors: tf.Tensor, real: tf.Tensor, earlier: tf.Tensor, discounting: float) -> tf.Tensor:
    """x[t] = discounting * x[t - 1] + errors[t], for [T, B] from `earlier` [B]. It skips padding, and never resets."""
    return tf.scan(lambda total, row: tf.where(row[1], discounting * total + row[0], total), (errors, real), earlier)
