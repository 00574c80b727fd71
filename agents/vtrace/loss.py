"""V-trace for batches that include padding."""

import tensorflow as tf

from seed_rl_lite import vtrace


def vtrace_targets(
    log_rhos: tf.Tensor,
    rewards: tf.Tensor,
    values: tf.Tensor,
    terminated: tf.Tensor,
    real: tf.Tensor,
    discounting: tf.Tensor | float,
    lambda_: tf.Tensor | float = 1.0,
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Computes V-trace's value targets and advantages (Espeholt et al., 2018, section 4).

    Padding gets an importance weight of 0. Its target is then its own value and no later reward flows back through it,
    so the last step of a truncated episode bootstraps from the final observation.

    Args:
        log_rhos: The log importance weights, log(pi / mu), [T, B].
        rewards: The rewards, [T, B].
        values: The values of all rows, including the one to bootstrap from, [T + 1, B].
        terminated: Whether each step reached a terminal state, [T, B].
        real: The mask, which is false on padding, [T, B].
        discounting: The discount factor.
        lambda_: The trace decay.
        clip_rho_threshold: The largest importance weight in the value targets, or None for no limit.
        clip_pg_rho_threshold: The largest importance weight in the policy gradient, or None for no limit.

    Returns:
        The value targets, the advantages and the clipped importance weights, each [T, B]. The advantages are not yet
        multiplied by the weights, so that normalising them cannot undo the weighting.
    """
    log_rhos, discounts = tf.where(real, log_rhos, float("-inf")), tf.where(terminated, 0.0, discounting)
    targets, _ = vtrace.from_importance_weights(
        log_rhos=log_rhos,
        discounts=discounts,
        rewards=rewards,
        values=values[:-1],
        bootstrap_value=values[-1],
        clip_rho_threshold=clip_rho_threshold,
        lambda_=lambda_,
    )
    advantages = rewards + discounts * tf.concat([targets[1:], values[-1:]], 0) - values[:-1]
    rhos = tf.exp(log_rhos) if clip_pg_rho_threshold is None else tf.minimum(tf.exp(log_rhos), clip_pg_rho_threshold)
    return targets, tf.where(real, advantages, 0.0), rhos


def within_reach(advantages: tf.Tensor, log_rhos: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Zeroes the advantage of each step whose probability ratio has already moved far enough, as PPO's clip does.

    Args:
        advantages: The advantages, [T, B].
        log_rhos: log(pi / mu) under the current policy, [T, B].
        epsilon: How far pi / mu may move from 1 in the direction that the advantage favours.

    Returns:
        The advantages, with 0 for the steps beyond that limit, [T, B].
    """
    return tf.where(tf.sign(advantages) * (tf.exp(log_rhos) - 1) > epsilon, 0.0, advantages)
