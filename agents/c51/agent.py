import numpy as np
import tensorflow as tf

from ..extend import Agent, Descent, Loss, Replay, Report, Sample, Setup, Unroll, WeightCopy, trainable
from ..parts.off_policy.exploration import linear_epsilon
from ..parts.off_policy.q_network import ERROR, QNetwork
from ..parts.off_policy.transitions import n_step_transitions
from .config import C51Config
from .loss import categorical_loss, project


class C51(Agent[Sample]):
    feed = Replay
    config: C51Config
    policy: QNetwork

    def __init__(self, config: C51Config, setup: Setup) -> None:
        self._support = np.linspace(config.min_value, config.max_value, config.num_atoms, dtype=np.float32)
        super().__init__(config, setup, QNetwork(config, setup, self._support))
        self.persistence, self.target = config.exploration_persistence, WeightCopy(trainable(self.policy))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)

    def exploration(self, envs: np.ndarray, steps: int) -> float:
        return linear_epsilon(self.config, steps, self.config.final_epsilon, self.config.exploration_fraction)

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        reward, discount, later = n_step_transitions(batch.unroll, self.config.discounting)
        targets = project(tf.nn.softmax(self.policy.double_q(later, self.target)), reward, discount, self._support)
        step = batch.unroll.first_step()
        report = self.descent.step(self.loss, step, targets, batch.weights, pace=self.descent.schedule(progress))
        self.policy.adapt_temperature(report.logs[ERROR], progress)
        self.target.follow_if(self.descent.steps % self.config.update_target_every_n_step == 0)
        return report

    def loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        features = self.policy.features(step.now)
        logits = self.policy.of_actions(features, step.actions)
        losses = categorical_loss(logits, targets)
        loss = tf.reduce_mean(weights * losses)
        values = self.policy.means(logits)
        errors = tf.reduce_sum(targets * self._support, -1) - values
        logs = {"losses/Q": loss, "Q/value": tf.reduce_mean(values), ERROR: tf.reduce_mean(tf.abs(errors))}
        return Loss(loss, logs, features, feedback=losses[0])
