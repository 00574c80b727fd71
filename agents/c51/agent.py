import numpy as np
import tensorflow as tf

from ..extend import Agent, Descent, Loss, Replay, Report, Sample, Setup, Unroll, WeightCopy, trainable
from ..parts.off_policy.exploration import linear_epsilon
from ..parts.off_policy.q_network import ERROR, QNetwork
from ..parts.off_policy.transitions import n_step_transitions
from .config import C51Config
from .loss import categorical_loss, project


class C51(Agent[Sample]):
    """Categorical Q-learning (Bellemare et al., 2017), which learns the distribution of each action's return."""

    feed = Replay
    config: C51Config
    policy: QNetwork

    def __init__(self, config: C51Config, setup: Setup) -> None:
        self._support = np.linspace(config.min_value, config.max_value, config.num_atoms, dtype=np.float32)
        super().__init__(config, setup, QNetwork(config, setup, self._support))
        self.persistence, self.target = config.exploration_persistence, WeightCopy(trainable(self.policy))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)

    def exploration(self, envs: np.ndarray, steps: int) -> float:
        """Returns epsilon, the probability of a random action, which falls linearly with the number of `steps`."""
        return linear_epsilon(self.config, steps, self.config.final_epsilon, self.config.exploration_fraction)

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one C51 update on a batch of replayed transitions.

        1. The target network gives the return distribution of the online network's greedy action, n steps later.
           `project` discounts it, adds the n-step reward, and projects the result onto the support.
        2. The network takes a gradient step on `loss`.
        3. The exploration temperature adapts to the TD error.
        4. Every `--update_target_every_n_step` updates, the weights are copied to the target network.

        Args:
            batch: B replayed unrolls of n steps, with their importance weights [1, B].
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the logs. Its feedback is the new replay priorities, [B].
        """
        reward, discount, later = n_step_transitions(batch.unroll, self.config.discounting)
        targets = project(tf.nn.softmax(self.policy.double_q(later, self.target)), reward, discount, self._support)
        step = batch.unroll.first_step()
        report = self.descent.step(self.loss, step, targets, batch.weights, pace=self.descent.schedule(progress))
        self.policy.adapt_temperature(report.logs[ERROR], progress)
        self.target.follow_if(self.descent.steps % self.config.update_target_every_n_step == 0)
        return report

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
        errors = tf.reduce_sum(targets * self._support, -1) - values
        logs = {"losses/Q": loss, "Q/value": tf.reduce_mean(values), ERROR: tf.reduce_mean(tf.abs(errors))}
        return Loss(loss, logs, features, feedback=losses[0])
