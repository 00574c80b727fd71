"""Value targets and advantages over time-major unrolls of T steps and B environments.

Every estimator takes:
    values: [T + 1, B], V(x_0) to V(x_T).
    rewards: [T, B].
    done_terminated: [T, B], true where the step ends its episode for good. Nothing is bootstrapped.
    done_abandoned: [T, B], true where the step is padding, such as the one from an episode's final
        observation to the next episode's first. It has advantage 0, its own value as target, and passes
        nothing back, so the step before it bootstraps from the final observation.
    discount_factor: gamma.

Each returns `(targets, advantages)`, both [T, B], of the type of `values` and without gradient.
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
    """V-trace targets (Espeholt et al., 2018), with advantages in GAE's form: no weight on step t itself.

    The two log-probabilities are [T, B]. `max_importance_weight` clips both rho and the traces.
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
    """Generalised advantage estimation (Schulman et al., 2016), equation 16."""
    steps = _Steps.of(values, rewards, done_terminated, done_abandoned, discount_factor)
    advantages = backward_sum(steps.deltas, steps.discounts * steps.number(lambda_))
    return steps.result(advantages, advantages)


def discounted_returns(
    values: Any, rewards: Any, done_terminated: Any, done_abandoned: Any, discount_factor: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """Plain discounted returns, bootstrapped only where the unroll or a time limit cuts an episode."""
    return gae(values, rewards, done_terminated, done_abandoned, discount_factor, lambda_=1.0)


def n_step(
    values: Any, rewards: Any, done_terminated: Any, done_abandoned: Any, discount_factor: Any, n: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """n-step returns, shorter where the episode or the unroll ends first."""
    if not tf.is_tensor(n) and n < 1:
        raise ValueError(f"n must be at least 1, not {n}")
    steps = _Steps.of(values, rewards, done_terminated, done_abandoned, discount_factor)

    # A window is no recurrence over time: each pass lengthens all windows by a step. Subtracting two
    # scans would give the same on paper, but lets rewards outside the window cost precision.
    def lengthen(count: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        longer = steps.deltas + steps.discounts * shifted(sums, tf.zeros_like(sums[0]))
        return count + 1, tf.ensure_shape(longer, steps.deltas.shape)

    longest = tf.minimum(tf.cast(n, tf.int32), tf.shape(steps.deltas)[0])
    _, advantages = tf.while_loop(lambda count, _: count < longest, lengthen, (1, steps.deltas))
    return steps.result(advantages, advantages)


class _Steps(NamedTuple):
    """One-step errors and discounts, both 0 on padding."""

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
