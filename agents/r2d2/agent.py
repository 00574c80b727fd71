import tensorflow as tf

from seed_rl_lite.feeds.buffer import Sample
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.agent import Setup
from seed_rl_lite.learner.reports import Loss, Report
from seed_rl_lite.networks.statistics import masked_mean

from ..parts.off_policy.q_agent import ERROR, QAgent
from ..parts.off_policy.q_network import QNetwork
from .config import R2D2Config
from .loss import rescaled_targets, sequence_loss, unscale


class RescaledQ(QNetwork):
    config: R2D2Config

    def in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        return unscale(outputs, self.config.value_function_rescaling_epsilon)


class R2D2(QAgent):
    config: R2D2Config

    def __init__(self, config: R2D2Config, setup: Setup) -> None:
        super().__init__(config, setup, RescaledQ(config, setup))

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        policy, start, (history, *steps) = self.policy, self.config.burn_in, batch.unroll
        with self.target.in_use():
            target_atoms = policy.q_head(policy.features(policy.burnt_in(history, start)))
        unroll = Unroll(policy.burnt_in(history, start), *(x[start:] for x in steps))
        return self.learn(self.loss, unroll, target_atoms, batch.weights, progress=progress)

    def loss(self, unroll: Unroll, target_atoms: tf.Tensor, weights: tf.Tensor) -> Loss:
        config, policy, epsilon = self.config, self.policy, self.config.value_function_rescaling_epsilon
        action_values, features = policy.parameters(unroll.history)
        later_values = policy.picked(target_atoms, policy.distribution.greedy(action_values))[..., 0]
        steps = (unroll.rewards, unroll.terminated, unroll.real)
        targets = rescaled_targets(later_values, *steps, config.discounting, config.n_steps, epsilon)
        values = policy.of_actions(features[:-1], unroll.actions)[..., 0]
        loss, priorities = sequence_loss(values, targets, unroll.real, weights, config.priority_eta)
        logs = {"losses/Q": loss, "Q/value": masked_mean(unscale(values, epsilon), unroll.real)}
        logs[ERROR] = masked_mean(tf.abs(targets - values), unroll.real)
        return Loss(loss, logs, features[:-1], feedback=priorities)
