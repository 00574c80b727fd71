"""The entropy bonus and the KL penalty, each at a fixed cost or at one that is learned towards a target."""

import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.networks.policy import MASKED

from ...extend import Loss, Unroll, masked_mean
from ..multiplier import Multiplier, adjustment_loss
from .config import ActorCriticConfig, OnPolicyConfig
from .network import behaviour

KL = "policy/kl(old|new)"


def entropy_term(entropy: tf.Tensor, cost: tf.Tensor | float, target: float | None = None) -> Loss:
    """Of a mean entropy. With a `target`, its gradient also adjusts `cost`."""
    term = _weighted(cost, -entropy)
    logs = {"losses/entropy": term, "policy/entropy": entropy, "policy/entropy_cost": tf.convert_to_tensor(cost)}
    return Loss(term if target is None else term + adjustment_loss(cost, entropy - target), logs)


def kl_term(kl: tf.Tensor, cost: tf.Tensor | float, target: float | None = None) -> Loss:
    """Of a mean KL. With a `target`, its gradient also adjusts `cost`."""
    term = _weighted(cost, kl)
    logs = {"losses/kl": term, KL: kl, "policy/kl_cost": tf.convert_to_tensor(cost)}
    return Loss(term if target is None else term + adjustment_loss(cost, target - kl), logs)


def barrier(distribution: ParametricDistribution, parameters: tf.Tensor) -> tf.Tensor:
    """KL(uniform || policy) over the discrete actions that the mask allows: [..., param_size] gives [...].

    The entropy's pull on an action fades with its probability, so one that was punished early never returns. This
    pull does not fade (Agarwal et al., 2021).
    """
    free = np.isin(distribution.roles(), ("logit", "bit")) & (tf.abs(parameters) < -MASKED)
    return distribution.kl(tf.where(free, 0.0, tf.stop_gradient(parameters)), parameters)


class EntropyBonus(Multiplier):
    """With the barrier, which is logged as a part of `losses/entropy`."""

    def __init__(self, config: ActorCriticConfig, distribution: ParametricDistribution) -> None:
        super().__init__(config.entropy_cost, config.target_entropy is not None, config.entropy_cost_adjustment_speed)
        self._distribution, self._target = distribution, config.target_entropy
        self._barrier_cost = config.barrier_cost * np.isin(distribution.roles(), ("logit", "bit")).any()

    def loss(self, parameters: tf.Tensor, unroll: Unroll, fade: tf.Tensor | float = 1.0) -> Loss:
        """`fade` multiplies both costs."""
        entropy = masked_mean(self._distribution.draw_entropy(parameters), unroll.real)
        term = entropy_term(entropy, fade * self.cost, self._target)
        if not self._barrier_cost:
            return term
        more = fade * float(self._barrier_cost) * masked_mean(barrier(self._distribution, parameters), unroll.real)
        return Loss(term.value + more, term.logs | {"losses/entropy": term.logs["losses/entropy"] + more})


class KlPenalty(Multiplier):
    """On the exact KL between the policy that acted and the one that learns."""

    def __init__(self, config: OnPolicyConfig, distribution: ParametricDistribution) -> None:
        super().__init__(config.kl_cost, config.target_kl is not None, config.kl_cost_adjustment_speed)
        self._distribution, self._target = distribution, config.target_kl
        self._reversed = config.kl_direction == "new_old"

    def loss(self, parameters: tf.Tensor, unroll: Unroll) -> Loss:
        return self.loss_at(parameters, unroll, self.cost, self._target)

    def loss_at(self, parameters: tf.Tensor, unroll: Unroll, cost: tf.Tensor | float, target: float | None) -> Loss:
        """For an agent that sets the cost by a rule of its own."""
        forward = masked_mean(self._distribution.kl(behaviour(unroll), parameters), unroll.real)
        if not self._reversed:
            return kl_term(forward, cost, target)
        term = kl_term(masked_mean(self._distribution.kl(parameters, behaviour(unroll)), unroll.real), cost, target)
        return term._replace(logs=term.logs | {KL: forward})


def _weighted(cost: tf.Tensor | float, term: tf.Tensor) -> tf.Tensor:
    """The term trains the policy, never the cost. At a constant cost of 0, its gradient is not even built."""
    return tf.zeros(()) if not tf.is_tensor(cost) and cost == 0 else tf.stop_gradient(cost) * term
