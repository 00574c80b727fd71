from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.agent import Agent, Setup
from seed_rl_lite.learner.descent import Descent
from seed_rl_lite.learner.reports import Loss, Report
from seed_rl_lite.networks.statistics import count, masked_mean

from ..parts.policy_gradient.baseline import Baseline, Targets
from ..parts.policy_gradient.diagnostics import diagnostics
from ..parts.policy_gradient.estimators import chosen_estimator
from ..parts.policy_gradient.loss import policy_gradient_loss, total_loss
from ..parts.policy_gradient.network import Outputs
from ..parts.policy_gradient.regularisers import EntropyBonus, KlPenalty
from ..parts.policy_gradient.value_function import ValueFunction, ValueTargets
from .config import FeudalConfig
from .feed import Overlapping
from .loss import directions_taken, goal_rewards, transition_loss
from .network import FeudalPolicy


class Lesson(NamedTuple):
    """For the manager. Each is [horizon + T, B, ...]."""

    real: tf.Tensor
    directions: tf.Tensor
    advantages: tf.Tensor
    values: ValueTargets


class Feudal(Agent[Unroll]):
    """A batch has `horizon` + T steps. The manager learns from the first T, and the worker from the last T.

    So the one has a whole horizon ahead of each step, the other a whole one behind, and each sees every step once.
    """

    feed = Overlapping
    transferable = ("baseline",)
    config: FeudalConfig
    policy: FeudalPolicy

    def __init__(self, config: FeudalConfig, setup: Setup) -> None:
        super().__init__(config, setup, policy := FeudalPolicy(config, setup))
        estimator = chosen_estimator(config)
        self.baseline = Baseline(config, policy, self.add_ons, estimator)
        self.manager = ValueFunction(config, policy.manager_value_head, estimator, config.manager_discounting, True)
        self.following = ValueFunction(config, policy.goal_value_head, estimator, 1 - 1 / config.horizon, False)
        self.entropy, self.kl = EntropyBonus(config, policy.distribution), KlPenalty(config, policy.distribution)
        self.descent = Descent(config, self.members(), self.add_ons, policy.speeds)

    def observe(self, unroll: Unroll) -> None:
        """The normalisers move at the end of `update`, so that it sees the very network that acted."""

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        config, policy = self.config, self.policy
        unroll = self.baseline.prepared(batch._replace(real=self._last(batch.real[config.horizon :])))
        self.manager.prime(batch)
        outputs = policy.evaluate(unroll.history)
        own, targets = policy.thoughts(outputs.features), self.baseline.targets(unroll, outputs)
        lesson = self._lesson(batch, outputs, targets.log_rhos)

        followed = unroll._replace(
            rewards=self._last(goal_rewards(own.latent, own.goal, batch.history.done, config.horizon))
        )
        self.following.prime(followed)
        values = self.following.head(outputs.value_features)
        estimate, following = self.following.estimate(followed, values, targets.log_rhos)
        targets = targets._replace(
            advantages=targets.advantages + config.goal_weight * estimate.advantages / following.unit
        )

        logs, _ = self.descent.step(self.loss, unroll, targets, following, lesson, pace=self.descent.schedule(progress))
        self.baseline.adapt(unroll, targets)
        self.following.adapt(following, unroll.real)
        self.manager.adapt(lesson.values, lesson.real)
        policy.observe_within(unroll, config.kl_bound)
        logs["worker/cosine"] = masked_mean(followed.rewards, unroll.real)
        logs["manager/cosine"] = masked_mean(tf.reduce_sum(own.goal[:-1] * lesson.directions, -1), lesson.real)
        return Report(logs | diagnostics(policy.distribution, unroll, targets))

    def loss(self, unroll: Unroll, targets: Targets, following: ValueTargets, lesson: Lesson) -> Loss:
        policy, outputs = self.policy, self.policy.evaluate(unroll.now)
        # Every term is a mean over the worker's steps, so that a batch can be split between devices.
        share, goals = count(lesson.real) / tf.maximum(count(unroll.real), 1.0), policy.thoughts(outputs.features).goal
        terms = {
            "losses/manager": share * transition_loss(goals, lesson.directions, lesson.advantages, lesson.real),
            "losses/V/manager": share * self.manager.loss(policy.manager_values(outputs), lesson.real, lesson.values),
            "losses/V/goals": self.following.loss(self.following.head(outputs.value_features), unroll.real, following),
        }
        log_probs = policy.log_probs(outputs.parameters, unroll)
        return total_loss(
            policy_gradient_loss(log_probs, targets.weights * targets.advantages, unroll.real),
            Loss(tf.add_n(list(terms.values())), terms),
            self.baseline.loss(outputs, unroll, targets),
            self.entropy.loss(outputs.parameters, unroll),
            self.kl.loss(outputs.parameters, unroll),
            features=outputs.features,
        )

    def _lesson(self, batch: Unroll, outputs: Outputs, log_rhos: tf.Tensor) -> Lesson:
        horizon, latents = self.config.horizon, self.policy.thoughts(outputs.features).latent
        estimate, values = self.manager.estimate(batch, self.policy.manager_values(outputs), log_rhos)
        real, directions = self._first(batch.real[:-horizon]), directions_taken(latents, batch.history.done, horizon)
        # A value function that lags gives all advantages one sign, which would turn every goal against the worker.
        advantages = (estimate.advantages - masked_mean(estimate.advantages, real)) / values.unit
        return Lesson(real, self._first(directions), estimate.weights * advantages, values)

    def _first(self, steps: tf.Tensor) -> tf.Tensor:
        """T steps as the first of a batch's, with zeros after them."""
        return tf.concat([steps, tf.zeros([self.config.horizon, *steps.shape[1:]], steps.dtype)], 0)

    def _last(self, steps: tf.Tensor) -> tf.Tensor:
        return tf.concat([tf.zeros([self.config.horizon, *steps.shape[1:]], steps.dtype), steps], 0)
