"""The value rescaling, targets and priorities of Kapturowski et al., 2019, section 2.3."""

import tensorflow as tf

from seed_rl_lite import advantages

from ..extend import masked_mean
from ..parts.regression import squared


def rescale(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Applies the value rescaling h(x) = sign(x) (sqrt(|x| + 1) - 1) + epsilon x to each element of `x`."""
    return x / (tf.sqrt(tf.abs(x) + 1) + 1) + epsilon * x


def unscale(y: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Inverts `rescale` for each element of `y`. The formula is arranged to avoid cancellation in float32."""
    slope = 1 + 2 * epsilon
    root = 2 * y / (slope + tf.sqrt(slope**2 + 4 * epsilon * tf.abs(y)))  # sign(x) (sqrt(|x| + 1) - 1)
    return root * (tf.abs(root) + 2)


def rescaled_targets(
    values: tf.Tensor,
    rewards: tf.Tensor,
    terminated: tf.Tensor,
    real: tf.Tensor,
    discounting: float,
    n: int,
    epsilon: float,
) -> tf.Tensor:
    """Returns the rescaled n-step targets, h(discounted sum of n rewards + gamma^n h^-1(value)).

    Args:
        values: The rescaled values to bootstrap from, [T + 1, B].
        rewards: The rewards, [T, B].
        terminated: Whether each step reached a terminal state, [T, B].
        real: The mask, which is false on padding, [T, B].
        discounting: The discount factor, gamma.
        n: The largest number of rewards in a target.
        epsilon: The epsilon of `rescale`.

    Returns:
        The targets, [T, B].
    """
    returns, _ = advantages.n_step(unscale(values, epsilon), rewards, terminated, ~real, discounting, n)
    return rescale(returns, epsilon)


def sequence_loss(
    values: tf.Tensor, targets: tf.Tensor, real: tf.Tensor, weights: tf.Tensor, eta: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Computes half the weighted mean squared TD error, and the replay priority of each sequence.

    Args:
        values: The Q values of the actions that were taken, [T, B].
        targets: Their targets, [T, B].
        real: The mask, which is false on padding, [T, B].
        weights: The importance weights of prioritised replay, [1, B].
        eta: A priority is eta times the largest absolute TD error, plus 1 - eta times the mean one.

    Returns:
        The scalar loss, and the priorities, [B].
    """
    errors = tf.where(real, tf.abs(targets - values), 0.0)
    mean_errors = tf.reduce_sum(errors, 0) / tf.maximum(tf.reduce_sum(tf.cast(real, tf.float32), 0), 1.0)
    return masked_mean(weights * squared(errors), real), eta * tf.reduce_max(errors, 0) + (1 - eta) * mean_errors
