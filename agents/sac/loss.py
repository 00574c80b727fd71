"""The losses of Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications"."""

import tensorflow as tf

from ..parts.multiplier import adjustment_loss


def soft_targets(
    reward: tf.Tensor,
    discount: tf.Tensor,
    later_values: tf.Tensor,
    later_log_probs: tf.Tensor,
    temperature: tf.Tensor,
) -> tf.Tensor:
    """Returns the critics' soft Bellman targets (equations 3 and 5).

    Args:
        reward: The discounted sum of the n rewards, [1, B].
        discount: The discount on the bootstrap value, which is 0 after a termination, [1, B].
        later_values: The target critics' value of an action sampled n steps later, [1, B]. It may also be
            the atoms of a distribution of values, [atoms, 1, 1], which gives the targets that axis too.
        later_log_probs: The log-probability of that action, [1, B].
        temperature: The entropy weight, alpha, a scalar.

    Returns:
        The targets, [1, B]. They carry no gradient.
    """
    return tf.stop_gradient(reward + discount * (later_values - temperature * later_log_probs))


def actor_loss(values: tf.Tensor, log_probs: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """Returns the actor's loss, mean(alpha * log pi - Q) (equation 9).

    Args:
        values: The critics' values of reparameterised actions, [1, B].
        log_probs: The log-probabilities of those actions, [1, B].
        temperature: The entropy weight, alpha, a scalar. It gets no gradient.

    Returns:
        A scalar.
    """
    return tf.reduce_mean(tf.stop_gradient(temperature) * log_probs - values)


def temperature_loss(log_probs: tf.Tensor, temperature: tf.Tensor, target_entropy: float) -> tf.Tensor:
    """Returns the loss that tunes the temperature so as to hold the entropy at its target (equation 18).

    Args:
        log_probs: The log-probabilities of sampled actions, [1, B]. They get no gradient.
        temperature: The entropy weight, alpha, a scalar.
        target_entropy: The entropy to hold.

    Returns:
        A scalar.
    """
    return adjustment_loss(temperature, -tf.reduce_mean(log_probs) - target_entropy)
