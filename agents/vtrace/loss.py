"""V-trace on steps that include padding."""

import tensorflow as tf

from seed_rl_lite import vtrace


def vtrace_targets(
    log_rhos: tf.Tensor,
    rewards: tf.Tensor,
    values: tf.Tensor,
    terminated: tf.Tensor,
    real: tf.Tensor,
    discounting: float,
    lambda_: float = 1.0,
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The value targets, the advantages, and the clipped rho of each, apart so that normalising cannot undo it.

    `values` is [T + 1, B]; the other tensors and the results are [T, B]. Filler gets an importance weight of 0.
    Its target is then its own value and it passes nothing back, so the step before a time limit bootstraps from
    the final observation.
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
    """The `advantages`, but 0 for those that have pushed pi / mu further than `epsilon` from 1. All are [T, B]."""
    return tf.where(tf.sign(advantages) * (tf.exp(log_rhos) - 1) > epsilon, 0.0, advantages)
