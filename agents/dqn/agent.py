import numpy as np
import tensorflow as tf

from ..extend import Agent, Descent, Loss, Replay, Report, Sample, Setup, Unroll, WeightCopy, trainable
from ..parts.off_policy.exploration import linear_epsilon
from ..parts.off_policy.q_network import ERROR
from ..parts.off_policy.transitions import n_step_transitions
from .config import DQNConfig
from .loss import q_learning_loss
from .network import ScaledQ


class DQN(Agent[Sample]):
    """Deep Q-learning (Mnih et al., 2015), with double Q-learning and n-step targets."""

    feed = Replay
    config: DQNConfig
    policy: ScaledQ

    def __init__(self, config: DQNConfig, setup: Setup) -> None:
        super().__init__(config, setup, ScaledQ(config, setup))
        self.persistence, self.target = config.exploration_persistence, WeightCopy(trainable(self.policy))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)

    def exploration(self, envs: np.ndarray, steps: int) -> float:
        """Returns epsilon, the probability of a random action, which falls linearly with the number of `steps`."""
        return linear_epsilon(self.config, steps, self.config.final_epsilon, self.config.exploration_fraction)

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one DQN update on a batch of replayed transitions.

        1. The target is the n-step reward plus the discounted value that the target network gives to the online
           network's greedy action. It is in the running unit of the network's outputs.
        2. The network takes a gradient step on `loss`.
        3. The exploration temperature adapts to the TD error.
        4. Every `--update_target_every_n_step` updates, the target network is renewed.

        Args:
            batch: B replayed unrolls of n steps, with their importance weights [1, B].
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the logs. Its feedback is the new replay priorities, [B].
        """
        policy, scale = self.policy, self.policy.scale
        scale.observe_rewards(batch.unroll, self.descent.steps)
        reward, discount, later = n_step_transitions(batch.unroll, self.config.discounting)
        targets = scale.normalised(reward) + discount * policy.double_q(later, self.target)[..., 0]
        scale.observe_targets(targets)
        step = batch.unroll.first_step()
        report = self.descent.step(self.loss, step, targets, batch.weights, pace=self.descent.schedule(progress))
        self.policy.adapt_temperature(report.logs[ERROR], progress)
        tf.cond(self.descent.steps % self.config.update_target_every_n_step == 0, self.renew_target, lambda: None)
        return report

    def renew_target(self) -> None:
        """Updates the scale of the values, and copies the weights to the target network."""
        self.policy.rescale()
        self.target.follow()

    def loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        """Returns the Huber loss of the TD errors. Its feedback is their magnitudes in units of `scale.base`, [B].

        Args:
            step: The transitions, [1, B, ...].
            targets: Their targets, in the units of the network's outputs, [1, B].
            weights: The importance weights of prioritised replay, [1, B].
        """
        policy, features = self.policy, self.policy.features(step.now)
        values = policy.of_actions(features, step.actions)[..., 0]
        loss, errors = q_learning_loss(values, targets, weights, self.config.huber_delta)
        value = policy.in_reward_units(tf.reduce_mean(values))
        logs = {"losses/Q": loss, "Q/value": value, ERROR: tf.reduce_mean(errors)}
        return Loss(loss, logs, features, feedback=errors[0] * policy.scale.unit)
