import numpy as np
import tensorflow as tf

from seed_rl_lite.networks.statistics import Scalar

from ..extend import Agent, Descent, Loss, Replay, Report, Sample, Setup, Unroll, WeightCopy, trainable
from ..parts.off_policy.categorical import categorical_loss, project
from ..parts.off_policy.exploration import linear_epsilon
from ..parts.off_policy.q_network import ERROR
from ..parts.off_policy.transitions import n_step_transitions
from .config import C51Config
from .network import CategoricalQ


class C51(Agent[Sample]):
    """Categorical Q-learning (Bellemare et al., 2017), which learns the distribution of each action's return.

    Attributes:
        reach: The largest `reach` of a target since the target network was renewed.
        least_unit: The largest `least_unit` of any batch, as a multiple of the scale's base.
        target_unit: The unit that the target network was trained in, divided by the current one.
    """

    feed = Replay
    config: C51Config
    policy: CategoricalQ

    def __init__(self, config: C51Config, setup: Setup) -> None:
        super().__init__(config, setup, CategoricalQ(config, setup))
        self.persistence, self.target = config.exploration_persistence, WeightCopy(trainable(self.policy))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)
        self.reach, self.least_unit, self.target_unit = Scalar(0.0), Scalar(0.0), Scalar(1.0)

    def exploration(self, envs: np.ndarray, steps: int) -> float:
        """Returns epsilon, the probability of a random action, which falls linearly with the number of `steps`."""
        return linear_epsilon(self.config, steps, self.config.final_epsilon, self.config.exploration_fraction)

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one C51 update on a batch of replayed transitions.

        1. The target network gives the return distribution of the online network's greedy action, n steps later.
           `project` discounts it, adds the n-step reward, and projects the result onto the support.
        2. The network takes a gradient step on `loss`.
        3. The exploration temperature adapts to the TD error.
        4. Every `--update_target_every_n_step` updates, the weights are copied to the target network, and the
           support is fitted to the recent targets.

        Args:
            batch: B replayed unrolls of n steps, with their importance weights [1, B].
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the logs. Its feedback is the new replay priorities, [B].
        """
        policy, target_unit = self.policy, self.target_unit.amount
        least_unit = policy.least_unit(batch.unroll)
        policy.scale.observe_rewards(batch.unroll, self.descent.steps, least_unit)
        _raise_to(self.least_unit, least_unit / policy.scale.base.value)
        reward, discount, later = n_step_transitions(batch.unroll, self.config.discounting)
        probs = tf.nn.softmax(policy.double_q(later, self.target))
        returns = policy.scale.normalised(reward)[..., None] + discount[..., None] * policy.support(target_unit)
        _raise_to(self.reach, policy.reach(tf.reduce_sum(probs * returns, -1)))
        targets = project(probs, returns, policy.support())
        step = batch.unroll.first_step()
        report = self.descent.step(self.loss, step, targets, batch.weights, pace=self.descent.schedule(progress))
        self.policy.adapt_temperature(report.logs[ERROR], progress)
        tf.cond(self.descent.steps % self.config.update_target_every_n_step == 0, self.renew_target, lambda: None)
        return report

    def renew_target(self) -> None:
        """Copies the weights to the target network, which keeps the old support while the online one learns the new."""
        self.target.follow()
        self.target_unit.amount.assign(self.policy.fit_support(self.reach.amount.value, self.least_unit.amount.value))
        self.reach.amount.assign(0.0)

    def loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        """Returns the weighted mean KL from the targets to the predictions. Its feedback is each one's KL, [B].

        Args:
            step: The transitions, [1, B, ...].
            targets: The target probabilities, [1, B, atoms].
            weights: The importance weights of prioritised replay, [1, B].
        """
        features = self.policy.features(step.now)
        logits = self.policy.of_actions(features, step.actions)
        losses = categorical_loss(logits, targets)
        loss = tf.reduce_mean(weights * losses)
        values = self.policy.means(logits)
        errors = tf.reduce_sum(targets * self.policy.support(), -1) - values
        value = self.policy.in_reward_units(tf.reduce_mean(values))
        logs = {"losses/Q": loss, "Q/value": value, ERROR: tf.reduce_mean(tf.abs(errors))}
        return Loss(loss, logs, features, feedback=losses[0])


def _raise_to(largest: Scalar, value: tf.Tensor) -> None:
    largest.amount.assign(tf.where(tf.math.is_finite(value), tf.maximum(largest.amount, value), largest.amount))
