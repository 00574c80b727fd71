import numpy as np
import tensorflow as tf

from seed_rl_lite.feeds.buffer import Sample
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.agent import Setup
from seed_rl_lite.learner.reports import Loss, Report

from ..parts.off_policy.q_agent import ERROR, QAgent
from ..parts.off_policy.q_network import QNetwork
from ..parts.off_policy.transitions import n_step_transitions
from .config import C51Config
from .loss import categorical_loss, project


class C51(QAgent):
    config: C51Config

    def __init__(self, config: C51Config, setup: Setup) -> None:
        self._support = np.linspace(config.min_value, config.max_value, config.num_atoms, dtype=np.float32)
        super().__init__(config, setup, QNetwork(config, setup, self._support))

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        reward, discount, later = n_step_transitions(batch.unroll, self.config.discounting)
        targets = project(tf.nn.softmax(self.policy.double_q(later, self.target)), reward, discount, self._support)
        return self.learn(self.loss, batch.unroll.first_step(), targets, batch.weights, progress=progress)

    def loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        features = self.policy.features(step.now)
        logits = self.policy.of_actions(features, step.actions)
        losses = categorical_loss(logits, targets)
        loss = tf.reduce_mean(weights * losses)
        values = self.policy.means(logits)
        errors = tf.reduce_sum(targets * self._support, -1) - values
        logs = {"losses/Q": loss, "Q/value": tf.reduce_mean(values), ERROR: tf.reduce_mean(tf.abs(errors))}
        return Loss(loss, logs, features, feedback=losses[0])
