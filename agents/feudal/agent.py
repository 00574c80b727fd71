from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite.networks.statistics import count

from ..extend import Descent, Loss, Report, Setup, Unroll, masked_mean
from ..parts.policy_gradient.agent import ActorCriticAgent
from ..parts.policy_gradient.baseline import Targets
from ..parts.policy_gradient.diagnostics import diagnostics
from ..parts.policy_gradient.estimators import chosen_estimator
from ..parts.policy_gradient.loss import policy_gradient_loss, total_loss
from ..parts.policy_gradient.network import Outputs
from ..parts.policy_gradient.value_function import ValueFunction, ValueTargets
from .config import FeudalConfig
from .feed import Overlapping
from .loss import directions_taken, goal_rewards, transition_loss
from .network import FeudalPolicy


class ManagerTargets(NamedTuple):
    """For the manager. Each is [horizon + T, B, ...]."""

    real: tf.Tensor
    directions: tf.Tensor
    advantages: tf.Tensor
    values: ValueTargets


class Feudal(ActorCriticAgent):
    """Trains a manager that sets goals, and a worker that follows them.

    The manager's loss needs `horizon` future steps and the worker's reward as many past ones, so batches overlap by
    `horizon` and have `horizon` + T steps. The manager learns from the first T, and the worker from the last T.
    """

    feed = Overlapping
    config: FeudalConfig
    policy: FeudalPolicy

    def __init__(self, config: FeudalConfig, setup: Setup) -> None:
        policy, estimator = FeudalPolicy(config, setup), chosen_estimator(config, on_policy="gae")
        super().__init__(config, setup, policy, estimator)
        self.manager = ValueFunction(config, policy.manager_value_head, estimator, config.manager_discounting, True)
        self.following = ValueFunction(config, policy.goal_value_head, estimator, 1 - 1 / config.horizon, False)
        self.descent = Descent(config, self.members(), self.add_ons, policy.speeds)

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        config, policy = self.config, self.policy
        unroll = self.baseline.prepared(batch._replace(real=self._last(batch.real[config.horizon :])))
        self.manager.prime(batch)
        outputs = policy.evaluate(unroll.history)
        own, targets = policy.core_output(outputs.features), self.baseline.targets(unroll, outputs)
        manager = self._manager_targets(batch, outputs, targets.log_rhos)

        followed = unroll._replace(
            rewards=self._last(goal_rewards(own.latent, own.goal, batch.history.done, config.horizon))
        )
        self.following.prime(followed)
        values = self.following.head(outputs.value_features)
        estimate, following = self.following.estimate(followed, values, targets.log_rhos)
        targets = targets._replace(
            advantages=targets.advantages + config.goal_weight * estimate.advantages / following.unit
        )

        logs, _ = self.descent.step(
            self.loss, unroll, targets, following, manager, pace=self.descent.schedule(progress)
        )
        self.baseline.adapt(unroll, targets)
        self.following.adapt(following, unroll.real)
        self.manager.adapt(manager.values, manager.real)
        policy.observe_within(unroll, config.target_kl)
        logs["worker/cosine"] = masked_mean(followed.rewards, unroll.real)
        logs["manager/cosine"] = masked_mean(tf.reduce_sum(own.goal[:-1] * manager.directions, -1), manager.real)
        return Report(logs | diagnostics(policy.distribution, unroll, targets))

    def loss(self, unroll: Unroll, targets: Targets, following: ValueTargets, manager: ManagerTargets) -> Loss:
        policy, outputs = self.policy, self.policy.evaluate(unroll.now)
        # Every term is a mean over the worker's steps, so that a batch can be split between devices.
        share, goals = (
            count(manager.real) / tf.maximum(count(unroll.real), 1.0),
            policy.core_output(outputs.features).goal,
        )
        terms = {
            "losses/manager": share * transition_loss(goals, manager.directions, manager.advantages, manager.real),
            "losses/V/manager": share * self.manager.loss(policy.manager_values(outputs), manager.real, manager.values),
            "losses/V/goals": self.following.loss(self.following.head(outputs.value_features), unroll.real, following),
        }
        log_probs = policy.log_probs(outputs.parameters, unroll)
        return total_loss(
            policy_gradient_loss(log_probs, targets.weights * targets.advantages, unroll.real),
            Loss(tf.add_n(list(terms.values())), terms),
            *self.value_entropy_and_kl(outputs, unroll, targets),
            features=outputs.features,
        )

    def _manager_targets(self, batch: Unroll, outputs: Outputs, log_rhos: tf.Tensor) -> ManagerTargets:
        horizon, latents = self.config.horizon, self.policy.core_output(outputs.features).latent
        estimate, values = self.manager.estimate(batch, self.policy.manager_values(outputs), log_rhos)
        real, directions = self._first(batch.real[:-horizon]), directions_taken(latents, batch.history.done, horizon)
        # A value function that lags gives all advantages one sign, which would turn every goal against the worker.
        advantages = (estimate.advantages - masked_mean(estimate.advantages, real)) / values.unit
        return ManagerTargets(real, self._first(directions), estimate.weights * advantages, values)

    def _first(self, steps: tf.Tensor) -> tf.Tensor:
        """T steps as the first of a batch's, with zeros after them."""
        return tf.concat([steps, tf.zeros([self.config.horizon, *steps.shape[1:]], steps.dtype)], 0)

    def _last(self, steps: tf.Tensor) -> tf.Tensor:
        return tf.concat([tf.zeros([self.config.horizon, *steps.shape[1:]], steps.dtype), steps], 0)
