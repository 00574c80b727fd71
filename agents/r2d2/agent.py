import numpy as np
import tensorflow as tf

from seed_rl_lite.networks.statistics import Scalar

from ..extend import Agent, Descent, Loss, Replay, Report, Sample, Setup, Unroll, WeightCopy, masked_mean, trainable
from ..parts.off_policy.q_network import ERROR, QNetwork
from ..parts.off_policy.scale import Scale
from .config import R2D2Config
from .loss import rescale, rescaled_targets, sequence_loss, unscale


class RescaledQ(QNetwork):
    """A Q network whose outputs are h(Q / u), where h is `rescale` and u is the running size of the rewards."""

    config: R2D2Config

    def in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        return super().in_reward_units(unscale(outputs, self.config.value_function_rescaling_epsilon))


class R2D2(Agent[Sample]):
    """R2D2 (Kapturowski et al., 2019), which is recurrent double Q-learning on replayed sequences.

    Attributes:
        target_unit: The unit that the target network was trained in, divided by the current one.
    """

    feed = Replay
    config: R2D2Config
    policy: RescaledQ

    def __init__(self, config: R2D2Config, setup: Setup) -> None:
        super().__init__(config, setup, RescaledQ(config, setup, Scale(config, config.normalize_values)))
        self.persistence, self.target = config.exploration_persistence, WeightCopy(trainable(self.policy))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)
        self.target_unit = Scalar(1.0)

    def exploration(self, envs: np.ndarray, steps: int) -> np.ndarray:
        """Gives each environment its own constant epsilon, as in Horgan et al., 2018, section 4.1."""
        config = self.config
        return config.base_epsilon ** (1 + config.epsilon_alpha * envs / max(1, config.num_envs - 1))

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one R2D2 update on a batch of replayed sequences.

        1. The target network and the online network each warm up the stored recurrent state on the first `--burn_in`
           steps, with no gradient. The target network then computes its Q values on the remaining steps.
        2. The online network takes a gradient step on `loss`.
        3. The exploration temperature adapts to the TD error.
        4. Every `--update_target_every_n_step` updates, the weights are copied to the target network, and the unit
           moves to the running size of the rewards.

        Args:
            batch: B replayed sequences of `burn_in` + T steps, with their importance weights [1, B].
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the logs. Its feedback is the new replay priorities, [B].
        """
        policy, start, (history, *steps) = self.policy, self.config.burn_in, batch.unroll
        policy.scale.observe_rewards(batch.unroll, self.descent.steps)
        with self.target.in_use():
            target_atoms = policy.q_head(policy.features(policy.burnt_in(history, start)))
        unroll = Unroll(policy.burnt_in(history, start), *(x[start:] for x in steps))
        report = self.descent.step(self.loss, unroll, target_atoms, batch.weights, pace=self.descent.schedule(progress))
        self.policy.adapt_temperature(report.logs[ERROR], progress)
        tf.cond(self.descent.steps % self.config.update_target_every_n_step == 0, self.renew_target, lambda: None)
        return report

    def renew_target(self) -> None:
        """Copies the weights to the target network, which keeps the old unit while the online one learns the new."""
        self.target.follow()
        self.target_unit.amount.assign(self.policy.scale.follow_rewards())

    def loss(self, unroll: Unroll, target_atoms: tf.Tensor, weights: tf.Tensor) -> Loss:
        """Returns the squared error to rescaled n-step double-Q targets. Its feedback is the priorities, [B].

        Args:
            unroll: The T steps after the burn-in.
            target_atoms: The target network's outputs, [T + 1, B, actions, 1].
            weights: The importance weights of prioritised replay, [1, B].
        """
        config, policy, epsilon = self.config, self.policy, self.config.value_function_rescaling_epsilon
        action_values, features = policy.parameters(unroll.history)
        later_values = policy.picked(target_atoms, policy.distribution.greedy(action_values))[..., 0]
        later_values = rescale(unscale(later_values, epsilon) * self.target_unit.amount, epsilon)
        steps = (policy.scale.normalised(unroll.rewards), unroll.terminated, unroll.real)
        targets = rescaled_targets(later_values, *steps, config.discounting, config.n_steps, epsilon)
        values = policy.of_actions(features[:-1], unroll.actions)[..., 0]
        loss, priorities = sequence_loss(values, targets, unroll.real, weights, config.priority_eta)
        logs = {"losses/Q": loss, "Q/value": masked_mean(policy.in_reward_units(values), unroll.real)}
        logs[ERROR] = masked_mean(tf.abs(targets - values), unroll.real)
        return Loss(loss, logs, features[:-1], feedback=priorities)
