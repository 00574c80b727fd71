"""The actor-critic loss: a policy loss, a value loss, and two regularisers. Means skip filler rows."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.learner.agent import Logs
from seed_rl_lite.networks.statistics import masked_mean

from ..multiplier import adjustment_loss
from ..regression import huber, squared
from .config import ActorCriticConfig, OnPolicyConfig
from .network import Outputs


class Targets(NamedTuple):
    """What a loss holds constant."""

    actions: tf.Tensor  # [T, B, draw_size]
    behaviour: tf.Tensor  # [T, B, param_size]
    behaviour_log_probs: tf.Tensor  # [T, B]
    advantages: tf.Tensor  # [T, B]
    values: tf.Tensor  # [T, B], what the value function should predict
    old_values: tf.Tensor  # [T, B], what it predicted when these were made
    real: tf.Tensor  # [T, B]


PolicyLoss = Callable[[tf.Tensor, Targets], tf.Tensor]


def policy_gradient_loss(log_probs: tf.Tensor, targets: Targets) -> tf.Tensor:
    """-mean(log pi * A), for `log_probs` [T, B]."""
    return -masked_mean(log_probs * targets.advantages, targets.real)


def importance_weights(log_probs: tf.Tensor, targets: Targets) -> tf.Tensor:
    """pi / mu, [T, B]. It is 1 on filler, where it could otherwise overflow and spoil the gradient."""
    return tf.exp(tf.where(targets.real, log_probs - targets.behaviour_log_probs, 0.0))


def surrogate_loss(log_probs: tf.Tensor, targets: Targets) -> tf.Tensor:
    """-mean(pi / mu * A), for `log_probs` [T, B] (Kakade and Langford, 2002)."""
    return -masked_mean(importance_weights(log_probs, targets) * targets.advantages, targets.real)


def value_loss(
    values: tf.Tensor,
    targets: Targets,
    unit: tf.Tensor | float,
    huber_delta: float | None,
    clip: float | None,
) -> tf.Tensor:
    """Half the mean squared error of `values` [T, B], or their Huber loss, with errors measured in `unit`.

    With `clip`, a value gains nothing by moving further than that from its old one.
    """

    def losses(predictions: tf.Tensor) -> tf.Tensor:
        errors = tf.where(targets.real, (predictions - targets.values) / unit, 0.0)
        return squared(errors) if huber_delta is None else huber(errors, huber_delta)

    if clip is None:
        return masked_mean(losses(values), targets.real)
    clipped = targets.old_values + tf.clip_by_value(values - targets.old_values, -clip * unit, clip * unit)
    return masked_mean(tf.maximum(losses(values), losses(clipped)), targets.real)


def actor_critic_loss(
    config: ActorCriticConfig,
    distribution: ParametricDistribution,
    outputs: Outputs,
    targets: Targets,
    entropy_cost: tf.Tensor | float,
    kl_cost: tf.Tensor | float,
    policy_loss: PolicyLoss = policy_gradient_loss,
    value_unit: tf.Tensor | float = 1.0,
    value_clip: float | None = None,
    target_kl: float | None = None,
) -> tuple[tf.Tensor, Logs]:
    """The total loss for `outputs` [T, B, ...], and its terms under SEED RL's tags.

    The KL is SEED RL's estimate, mean(log mu - log pi), for V-trace, and exact for the on-policy family.
    """
    real, parameters = targets.real, outputs.parameters
    log_probs = distribution.draw_log_prob(parameters, targets.actions)
    entropy = masked_mean(distribution.draw_entropy(parameters), real)
    if isinstance(config, OnPolicyConfig):
        kl = penalised_kl = masked_mean(distribution.kl(targets.behaviour, parameters), real)
        if config.kl_direction == "new_old":
            penalised_kl = masked_mean(distribution.kl(parameters, targets.behaviour), real)
    else:
        kl = penalised_kl = masked_mean(targets.behaviour_log_probs - log_probs, real)

    huber_delta = config.huber_delta if config.value_loss == "huber" else None
    terms = {
        "losses/policy": policy_loss(log_probs, targets),
        "losses/V": config.baseline_cost * value_loss(outputs.values, targets, value_unit, huber_delta, value_clip),
        "losses/entropy": _weighted(entropy_cost, -entropy),
        "losses/kl": _weighted(kl_cost, penalised_kl),
    }
    total = tf.add_n(list(terms.values()))
    if config.target_entropy is not None:
        total += adjustment_loss(entropy_cost, entropy - config.target_entropy)
    if target_kl is not None:
        total += adjustment_loss(kl_cost, target_kl - penalised_kl)
    return total, terms | {
        "losses/total": total,
        "policy/entropy": entropy,
        "policy/entropy_cost": tf.convert_to_tensor(entropy_cost),
        "policy/kl(old|new)": kl,
        "policy/kl_cost": tf.convert_to_tensor(kl_cost),
    }


def _weighted(cost: tf.Tensor | float, term: tf.Tensor) -> tf.Tensor:
    """The term trains the policy, never the cost. At a constant cost of 0, its gradient is not even built."""
    return tf.zeros(()) if not tf.is_tensor(cost) and cost == 0 else tf.stop_gradient(cost) * term
