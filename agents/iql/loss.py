"""The losses of Kostrikov et al., 2021, "Offline Reinforcement Learning with Implicit Q-Learning"."""

import math

import tensorflow as tf

MAX_WEIGHT = 100.0


def value_loss(advantages: tf.Tensor, expectile: float) -> tf.Tensor:
    """Returns the expectile regression loss, which draws V towards the values of the best logged actions (equation 5).

    Args:
        advantages: The target critics' value of each logged action, minus V of its observation, [B].
        expectile: The weight of a positive advantage, tau. A negative one has the weight 1 - tau.

    Returns:
        A scalar.
    """
    return tf.reduce_mean(tf.where(advantages > 0, expectile, 1 - expectile) * tf.square(advantages))


def critic_loss(values: tf.Tensor, rewards: tf.Tensor, discounts: tf.Tensor, later_values: tf.Tensor) -> tf.Tensor:
    """Returns the mean squared TD error, summed over the critics (equation 6).

    Args:
        values: Each critic's value of the logged actions, [critics, B].
        rewards: The rewards, [B].
        discounts: The discount of each step, which is 0 at a termination, [B].
        later_values: V of the next observations, [B]. It gets no gradient.

    Returns:
        A scalar.
    """
    return tf.reduce_sum(tf.reduce_mean(tf.square(values - tf.stop_gradient(rewards + discounts * later_values)), -1))


def action_weights(advantages: tf.Tensor, inverse_temperature: tf.Tensor | float) -> tf.Tensor:
    """Returns exp(beta * advantage) [B], at most `MAX_WEIGHT` and without a gradient, for `advantages` [B]."""
    return tf.stop_gradient(tf.exp(tf.minimum(inverse_temperature * advantages, math.log(MAX_WEIGHT))))


def policy_loss(log_probs: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns the loss of advantage-weighted regression (equation 7).

    Args:
        log_probs: The policy's log-probabilities of the logged actions, [B].
        weights: Their `action_weights`, [B].

    Returns:
        A scalar.
    """
    return -tf.reduce_mean(weights * log_probs)
