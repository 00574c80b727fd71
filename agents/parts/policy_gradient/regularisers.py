"""The entropy bonus and the KL penalty. The weight, or cost, of each is fixed or is learned towards a target."""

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
    """Returns the entropy bonus as a loss, -cost * entropy.

    Args:
        entropy: The policy's mean entropy, a scalar.
        cost: The weight of the bonus, a scalar.
        target: If given, the loss also trains `cost` so as to hold the entropy at this value.
    """
    term = _weighted(cost, -entropy)
    logs = {"losses/entropy": term, "policy/entropy": entropy, "policy/entropy_cost": tf.convert_to_tensor(cost)}
    return Loss(term if target is None else term + adjustment_loss(cost, entropy - target), logs)


def kl_term(kl: tf.Tensor, cost: tf.Tensor | float, target: float | None = None) -> Loss:
    """Returns the KL penalty as a loss, cost * kl.

    Args:
        kl: The mean KL divergence, a scalar.
        cost: The weight of the penalty, a scalar.
        target: If given, the loss also trains `cost` so as to hold the KL at this value.
    """
    term = _weighted(cost, kl)
    logs = {"losses/kl": term, KL: kl, "policy/kl_cost": tf.convert_to_tensor(cost)}
    return Loss(term if target is None else term + adjustment_loss(cost, target - kl), logs)


def barrier(distribution: ParametricDistribution, parameters: tf.Tensor) -> tf.Tensor:
    """Returns the log barrier KL(uniform || policy) over the allowed discrete actions (Agarwal et al., 2021).

    The entropy bonus's gradient on an action vanishes with its probability, so an action that was penalised early never
    recovers. The barrier's gradient does not vanish.

    Args:
        distribution: The action distribution.
        parameters: Its parameters, [..., param_size].

    Returns:
        The divergences, [...].
    """
    free = np.isin(distribution.roles(), ("logit", "bit")) & (tf.abs(parameters) < -MASKED)
    return distribution.kl(tf.where(free, 0.0, tf.stop_gradient(parameters)), parameters)


class EntropyBonus(Multiplier):
    """The entropy bonus together with the log barrier. Their sum is logged as `losses/entropy`."""

    def __init__(self, config: ActorCriticConfig, distribution: ParametricDistribution) -> None:
        super().__init__(config.entropy_cost, config.target_entropy is not None, config.entropy_cost_adjustment_speed)
        self._distribution, self._target = distribution, config.target_entropy
        self._barrier_cost = config.barrier_cost * np.isin(distribution.roles(), ("logit", "bit")).any()

    def loss(self, parameters: tf.Tensor, unroll: Unroll, fade: tf.Tensor | float = 1.0) -> Loss:
        """Returns the sum of the weighted entropy bonus and the weighted barrier.

        Args:
            parameters: The current policy's parameters, [T, B, param_size].
            unroll: The batch, which provides the mask.
            fade: A scalar that multiplies both weights.
        """
        entropy = masked_mean(self._distribution.draw_entropy(parameters), unroll.real)
        term = entropy_term(entropy, fade * self.cost, self._target)
        if not self._barrier_cost:
            return term
        more = fade * float(self._barrier_cost) * masked_mean(barrier(self._distribution, parameters), unroll.real)
        return Loss(term.value + more, term.logs | {"losses/entropy": term.logs["losses/entropy"] + more})


class KlPenalty(Multiplier):
    """A penalty on the exact KL divergence between the behaviour policy and the current policy."""

    def __init__(self, config: OnPolicyConfig, distribution: ParametricDistribution) -> None:
        super().__init__(config.kl_cost, config.target_kl is not None, config.kl_cost_adjustment_speed)
        self._distribution, self._target = distribution, config.target_kl
        self._reversed = config.kl_direction == "new_old"

    def loss(self, parameters: tf.Tensor, unroll: Unroll) -> Loss:
        """Returns the penalty for the current `parameters` [T, B, param_size], at this object's own cost."""
        return self.loss_at(parameters, unroll, self.cost, self._target)

    def loss_at(self, parameters: tf.Tensor, unroll: Unroll, cost: tf.Tensor | float, target: float | None) -> Loss:
        """Returns the penalty at a cost that the agent chooses. The log always shows KL(behaviour || current).

        Args:
            parameters: The current policy's parameters, [T, B, param_size].
            unroll: The batch, which holds the behaviour policy's parameters.
            cost: The weight of the penalty, a scalar.
            target: If given, the loss also trains `cost` so as to hold the KL at this value.
        """
        forward = masked_mean(self._distribution.kl(behaviour(unroll), parameters), unroll.real)
        if not self._reversed:
            return kl_term(forward, cost, target)
        term = kl_term(masked_mean(self._distribution.kl(parameters, behaviour(unroll)), unroll.real), cost, target)
        return term._replace(logs=term.logs | {KL: forward})


def _weighted(cost: tf.Tensor | float, term: tf.Tensor) -> tf.Tensor:
    """Returns cost * term, with no gradient to the cost. A constant cost of 0 builds no gradient for the term."""
    return tf.zeros(()) if not tf.is_tensor(cost) and cost == 0 else tf.stop_gradient(cost) * term
