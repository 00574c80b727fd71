"""V-trace, from "IMPALA: Scalable Distributed Deep-RL" (Espeholt et al., 2018), section 4.

All inputs are time-major. In the shapes, T counts the steps, B the unrolls and A the actions.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from seed_rl_lite.recurrence import backward_sum, check_rank, check_rows, constant_input, float_type, shifted

__all__ = [
    "VTraceFromLogitsReturns",
    "VTraceReturns",
    "from_importance_weights",
    "from_logits",
    "log_probs_from_logits_and_actions",
]


class VTraceReturns(NamedTuple):
    """Holds the result of `from_importance_weights`.

    Attributes:
        vs: [T, B], the V-trace targets for the value function.
        pg_advantages: [T, B], the importance-weighted advantages for the policy gradient.
    """

    vs: tf.Tensor
    pg_advantages: tf.Tensor


class VTraceFromLogitsReturns(NamedTuple):
    """Holds the result of `from_logits`.

    Attributes:
        vs: [T, B], the V-trace targets for the value function.
        pg_advantages: [T, B], the importance-weighted advantages for the policy gradient.
        log_rhos: [T, B], the log importance weights log(pi / mu), before clipping.
        behaviour_action_log_probs: [T, B], log mu(a_t | x_t).
        target_action_log_probs: [T, B], log pi(a_t | x_t).
    """

    vs: tf.Tensor
    pg_advantages: tf.Tensor
    log_rhos: tf.Tensor
    behaviour_action_log_probs: tf.Tensor
    target_action_log_probs: tf.Tensor


def from_importance_weights(
    target_action_log_probs: Any = None,
    behaviour_action_log_probs: Any = None,
    discounts: Any = None,
    rewards: Any = None,
    values: Any = None,
    bootstrap_value: Any = None,
    clip_rho_threshold: Any = 1.0,
    clip_pg_rho_threshold: Any = 1.0,
    lambda_: Any = 1.0,
    *,
    log_rhos: Any = None,
) -> VTraceReturns:
    """Computes V-trace targets and policy-gradient advantages from the actions' log-probabilities.

    See "IMPALA: Scalable Distributed Deep-RL" (Espeholt et al., 2018), section 4. Trailing dimensions are broadcast, so
    that weights of shape [T, B, 1] can be used with values of shape [T, B, C].

    Args:
        target_action_log_probs: [T, B], log pi(a_t | x_t) under the policy that is being trained.
        behaviour_action_log_probs: [T, B], log mu(a_t | x_t) under the policy that acted.
        discounts: [T, B], the discount after each step, which is 0 at a termination.
        rewards: [T, B], the reward that follows each action.
        values: [T, B], the values V(x_t).
        bootstrap_value: [B], the value V(x_T) after the last step.
        clip_rho_threshold: The paper's rho-bar, which clips the importance weights in the targets. None turns this
            clipping off.
        clip_pg_rho_threshold: The same threshold for the importance weights in the advantages.
        lambda_: The factor in the trace coefficients, which are lambda_ * min(1, rho).
        log_rhos: [T, B], the log importance weights log(pi / mu). Pass them instead of the first two arguments.

    Returns:
        `vs` and `pg_advantages`, each [T, B]. They have the dtype of `values`, and no gradient flows through them.
    """
    log_probs = {
        "target_action_log_probs": target_action_log_probs,
        "behaviour_action_log_probs": behaviour_action_log_probs,
    }
    if log_rhos is not None and any(value is not None for value in log_probs.values()):
        raise TypeError("give either log_rhos or the two action log-probabilities, not both")
    given = log_probs if log_rhos is None else {"log_rhos": log_rhos}
    given |= {"discounts": discounts, "rewards": rewards, "values": values}
    missing = [name for name, value in (given | {"bootstrap_value": bootstrap_value}).items() if value is None]
    if missing:
        raise TypeError(f"from_importance_weights() is missing {', '.join(missing)}")

    dtype = float_type(values)
    rank = _agreed_rank(given, bootstrap_value)
    rows = {name: constant_input(name, value, rank, dtype) for name, value in given.items()}
    bootstrap_value = constant_input("bootstrap_value", bootstrap_value, rank and rank - 1, dtype)
    *log_weights, discounts, rewards, values = rows.values()
    check_rows(values.shape[0] if values.shape.rank else None, **rows)
    rhos = tf.exp(log_weights[0] - log_weights[1] if log_rhos is None else log_weights[0])

    def clipped(threshold: Any) -> tf.Tensor:
        return rhos if threshold is None else tf.minimum(rhos, constant_input("a threshold", threshold, 0, dtype))

    deltas = clipped(clip_rho_threshold) * (rewards + discounts * shifted(values, bootstrap_value) - values)
    traces = constant_input("lambda_", lambda_, None, dtype) * clipped(1.0)
    vs = values + backward_sum(deltas, discounts * traces)
    advantages = clipped(clip_pg_rho_threshold) * (rewards + discounts * shifted(vs, bootstrap_value) - values)
    return VTraceReturns(tf.cast(vs, dtype), tf.cast(advantages, dtype))


def from_logits(
    behaviour_policy_logits: Any,
    target_policy_logits: Any,
    actions: Any,
    discounts: Any,
    rewards: Any,
    values: Any,
    bootstrap_value: Any,
    clip_rho_threshold: Any = 1.0,
    clip_pg_rho_threshold: Any = 1.0,
    lambda_: Any = 1.0,
) -> VTraceFromLogitsReturns:
    """Computes V-trace targets and policy-gradient advantages for softmax policies.

    See "IMPALA: Scalable Distributed Deep-RL" (Espeholt et al., 2018), section 4.

    Args:
        behaviour_policy_logits: [T, B, A], the logits of the policy that acted.
        target_policy_logits: [T, B, A], the logits of the policy that is being trained.
        actions: [T, B], the indices of the actions that were taken.
        discounts: [T, B], the discount after each step, which is 0 at a termination.
        rewards: [T, B], the reward that follows each action.
        values: [T, B], the values V(x_t).
        bootstrap_value: [B], the value V(x_T) after the last step.
        clip_rho_threshold: The paper's rho-bar, which clips the importance weights in the targets. None turns this
            clipping off.
        clip_pg_rho_threshold: The same threshold for the importance weights in the advantages.
        lambda_: The factor in the trace coefficients, which are lambda_ * min(1, rho).

    Returns:
        The targets, advantages, log importance weights and log-probabilities, each [T, B]. The log-probabilities keep
            their gradient, so that a policy loss can use them.
    """
    check_rank("behaviour_policy_logits", tf.convert_to_tensor(behaviour_policy_logits), 3)
    check_rank("target_policy_logits", tf.convert_to_tensor(target_policy_logits), 3)
    target = log_probs_from_logits_and_actions(target_policy_logits, actions)
    behaviour = log_probs_from_logits_and_actions(behaviour_policy_logits, actions)
    log_rhos = target - tf.cast(behaviour, target.dtype)
    returns = from_importance_weights(
        target,
        behaviour,
        discounts,
        rewards,
        values,
        bootstrap_value,
        clip_rho_threshold,
        clip_pg_rho_threshold,
        lambda_,
    )
    return VTraceFromLogitsReturns(returns.vs, returns.pg_advantages, log_rhos, behaviour, target)


def log_probs_from_logits_and_actions(policy_logits: Any, actions: Any) -> tf.Tensor:
    """Computes the log-probabilities of actions under a softmax policy.

    Args:
        policy_logits: [T, B, A], the policy's logits.
        actions: [T, B], the indices of the actions.

    Returns:
        [T, B], the log-probability of each action.
    """
    logits = tf.cast(policy_logits, float_type(policy_logits))
    actions = tf.cast(actions, tf.int32)
    check_rank("policy_logits", logits, 3)
    check_rank("actions", actions, 2)
    return tf.gather(tf.nn.log_softmax(logits), actions, axis=2, batch_dims=2)


def _agreed_rank(rows: dict[str, Any], bootstrap_value: Any) -> int | None:
    """Returns the rank that most arguments imply, so that an error names the argument that differs."""
    ranks = [tf.convert_to_tensor(value).shape.rank for value in (*rows.values(), bootstrap_value)]
    ranks[-1] = None if ranks[-1] is None else ranks[-1] + 1
    known = [rank for rank in ranks if rank]
    return max(known, key=known.count, default=None)
