import tensorflow as tf

from seed_rl_lite.feeds.buffer import Sample
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.agent import Setup
from seed_rl_lite.learner.reports import Loss, Report

from ..parts.off_policy.q_agent import ERROR, QAgent
from ..parts.off_policy.transitions import n_step_transitions
from .config import DQNConfig
from .loss import q_learning_loss
from .network import ScaledQ


class DQN(QAgent):
    config: DQNConfig
    policy: ScaledQ

    def __init__(self, config: DQNConfig, setup: Setup) -> None:
        super().__init__(config, setup, ScaledQ(config, setup))

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        policy, scale = self.policy, self.policy.scale
        if self.config.normalize_values:
            scale.prime(batch.unroll)
        else:  # A resumed run may turn it on.
            scale.stand_in()
        reward, discount, later = n_step_transitions(batch.unroll, self.config.discounting)
        targets = reward + discount * policy.in_reward_units(policy.double_q(later, self.target)[..., 0])
        if self.config.normalize_values:
            scale.observe(targets)
        return self.learn(self.loss, batch.unroll.first_step(), targets / scale.unit, batch.weights, progress=progress)

    def renew_target(self) -> None:
        if self.config.normalize_values:
            self.policy.rescale()
        super().renew_target()

    def loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        policy, features = self.policy, self.policy.features(step.now)
        values = policy.of_actions(features, step.actions)[..., 0]
        loss, errors = q_learning_loss(values, targets, weights, self.config.huber_delta)
        value = policy.in_reward_units(tf.reduce_mean(values))
        logs = {"losses/Q": loss, "Q/value": value, ERROR: tf.reduce_mean(errors)}
        return Loss(loss, logs, features, feedback=policy.in_reward_units(errors[0]))
