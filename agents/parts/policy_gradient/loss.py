"""Losses that the actor-critic agents share. Every mean leaves out padding."""

import tensorflow as tf

from ...extend import Loss, masked_mean
from ..regression import huber, squared


def policy_gradient_loss(log_probs: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Returns the policy gradient loss, -mean(log pi(a | s) * A) (Williams, 1992).

    Args:
        log_probs: The log-probabilities of the actions that were taken, [T, B].
        advantages: Their advantages, [T, B].
        real: The mask, which is false on padding, [T, B].

    Returns:
        A scalar.
    """
    return -masked_mean(log_probs * advantages, real)


def importance_weights(log_probs: tf.Tensor, behaviour_log_probs: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Returns the probability ratios pi / mu of the actions that were taken.

    Args:
        log_probs: The log-probabilities under the current policy, pi, [T, B].
        behaviour_log_probs: The log-probabilities under the behaviour policy, mu, [T, B].
        real: The mask, which is false on padding, [T, B].

    Returns:
        The ratios, [T, B]. They are 1 on padding, where they could otherwise overflow and corrupt the gradient.
    """
    return tf.exp(tf.where(real, log_probs - behaviour_log_probs, 0.0))


def surrogate_loss(ratios: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Returns the unclipped surrogate loss, -mean(pi / mu * A) (Kakade and Langford, 2002).

    Args:
        ratios: The probability ratios pi / mu, [T, B].
        advantages: The advantages, [T, B].
        real: The mask, which is false on padding, [T, B].

    Returns:
        A scalar.
    """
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
    """Returns half the mean squared error of the values, or their mean Huber loss.

    Args:
        values: The predicted values, [T, B].
        targets: The value targets, [T, B].
        old_values: The predictions before the update, [T, B].
        real: The mask, which is false on padding, [T, B].
        unit: The scale by which errors are divided, a scalar or [T, B].
        huber_delta: The error at which the loss turns linear, or None for the squared error.
        clip: The range of PPO's value clipping, as a multiple of `unit`. Moving a value further than this from its old
            one does not lower the loss. None turns clipping off.

    Returns:
        A scalar.
    """

    def losses(predictions: tf.Tensor) -> tf.Tensor:
        errors = tf.where(real, (predictions - targets) / unit, 0.0)
        return squared(errors) if huber_delta is None else huber(errors, huber_delta)

    if clip is None:
        return masked_mean(losses(values), real)
    clipped = old_values + tf.clip_by_value(values - old_values, -clip * unit, clip * unit)
    return masked_mean(tf.maximum(losses(values), losses(clipped)), real)


def total_loss(policy_loss: tf.Tensor, *terms: Loss, features: tf.Tensor) -> Loss:
    """Adds up the terms of an actor-critic's loss, and logs each under SEED RL's tag.

    Args:
        policy_loss: The policy loss, a scalar.
        *terms: The other terms, already weighted.
        features: The features on which add-ons compute their losses, [T, B, F].

    Returns:
        The sum, with the logs of all terms.
    """
    total = tf.add_n([policy_loss, *(term.value for term in terms)])
    logs = {name: value for term in terms for name, value in term.logs.items()}
    return Loss(total, logs | {"losses/policy": policy_loss, "losses/total": total}, features)
