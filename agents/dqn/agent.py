import numpy as np
import tensorflow as tf

from seed_rl_lite.feeds.buffer import Sample
from seed_rl_lite.feeds.replay import Replay
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.agent import Agent, Setup
from seed_rl_lite.learner.descent import Descent
from seed_rl_lite.learner.reports import Loss, Report
from seed_rl_lite.named_state import trainable
from seed_rl_lite.networks.weight_copy import WeightCopy

from ..parts.off_policy.q_network import QNetwork
from ..parts.off_policy.transitions import n_step_transitions
from .config import DQNConfig
from .loss import q_learning_loss


class DQN(Agent[Sample]):
    feed = Replay
    config: DQNConfig
    policy: QNetwork

    def __init__(self, config: DQNConfig, setup: Setup) -> None:
        super().__init__(config, setup, QNetwork(config, setup))
        self.target = WeightCopy(trainable(self.policy))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)

    def exploration(self, envs: np.ndarray, steps: int) -> float:
        return self.config.epsilon(steps)

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        reward, discount, later = n_step_transitions(batch.unroll, self.config.discounting)
        targets = reward + discount * self.policy.double_q(later, self.target)[..., 0]
        pace = self.descent.schedule(progress)
        report = self.descent.step(self.loss, batch.unroll.first_step(), targets, batch.weights, pace=pace)
        self.target.follow_if(self.descent.steps % self.config.update_target_every_n_step == 0)
        return report

    def loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        features = self.policy.features(step.now)
        values = self.policy.of_actions(features, step.actions)[..., 0]
        loss, errors = q_learning_loss(values, targets, weights, self.config.huber_delta)
        return Loss(loss, {"losses/Q": loss, "Q/value": tf.reduce_mean(values)}, features, feedback=errors[0])
