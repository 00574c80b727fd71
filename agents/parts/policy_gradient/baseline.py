"""The value function's part in an update: targets, advantages, its loss, and the statistics that scale them."""

from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite import advantages
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.reports import Loss
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.statistics import RunningMoments, masked_mean, masked_moments

from .config import ActorCriticConfig
from .estimators import Estimator
from .loss import value_loss
from .network import ActorCritic, Outputs, behaviour

_MIN_STD = 1e-6


class Targets(NamedTuple):
    """What a loss holds constant. Each is [T, B]."""

    behaviour_log_probs: tf.Tensor
    advantages: tf.Tensor
    weights: tf.Tensor  # For a policy loss that has no importance weights of its own.
    values: tf.Tensor  # What the value function should predict.
    old_values: tf.Tensor  # What it predicted when these were made.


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

    def scaled(self, unroll: Unroll) -> Unroll:
        """With `--scale_rewards`, moves the deviation of returns, and divides the rewards by it."""
        if not self._config.scale_rewards:
            return unroll
        no_values = tf.zeros_like(unroll.history.reward)
        steps = (no_values, unroll.rewards, unroll.terminated, ~unroll.real, self._config.discounting)
        self.returns.observe(advantages.discounted_returns(*steps)[0], unroll.real)
        scale = tf.where(self.returns.variance > _MIN_STD**2, self.returns.std(_MIN_STD), 1.0)
        return unroll._replace(rewards=unroll.rewards / scale)

    def targets(self, unroll: Unroll, outputs: Outputs | None = None) -> Targets:
        """From the network as it is now, whose `outputs` on all T + 1 rows the caller may have already."""
        policy = self._policy
        outputs = policy.evaluate(unroll.history) if outputs is None else outputs
        parameters, values = tf.stop_gradient(outputs.parameters[:-1]), tf.stop_gradient(outputs.values)
        behaviour_log_probs = policy.log_probs(behaviour(unroll), unroll)
        estimate = self._estimator(unroll, values, policy.log_probs(parameters, unroll) - behaviour_log_probs)
        if self._config.normalize_advantages:
            mean, variance = masked_moments(estimate.advantages, unroll.real)
            floor = self._least_advantage_std * masked_mean(tf.abs(unroll.rewards), unroll.real)
            advantage = (estimate.advantages - mean) / (tf.maximum(tf.sqrt(variance), floor) + 1e-8)
        else:
            advantage = estimate.advantages / policy.value_head.std
        return Targets(behaviour_log_probs, advantage, estimate.weights, estimate.values, values[:-1])

    def loss(self, values: tf.Tensor, unroll: Unroll, targets: Targets, clip: float | None = None) -> Loss:
        config, unit = self._config, self._policy.value_head.std
        delta = config.huber_delta if config.value_loss == "huber" else None
        loss = value_loss(values, targets.values, targets.old_values, unroll.real, unit, delta, clip)
        return Loss(config.baseline_cost * loss, {"losses/V": config.baseline_cost * loss})

    def adapt(self, unroll: Unroll, targets: Targets) -> None:
        """Moves PopArt's statistics, which changes no value."""
        if self._config.normalize_values:
            self._policy.value_head.adapt(targets.values, unroll.real)
