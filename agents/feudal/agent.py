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
    """The constants in the manager's losses. Each is [horizon + T, B, ...]."""

    real: tf.Tensor
    directions: tf.Tensor
    advantages: tf.Tensor
    values: ValueTargets


class Feudal(ActorCriticAgent):
    """FeUdal networks (Vezhnevets et al., 2017), in which a manager sets goals and a worker follows them.

    The manager's loss needs `horizon` future steps and the worker's reward as many past ones, so batches overlap by
    `horizon` and have `horizon` + T steps. The manager learns from the first T, and the worker from the last T.
    """

    feed = Overlapping
    config: FeudalConfig
    policy: FeudalPolicy

    def __init__(self, config: FeudalConfig, setup: Setup) -> None:
        policy, estimator = FeudalPolicy(config, setup), chosen_estimator(config, on_policy="gae")
        super().__init__(config, setup, policy, estimator)
        self.manager = ValueFunction(
            config, policy.manager_value_head, estimator, self.horizon, config.manager_discounting
        )
        self.following = ValueFunction(
            config, policy.goal_value_head, estimator, self.horizon, 1 - 1 / config.horizon, episodic=False
        )
        self.descent = Descent(config, self.members(), self.add_ons, policy.speeds)

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one FeUdal update on a batch of overlapping unrolls.

        1. One forward pass gives the worker's advantages on the task's rewards, and the manager's advantages together
           with the directions in which the latent state moved.
        2. `goal_rewards` gives the worker an intrinsic reward for following the goals. Its advantages, weighted by
           `--goal_weight`, are added to the worker's.
        3. The whole network takes one gradient step on `loss`.
        4. The PopArt statistics of the three value functions and the observation normalisers are updated.

        Args:
            batch: Fresh unrolls, of [horizon + T, B] steps.
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the update's logs.
        """
        config, policy = self.config, self.policy
        unroll = self.baseline.prepared(batch._replace(real=self._last(batch.real[config.horizon :])), progress)
        self.manager.prime(batch)
        outputs = policy.evaluate(unroll.history)
        own, targets = policy.core_output(outputs.features), self.baseline.targets(unroll, outputs)
        manager = self._manager_targets(batch, outputs, targets.log_rhos)

        intrinsic_rewards = goal_rewards(own.latent, own.goal, batch.history.done, config.horizon)
        followed = unroll._replace(rewards=self._last(intrinsic_rewards))
        self.following.prime(followed)
        values = self.following.head(outputs.value_features)
        estimate, following = self.following.estimate(followed, values, targets.log_rhos)
        intrinsic_advantages = config.goal_weight * estimate.advantages / following.unit
        targets = targets._replace(advantages=targets.advantages + intrinsic_advantages)

        pace = self.descent.schedule(progress)
        logs, _ = self.descent.step(self.loss, unroll, targets, following, manager, pace=pace)
        self.baseline.adapt(unroll, targets)
        self.following.adapt(following, unroll.real)
        self.manager.adapt(manager.values, manager.real)
        policy.observe_within(unroll, config.target_kl)
        logs["worker/cosine"] = masked_mean(followed.rewards, unroll.real)
        logs["manager/cosine"] = masked_mean(tf.reduce_sum(own.goal[:-1] * manager.directions, -1), manager.real)
        return Report(logs | diagnostics(policy.distribution, unroll, targets))

    def loss(self, unroll: Unroll, targets: Targets, following: ValueTargets, manager: ManagerTargets) -> Loss:
        """Returns the worker's actor-critic loss, plus the manager's `transition_loss` and two more value losses.

        Args:
            unroll: The batch, of [horizon + T, B] steps. Its mask selects the worker's steps.
            targets: The worker's advantages, and its value targets for the task's rewards.
            following: The worker's value targets for the intrinsic reward.
            manager: The manager's mask, directions, advantages and value targets.
        """
        policy, outputs = self.policy, self.policy.evaluate(unroll.now)
        # Every term is a mean over the worker's steps, so that a batch can be split between devices.
        share = count(manager.real) / tf.maximum(count(unroll.real), 1.0)
        goals = policy.core_output(outputs.features).goal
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
        # Centre the advantages. A lagging value function gives them all one sign, which can turn every goal around.
        advantages = (estimate.advantages - masked_mean(estimate.advantages, real)) / values.unit
        return ManagerTargets(real, self._first(directions), estimate.weights * advantages, values)

    def _first(self, steps: tf.Tensor) -> tf.Tensor:
        """Pads T steps with `horizon` zeros at the end, which makes them the first T steps of a batch."""
        return tf.concat([steps, tf.zeros([self.config.horizon, *steps.shape[1:]], steps.dtype)], 0)

    def _last(self, steps: tf.Tensor) -> tf.Tensor:
        """Pads T steps with `horizon` zeros at the start, which makes them the last T steps of a batch."""
        return tf.concat([tf.zeros([self.config.horizon, *steps.shape[1:]], steps.dtype), steps], 0)
