"""Estimators of value targets and advantages, for time-major unrolls of T steps from B environments.

The targets and advantages have the dtype of `values`, and no gradient flows through them.

A padding step, such as the step from one episode's final observation to the next episode's first, has an advantage of 0
and its own value as its target. It contributes nothing to earlier steps, so the step before a truncation bootstraps
from the final observation.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from seed_rl_lite.recurrence import backward_sum, check_rows, constant_input, float_type, shifted

__all__ = ["discounted_returns", "gae", "n_step", "vtrace"]


def vtrace(
    values: Any,
    rewards: Any,
    done_terminated: Any,
    done_abandoned: Any,
    discount_factor: Any,
    target_action_log_probs: Any,
    behaviour_action_log_probs: Any,
    lambda_: Any = 1.0,
    max_importance_weight: Any = 1.0,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Computes V-trace targets, and advantages in the form of GAE.

    See "IMPALA: Scalable Distributed Deep-RL" (Espeholt et al., 2018), section 4. The advantage of step t is its TD
    error plus gamma * lambda * (target - value) at step t + 1. The importance weight of step t itself is not applied.

    Args:
        values: [T + 1, B], the values V(x_0) to V(x_T). The last row is the bootstrap value.
        rewards: [T, B], the reward that follows each action.
        done_terminated: [T, B], true at a termination, where nothing is bootstrapped.
        done_abandoned: [T, B], true at a padding step.
        discount_factor: The discount gamma.
        target_action_log_probs: [T, B], log pi(a_t | x_t) under the policy that is being trained.
        behaviour_action_log_probs: [T, B], log mu(a_t | x_t) under the policy that acted.
        lambda_: The factor on the trace coefficients, which trades bias for variance as in GAE.
        max_importance_weight: The threshold that clips both rho and the trace coefficients, or None for no clipping.

    Returns:
        The value targets and the advantages, each [T, B].
    """
    steps = _Steps.of(values, rewards, done_terminated, done_abandoned, discount_factor)
    target = steps.row("target_action_log_probs", target_action_log_probs)
    behaviour = steps.row("behaviour_action_log_probs", behaviour_action_log_probs)
    rhos = tf.exp(target - behaviour)
    if max_importance_weight is not None:
        rhos = tf.minimum(rhos, steps.number(max_importance_weight))
    decays = steps.discounts * steps.number(lambda_)
    corrections = backward_sum(rhos * steps.deltas, rhos * decays)
    later = shifted(corrections, tf.zeros_like(corrections[0]))
    return steps.result(corrections, steps.deltas + decays * later)


def gae(
    values: Any,
    rewards: Any,
    done_terminated: Any,
    done_abandoned: Any,
    discount_factor: Any,
    lambda_: Any = 1.0,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Computes generalised advantage estimates (GAE) and their value targets.

    See "High-Dimensional Continuous Control Using Generalized Advantage Estimation" (Schulman et al., 2016), equation
    16.

    Args:
        values: [T + 1, B], the values V(x_0) to V(x_T). The last row is the bootstrap value.
        rewards: [T, B], the reward that follows each action.
        done_terminated: [T, B], true at a termination, where nothing is bootstrapped.
        done_abandoned: [T, B], true at a padding step.
        discount_factor: The discount gamma.
        lambda_: GAE's lambda. 0 gives one-step TD errors, and 1 gives discounted returns minus the values.

    Returns:
        The value targets and the advantages, each [T, B].
    """
    steps = _Steps.of(values, rewards, done_terminated, done_abandoned, discount_factor)
    advantages = backward_sum(steps.deltas, steps.discounts * steps.number(lambda_))
    return steps.result(advantages, advantages)


def discounted_returns(
    values: Any, rewards: Any, done_terminated: Any, done_abandoned: Any, discount_factor: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """Computes discounted returns, which bootstrap only at a truncation and at the end of the unroll.

    Args:
        values: [T + 1, B], the values V(x_0) to V(x_T). The last row is the bootstrap value.
        rewards: [T, B], the reward that follows each action.
        done_terminated: [T, B], true at a termination, where nothing is bootstrapped.
        done_abandoned: [T, B], true at a padding step.
        discount_factor: The discount gamma.

    Returns:
        The returns and the advantages, which are the returns minus the values. Each is [T, B].
    """
    return gae(values, rewards, done_terminated, done_abandoned, discount_factor, lambda_=1.0)


def n_step(
    values: Any, rewards: Any, done_terminated: Any, done_abandoned: Any, discount_factor: Any, n: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Computes n-step returns, which sum fewer rewards where the episode or the unroll ends sooner.

    An n-step sum is not a recurrence over time, so a loop lengthens all windows by one step at a time. Subtracting two
    scans is the same in exact arithmetic, but rewards outside the window would then cost precision.

    Args:
        values: [T + 1, B], the values V(x_0) to V(x_T). The last row is the bootstrap value.
        rewards: [T, B], the reward that follows each action.
        done_terminated: [T, B], true at a termination, where nothing is bootstrapped.
        done_abandoned: [T, B], true at a padding step.
        discount_factor: The discount gamma.
        n: The number of rewards to sum before bootstrapping. It must be at least 1.

    Returns:
        The returns and the advantages, which are the returns minus the values. Each is [T, B].
    """
    if not tf.is_tensor(n) and n < 1:
        raise ValueError(f"n must be at least 1, not {n}")
    steps = _Steps.of(values, rewards, done_terminated, done_abandoned, discount_factor)

    def lengthen(count: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        longer = steps.deltas + steps.discounts * shifted(sums, tf.zeros_like(sums[0]))
        return count + 1, tf.ensure_shape(longer, steps.deltas.shape)

    longest = tf.minimum(tf.cast(n, tf.int32), tf.shape(steps.deltas)[0])
    _, advantages = tf.while_loop(lambda count, _: count < longest, lengthen, (1, steps.deltas))
    return steps.result(advantages, advantages)


class _Steps(NamedTuple):
    """Holds the checked inputs as one-step TD errors and discounts, both of which are 0 on padding."""

    values: tf.Tensor  # [T, B]
    deltas: tf.Tensor  # [T, B]
    discounts: tf.Tensor  # [T, B]
    dtype: tf.DType

    @classmethod
    def of(cls, values: Any, rewards: Any, terminated: Any, abandoned: Any, discount_factor: Any) -> "_Steps":
        dtype = float_type(values)
        values = constant_input("values", values, 2, dtype)
        rewards = constant_input("rewards", rewards, 2, dtype)
        terminated = constant_input("done_terminated", terminated, 2, tf.bool)
        abandoned = constant_input("done_abandoned", abandoned, 2, tf.bool)
        now, later = values[:-1], values[1:]
        rows = now.shape[0] if now.shape.rank else None
        check_rows(rows, rewards=rewards, done_terminated=terminated, done_abandoned=abandoned)
        zero = tf.zeros((), values.dtype)
        gamma = constant_input("discount_factor", discount_factor, None, dtype)
        discounts = tf.where(terminated | abandoned, zero, gamma)
        return cls(now, tf.where(abandoned, zero, rewards + discounts * later - now), discounts, dtype)

    def row(self, name: str, value: Any) -> tf.Tensor:
        tensor = constant_input(name, value, 2, self.dtype)
        check_rows(self.values.shape[0] if self.values.shape.rank else None, **{name: tensor})
        return tensor

    def number(self, value: Any) -> tf.Tensor:
        return constant_input("a coefficient", value, None, self.dtype)

    def result(self, corrections: tf.Tensor, advantages: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.cast(self.values + corrections, self.dtype), tf.cast(advantages, self.dtype)
