"""V-trace on steps that include filler."""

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
) -> vtrace.VTraceReturns:
    """`values` is [T + 1, B]; the other tensors and both results are [T, B].

    Filler gets an importance weight of 0. Its target is then its own value and it passes nothing back, so
    the step before a time limit bootstraps from the final observation.
    """
    return vtrace.from_importance_weights(
        log_rhos=tf.where(real, log_rhos, float("-inf")),
        discounts=tf.where(terminated, 0.0, discounting),
        rewards=rewards,
        values=values[:-1],
        bootstrap_value=values[-1],
        clip_rho_threshold=clip_rho_threshold,
        clip_pg_rho_threshold=clip_pg_rho_threshold,
        lambda_=lambda_,
    )
