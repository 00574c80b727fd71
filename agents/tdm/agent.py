import math

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.goals import goal_leaves
from seed_rl_lite.learner.reports import SKIPPED, merged
from seed_rl_lite.learner.trainer import clipped
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.normaliser import Normaliser

from ..extend import Agent, History, Loss, Replay, Report, Sample, Setup, Unroll
from ..parts.off_policy.critics import Critics
from ..parts.off_policy.exploration import random_until_learning
from ..parts.regression import huber
from .config import TDMConfig
from .loss import horizon_targets, minus_distance
from .network import HorizonPolicy

_ACTION_COST = 0.01  # Keeps the actor's tanh from saturating in dimensions that do not yet affect the distance.


class TDM(Agent[Sample]):
    """Temporal difference models (Pong et al., 2018), which predict the distance to a goal after tau more steps.

    Q is a vector of G + 1 entries. The first G are minus the distance in each dimension of the goal, divided by the
    typical distance to a goal. The last is the sum of the add-ons' reward bonuses over the horizon.
    """

    feed = Replay
    transferable = ("critics/encoders", "critics/heads", "gaps")
    config: TDMConfig
    policy: HorizonPolicy

    def __init__(self, config: TDMConfig, setup: Setup) -> None:
        super().__init__(config, setup, HorizonPolicy(config, setup))
        self._goal_leaves = goal_leaves(setup.spaces)
        self._goal_size = math.prod(setup.spaces.observation_leaves[self._goal_leaves[0]].space.shape)
        self.gaps = Normaliser((), np.float64)
        self.critics = Critics(config, setup, self.policy, self.add_ons, count=1, size=self._goal_size + 1)
        self.descent = self.critics.actor_descent(config, self.add_ons)
        self.policy.carry(self.critics.first() | named({"gaps": self.gaps}), self._value)

    def exploration(self, envs: np.ndarray, steps: int) -> float:
        """Returns the probability of a random action, which is 1 until learning starts and 0 afterwards."""
        return random_until_learning(self.config, steps)

    def observe(self, unroll: Unroll) -> None:
        """Updates the observation normalisers, and the statistics of the distance to the goal."""
        super().observe(unroll)
        self.gaps.observe(-tf.reduce_mean(minus_distance(*self._goals(unroll.now)), -1), unroll.real)

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one TDM update on a batch of replayed transitions.

        1. Each transition gets a horizon tau, sampled uniformly from 0 to `--max_horizon`.
        2. The critic takes a gradient step on the Huber loss to `targets`.
        3. The actor takes a gradient step to reduce the distance that the critic predicts.
        4. The target critic moves towards the critic by Polyak averaging.

        Args:
            batch: B replayed transitions, with their importance weights [1, B].
            progress: The fraction of the run that is over, a scalar.
            seed: The seed with which horizons are sampled, int32 [2].

        Returns:
            A report with the logs. Its feedback is the new replay priorities, [B].
        """
        config, policy, pace = self.config, self.policy, self.descent.schedule(progress)
        uniform = tf.random.stateless_uniform([*batch.weights.shape, 1], seed)
        tau = tf.minimum(tf.floor(uniform * (config.max_horizon + 1)), config.max_horizon)
        step = batch.unroll._replace(history=policy.with_horizon(batch.unroll.history, tau))
        critic_logs, errors = self.critics.descent.step(
            self._critic_loss, step, self.targets(step, tau), batch.weights, pace=pace
        )
        actor_logs, _ = self.descent.step(self._actor_loss, step, pace=pace)
        self.critics.target.follow((1 - config.polyak) * (1 - critic_logs[SKIPPED]))
        self.policy.copy_critic()
        return Report(merged(critic_logs, actor_logs), errors)

    def values(self, row: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns Q, [1, B, G + 1], computed from the critic's prediction of how far the achieved goal will move.

        Args:
            row: One row of observations, with the horizon in its state, [1, B, ...].
            draws: The actions, as pre-squash samples, [1, B, A].
        """
        moves, bonuses = tf.split(self.critics.outputs(row, draws), [self._goal_size, 1], -1)
        achieved, desired = self._goals(row)
        return tf.concat([minus_distance(moves, self._in_units(desired - achieved)), bonuses], -1)

    def targets(self, step: Unroll, tau: tf.Tensor) -> tf.Tensor:
        """Returns the critic's targets, [1, B, G + 1].

        They measure the distance to the step's own goal, even if the environment sets a new goal in the next row.

        Args:
            step: The transitions, [1, B, ...].
            tau: Their horizons, [1, B, 1].
        """
        observation = [leaf[1:] for leaf in step.history.observation]
        observation[self._goal_leaves[1]] = step.now.observation[self._goal_leaves[1]]
        later = self.policy.with_horizon(step.history.rows(1, 2)._replace(observation=observation), tf.nn.relu(tau - 1))
        actions = self.policy.distribution.greedy(self.policy.parameters(later)[0])
        with self.critics.target.in_use():
            later_values = self.values(later, actions) * [*[1.0] * self._goal_size, self.config.discounting]
        before = [[0, 0], [0, 0], [self._goal_size, 0]]
        reached = tf.pad(self._in_units(minus_distance(*self._goals(later))), [[0, 0], [0, 0], [0, 1]])
        bonus = step.rewards - clipped(later.reward, self.config.max_abs_reward)
        return horizon_targets(reached, later_values, tau, step.terminated) + tf.pad(bonus[..., None], before)

    def _value(self, row: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns minus the predicted distance [B], summed over the goal's dimensions and in its own units."""
        return tf.reduce_sum(self.values(row, draws)[0, :, :-1], -1) * tf.cast(self._unit, tf.float32)

    def _critic_loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        values = self.values(step.now, step.actions)
        loss = tf.reduce_mean(weights * tf.reduce_sum(huber(values - targets, 1.0), -1))
        value = tf.reduce_mean(tf.reduce_sum(values[..., :-1], -1)) * tf.cast(self._unit, tf.float32)
        logs = {"losses/Q": loss, "Q/value": value}
        return Loss(loss, logs, self.critics.features(step), feedback=tf.reduce_sum(tf.abs(values - targets), -1)[0])

    def _actor_loss(self, step: Unroll) -> Loss:
        parameters, features = self.policy.parameters(step.now)
        actions = self.policy.distribution.greedy(parameters)
        values = self.values(step.now, actions)[..., : self._goal_size + bool(self.add_ons.paying)]
        loss = _ACTION_COST * tf.reduce_mean(tf.square(actions)) - tf.reduce_mean(tf.reduce_sum(values, -1))
        return Loss(loss, {"losses/policy": loss}, features)

    @property
    def _unit(self) -> tf.Tensor:
        """The typical distance to a goal, which is the root mean square of the distances seen so far."""
        gain = self.gaps.gain.value
        mean, std = (x * gain for x in self.gaps.raw_moments())
        return tf.maximum(tf.sqrt(tf.square(std) + tf.square(mean)), 1e-8) / gain

    def _in_units(self, distances: tf.Tensor) -> tf.Tensor:
        return tf.cast(distances / self._unit, tf.float32)

    def _goals(self, history: History) -> list[tf.Tensor]:
        """Returns the achieved goals and the desired goals, each float64 [T, B, G]."""
        leaves = (history.observation[index] for index in self._goal_leaves)
        return [tf.reshape(tf.cast(leaf, tf.float64), [history.done.shape[0], -1, self._goal_size]) for leaf in leaves]
