"""The value function's part in an update: targets, advantages, its loss, and the statistics that scale them."""

from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite import advantages
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.reports import Loss
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.statistics import RunningMoments, masked_mean, weighted_moments

from .config import ActorCriticConfig
from .estimators import Estimator
from .loss import value_loss
from .network import ActorCritic, Outputs, behaviour

_MIN_STD = 1e-6
_SURPRISE = 3.0  # A batch may widen PopArt's deviation by this factor before its own step is scaled down.


class Targets(NamedTuple):
    """What a loss holds constant. Each is [T, B]."""

    behaviour_log_probs: tf.Tensor
    advantages: tf.Tensor
    weights: tf.Tensor  # V-trace's, for a policy loss that has no importance weights of its own.
    values: tf.Tensor  # What the value function should predict.
    old_values: tf.Tensor  # What it predicted when these were made.
    unit: tf.Tensor  # In which its errors are measured; the same throughout.


class Baseline(Part):
    """`least_advantage_std` is in units of the mean absolute reward.

    Once a task is solved, advantages are rounding noise, and stretching that to a deviation of 1 would walk
    the policy away again. An agent that bounds its steps by other means needs no such floor.
    """

    def __init__(
        self, config: ActorCriticConfig, policy: ActorCritic, estimator: Estimator, least_advantage_std: float = 0.5
    ) -> None:
        self._config, self._policy, self._estimator = config, policy, estimator
        self._least_advantage_std = least_advantage_std
        self.returns = RunningMoments()

    def prepared(self, unroll: Unroll) -> Unroll:
        """Shows a batch to the statistics that its update needs. With `--scale_rewards`, it divides the rewards."""
        head = self._policy.value_head
        if self._config.scale_rewards:
            self.returns.observe(self._returns(unroll), unroll.real)
            size = masked_mean(tf.abs(unroll.rewards), unroll.real)  # Stands in while all returns are alike.
            scale = tf.where(self.returns.std(0.0) > _MIN_STD * size, self.returns.std(0.0), size)
            unroll = unroll._replace(rewards=tf.math.divide_no_nan(unroll.rewards, scale))
        if self._config.normalize_values:
            tf.cond(
                head.reward_size.value > 0,
                lambda: None,
                lambda: head.prime(unroll.rewards, self._returns(unroll), unroll.real),
            )
        else:  # Should a resumed run turn PopArt on, the values that were learned meanwhile stand.
            head.reward_size.assign(tf.where(head.reward_size.value > 0, head.reward_size.value, 1.0))
        return unroll

    def targets(self, unroll: Unroll, outputs: Outputs | None = None) -> Targets:
        """From the network as it is now, whose `outputs` on all T + 1 rows the caller may have already."""
        policy = self._policy
        outputs = policy.evaluate(unroll.history) if outputs is None else outputs
        parameters, values = tf.stop_gradient(outputs.parameters[:-1]), tf.stop_gradient(outputs.values)
        behaviour_log_probs = policy.log_probs(behaviour(unroll), unroll)
        estimate = self._estimator(unroll, values, policy.log_probs(parameters, unroll) - behaviour_log_probs)
        unit = policy.value_head.std
        if self._config.normalize_values:  # A reward far larger than any before must not swamp the optimizer.
            unit = tf.maximum(unit, policy.value_head.std_after(estimate.values, unroll.real) / _SURPRISE)
        weights = tf.where(unroll.real, estimate.weights, 0.0)
        if self._config.normalize_advantages:
            mean, variance = weighted_moments(estimate.advantages, weights)
            floor = self._least_advantage_std * masked_mean(tf.abs(unroll.rewards), unroll.real)
            advantage = (estimate.advantages - mean) / (tf.maximum(tf.sqrt(variance), floor) + 1e-8 * unit)
        else:
            advantage = estimate.advantages / unit
        return Targets(
            behaviour_log_probs, advantage, weights, estimate.values, values[:-1], unit * tf.ones_like(weights)
        )

    def loss(self, values: tf.Tensor, unroll: Unroll, targets: Targets, clip: float | None = None) -> Loss:
        config = self._config
        delta = config.huber_delta if config.value_loss == "huber" else None
        loss = value_loss(values, targets.values, targets.old_values, unroll.real, targets.unit, delta, clip)
        return Loss(config.baseline_cost * loss, {"losses/V": config.baseline_cost * loss})

    def adapt(self, unroll: Unroll, targets: Targets) -> None:
        """Moves PopArt's statistics, which changes no value."""
        if self._config.normalize_values:
            self._policy.value_head.adapt(targets.values, unroll.real)

    def _returns(self, unroll: Unroll) -> tf.Tensor:
        """Discounted, as far as the unroll goes."""
        steps = (unroll.rewards, unroll.terminated, ~unroll.real, self._config.discounting)
        return advantages.discounted_returns(tf.zeros_like(unroll.history.reward), *steps)[0]
