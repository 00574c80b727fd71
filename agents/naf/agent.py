import numpy as np
import tensorflow as tf

from seed_rl_lite.learner.reports import SKIPPED
from seed_rl_lite.networks.encoders import dense

from ..extend import (
    Agent,
    Descent,
    History,
    Loss,
    Observation,
    Replay,
    Report,
    Sample,
    Setup,
    Unroll,
    WeightCopy,
    trainable,
)
from ..parts.off_policy.critics import critic_loss
from ..parts.off_policy.deterministic import DeterministicPolicy
from ..parts.off_policy.exploration import random_until_learning
from ..parts.off_policy.scale import Scale, multiply
from ..parts.off_policy.transitions import n_step_transitions
from .config import NAFConfig
from .loss import action_values, cholesky_factor


class QuadraticQ(DeterministicPolicy):
    """A Q network that is quadratic in the action, so that its greedy action is known in closed form.

    One tower outputs the greedy action and the curvature of Q around it. The state value V has its own tower, because
    features as large as the values would saturate the action's tanh.
    """

    def __init__(self, config: NAFConfig, setup: Setup) -> None:
        super().__init__(config, setup, config.exploration_noise, towers=2)
        self.scale = Scale(config, config.normalize_values)
        size = self.distribution.draw_size
        self.value, self.diagonal = dense(1, gain=1.0), dense(size, gain=0.1)
        self.below = None if config.diagonal else dense(size**2, gain=0.01)

    def build(self) -> None:
        self.of_actions(self.blank_history())
        super().build()

    def values(self, history: History) -> tf.Tensor:
        """Returns the state values V, [T, B]."""
        return self.value(self.features(history, tower=1))[..., 0]

    def inspect(self, observation: Observation, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Adds the state `value`, [B], to what the policy reports about an observation."""
        value = self.value(self.step_features(observation, state, tower=1))[:, 0]
        return super().inspect(observation, state) | {"value": self.scale.in_reward_units(value)}

    def of_actions(self, history: History) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the Q values [T, B] of the actions that were taken, and the first tower's features [T, B, F]."""
        parameters, features = self.parameters(history)
        offsets = self.distribution.features(history.action) - self.distribution.greedy(parameters)
        factor = cholesky_factor(self.diagonal(features), None if self.below is None else self.below(features))
        return action_values(self.values(history), factor, offsets), features


class NAF(Agent[Sample]):
    """Q-learning for continuous actions, with normalised advantage functions (Gu et al., 2016)."""

    feed = Replay
    config: NAFConfig
    policy: QuadraticQ

    def __init__(self, config: NAFConfig, setup: Setup) -> None:
        super().__init__(config, setup, QuadraticQ(config, setup))
        self.target = WeightCopy(trainable(self.policy))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)

    def exploration(self, envs: np.ndarray, steps: int) -> float:
        """Returns the probability of a random action, which is 1 until learning starts and 0 afterwards."""
        return random_until_learning(self.config, steps)

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one NAF update on a batch of replayed transitions.

        1. The target is the n-step reward plus the target network's discounted V, which is the maximum of its Q.
        2. The network takes a gradient step on `loss`.
        3. The target network moves towards the online network by Polyak averaging.

        Values are in the unit of `policy.scale`. V is rescaled whenever it moves, and the curvature is left to follow.

        Args:
            batch: B replayed unrolls of n steps, with their importance weights [1, B].
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the logs. Its feedback is the new replay priorities, [B].
        """
        scale, head = self.policy.scale, trainable({"value": self.policy.value})
        scale.observe_rewards(batch.unroll, self.descent.steps)
        multiply([*head.values(), *(self.target.members()[name] for name in head)], scale.follow_rewards())
        reward, discount, later = n_step_transitions(batch.unroll, self.config.discounting)
        with self.target.in_use():
            targets = scale.normalised(reward) + discount * self.policy.values(later)
        pace = self.descent.schedule(progress)
        report = self.descent.step(self.loss, batch.unroll.first_step(), targets, batch.weights, pace=pace)
        self.target.follow((1 - self.config.polyak) * (1 - report.logs[SKIPPED]))
        return report

    def loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        """Returns half the weighted mean squared TD error. Its feedback is the absolute TD errors, [B].

        Args:
            step: The transitions, [1, B, ...].
            targets: Their targets, [1, B].
            weights: The importance weights of prioritised replay, [1, B].
        """
        values, features = self.policy.of_actions(step.now)
        loss, errors = critic_loss(values, targets, weights), tf.abs(values - targets)[0]
        value = self.policy.scale.in_reward_units(tf.reduce_mean(values))
        return Loss(loss, {"losses/Q": loss, "Q/value": value}, features, feedback=errors)
