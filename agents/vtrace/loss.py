"""What V-trace feeds into `actor_critic_loss`. Together they equal SEED RL's loss, term for term."""

import tensorflow as tf

from seed_rl_lite import vtrace

from .config import VTraceConfig


def vtrace_targets(
    config: VTraceConfig,
    log_rhos: tf.Tensor,
    rewards: tf.Tensor,
    values: tf.Tensor,
    terminated: tf.Tensor,
    real: tf.Tensor,
) -> vtrace.VTraceReturns:
    """`values` is [T + 1, B]; the other tensors and both results are [T, B].

    Filler gets an importance weight of 0. Its target is then its own value and it passes nothing back, so
    the step before a time limit bootstraps from the final observation.
    """
    return vtrace.from_importance_weights(
        log_rhos=tf.where(real, log_rhos, float("-inf")),
        discounts=tf.where(terminated, 0.0, config.discounting),
        rewards=rewards,
        values=values[:-1],
        bootstrap_value=values[-1],
        clip_rho_threshold=config.clip_rho_threshold,
        clip_pg_rho_threshold=config.clip_pg_rho_threshold,
        lambda_=config.lambda_,
    )
