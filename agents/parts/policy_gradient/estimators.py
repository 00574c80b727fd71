"""Estimators that compute value targets and advantages from rewards and values."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from seed_rl_lite import advantages

from ...extend import Unroll
from .config import OnPolicyConfig

Number: TypeAlias = tf.Tensor | float


class Estimate(NamedTuple):
    values: tf.Tensor  # [T, B], the value targets
    advantages: tf.Tensor  # [T, B]
    weights: tf.Tensor  # [T, B], V-trace's clipped pi / mu of each step's own action; 1 for the other estimators


# An estimator takes the batch, its values [T + 1, B], log(pi / mu) [T, B], the discount, and lambda.
Estimator = Callable[[Unroll, tf.Tensor, tf.Tensor, Number, Number], Estimate]


def chosen_estimator(config: OnPolicyConfig, on_policy: str) -> Estimator:
    """Returns the estimator that `--advantage_estimator` names.

    Args:
        config: The agent's settings.
        on_policy: The estimator that `auto` means when `--max_policy_lag` is 0. With any lag, `auto` means V-trace.
    """
    automatic = on_policy if config.max_policy_lag == 0 else "vtrace"
    name = automatic if config.advantage_estimator == "auto" else config.advantage_estimator

    def estimate(
        unroll: Unroll, values: tf.Tensor, log_rhos: tf.Tensor, discounting: Number, lambda_: Number
    ) -> Estimate:
        steps = (values, unroll.rewards, unroll.terminated, ~unroll.real, discounting)
        ones = tf.ones_like(log_rhos)
        match name:
            case "gae":
                return Estimate(*advantages.gae(*steps, lambda_), ones)
            case "vtrace":
                estimates = advantages.vtrace(*steps, log_rhos, tf.zeros_like(log_rhos), lambda_)
                return Estimate(*estimates, tf.exp(tf.minimum(log_rhos, 0.0)))
            case "n_step":
                return Estimate(*advantages.n_step(*steps, config.n_steps), ones)
            case _:
                return Estimate(*advantages.discounted_returns(*steps), ones)

    return estimate
