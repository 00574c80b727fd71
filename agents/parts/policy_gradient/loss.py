"""Losses that the actor-critic agents share. Tensors are [T, B], and means skip the steps that are not `real`."""

import tensorflow as tf

from ...extend import Loss, masked_mean
from ..regression import huber, squared


def policy_gradient_loss(log_probs: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """-mean(log pi * A)."""
    return -masked_mean(log_probs * advantages, real)


def importance_weights(log_probs: tf.Tensor, behaviour_log_probs: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """pi / mu. It is 1 on padding, where it could otherwise overflow and spoil the gradient."""
    return tf.exp(tf.where(real, log_probs - behaviour_log_probs, 0.0))


def surrogate_loss(ratios: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """-mean(pi / mu * A) (Kakade and Langford, 2002)."""
    return -masked_mean(ratios * advantages, real)


def value_loss(
    values: tf.Tensor,
    targets: tf.Tensor,
    old_values: tf.Tensor,
    real: tf.Tensor,
    unit: tf.Tensor | float = 1.0,
    huber_delta: float | None = None,
    clip: float | None = None,
) -> tf.Tensor:
    """Half the mean squared error, or the Huber loss, with errors measured in `unit`.

    With `clip`, a value gains nothing by moving further than that from its old one.
    """

    def losses(predictions: tf.Tensor) -> tf.Tensor:
        errors = tf.where(real, (predictions - targets) / unit, 0.0)
        return squared(errors) if huber_delta is None else huber(errors, huber_delta)

    if clip is None:
        return masked_mean(losses(values), real)
    clipped = old_values + tf.clip_by_value(values - old_values, -clip * unit, clip * unit)
    return masked_mean(tf.maximum(losses(values), losses(clipped)), real)


def total_loss(policy_loss: tf.Tensor, *terms: Loss, features: tf.Tensor) -> Loss:
    """The sum, with each term logged under SEED RL's tag."""
    total = tf.add_n([policy_loss, *(term.value for term in terms)])
    logs = {name: value for term in terms for name, value in term.logs.items()}
    return Loss(total, logs | {"losses/policy": policy_loss, "losses/total": total}, features)
