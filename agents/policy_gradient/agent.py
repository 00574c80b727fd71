"""The update that every actor-critic agent follows. An agent overrides the parts in which it differs."""

import abc
from typing import Any

import keras
import tensorflow as tf

from seed_rl_lite import advantages
from seed_rl_lite.envs.images import has_images
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import Agent, Logs, Unroll
from seed_rl_lite.learner.descent import Descent
from seed_rl_lite.networks.encoders import CustomEncoder
from seed_rl_lite.networks.statistics import RunningMoments, masked_mean, masked_moments

from ..multiplier import Multiplier
from .config import ActorCriticConfig
from .diagnostics import diagnostics
from .loss import Targets, actor_critic_loss
from .network import ActorCritic, Outputs

_MIN_STD = 1e-6


class ActorCriticAgent(Agent):
    """One gradient step on each batch, from a single forward pass."""

    policy: ActorCritic
    # In units of the mean absolute reward. Once a task is solved, advantages are rounding noise, and
    # stretching that to a deviation of 1 would walk the policy away again.
    least_advantage_std = 0.5

    def __init__(self, config: ActorCriticConfig, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        self.config = config
        self.policy = ActorCritic(spaces, config, encoder, self.shares_towers(spaces, encoder))
        learned = config.target_entropy is not None
        self.entropy = Multiplier(config.entropy_cost, learned, config.entropy_cost_adjustment_speed)
        self.returns = RunningMoments()
        variables, of_value = self.descended_weights() + self.coefficients(), set(map(id, self.policy.value_weights))
        self.descent = Descent(config, variables, [config.value_speed if id(v) in of_value else 1 for v in variables])

    def shares_towers(self, spaces: Spaces, encoder: CustomEncoder | None) -> bool:
        if self.config.towers != "auto":
            return self.config.towers == "shared"
        return has_images(spaces) or self.config.core != "none" or isinstance(encoder, keras.Layer)

    def descended_weights(self) -> list[keras.Variable]:
        return self.policy.trainable_weights

    def coefficients(self) -> list[keras.Variable]:
        """Learned scalars of the loss."""
        return [self.entropy.parameter]

    def training_state(self) -> list[Any]:
        return [*self.coefficients(), *self.returns.weights, *self.descent.optimizer.variables]

    @abc.abstractmethod
    def estimate(
        self,
        unroll: Unroll,
        rewards: tf.Tensor,
        values: tf.Tensor,
        log_probs: tf.Tensor,
        behaviour_log_probs: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Value targets and advantages [T, B]. `values` has T + 1 rows."""

    def loss(self, outputs: Outputs, targets: Targets, whole: Targets) -> tuple[tf.Tensor, Logs]:
        """`targets` may be one device's share of `whole`."""
        return actor_critic_loss(
            self.config,
            self.policy.distribution,
            outputs,
            targets,
            self.entropy.cost,
            self.config.kl_cost,
            value_unit=self.policy.value_head.std,
        )

    def update(self, batch: Any, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        config = self.config
        if config.scale_rewards:
            rewards = batch.rewards(config.max_abs_reward)
            no_values = tf.zeros_like(batch.history.reward)
            returns, _ = advantages.discounted_returns(
                no_values, rewards, batch.terminated, ~batch.real, config.discounting
            )
            self.returns.observe(returns, batch.real)
        logs, targets = self.learn(batch, self.descent.schedule(progress), seed)
        # The normalisers move last, so that learning sees the very network that acted.
        if config.normalize_values:
            self.policy.value_head.adapt(targets.values, batch.real)
        self.policy.preprocessor.observe([x[:-1] for x in batch.history.observation], batch.real)
        return logs | diagnostics(self.policy.distribution, targets)

    def learn(self, unroll: Unroll, pace: tf.Tensor, seed: tf.Tensor) -> tuple[Logs, Targets]:
        if self.descent.splits_batches:  # Targets need statistics of the whole batch, so they come first.
            targets = self.targets(unroll, self.policy.evaluate(unroll.history))
            return self.descend(unroll.history.rows(-1), targets, pace), targets

        made = []

        def loss(unroll: Unroll) -> tuple[tf.Tensor, Logs]:
            outputs = self.policy.evaluate(unroll.history)
            made.append(self.targets(unroll, outputs))
            return self.loss(Outputs(outputs.parameters[:-1], outputs.values[:-1]), made[0], made[0])

        return self.descent.step(loss, unroll, unroll.real, pace), made[0]

    def descend(self, history: Any, targets: Targets, pace: tf.Tensor) -> Logs:
        """One step towards targets that are given. `history` has their T rows."""
        return self.descent.step(
            lambda data: self.loss(self.policy.evaluate(data[0]), data[1], targets),
            (history, targets),
            targets.real,
            pace,
        )

    def targets(self, unroll: Unroll, outputs: Outputs) -> Targets:
        """From `outputs` of T + 1 rows."""
        config, distribution = self.config, self.policy.distribution
        parameters, values = map(tf.stop_gradient, outputs)
        rewards = unroll.rewards(config.max_abs_reward)
        if config.scale_rewards:
            rewards /= tf.where(self.returns.variance > _MIN_STD**2, self.returns.std(_MIN_STD), 1.0)
        log_probs = distribution.draw_log_prob(parameters[:-1], unroll.actions)
        behaviour_log_probs = distribution.draw_log_prob(unroll.behaviour, unroll.actions)
        value_targets, advantage = self.estimate(unroll, rewards, values, log_probs, behaviour_log_probs)
        if config.normalize_advantages:
            mean, variance = masked_moments(advantage, unroll.real)
            floor = self.least_advantage_std * masked_mean(tf.abs(rewards), unroll.real)
            advantage = (advantage - mean) / (tf.maximum(tf.sqrt(variance), floor) + 1e-8)
        else:
            advantage /= self.policy.value_head.std
        return Targets(
            unroll.actions,
            unroll.behaviour,
            behaviour_log_probs,
            advantage,
            value_targets,
            values[:-1],
            unroll.real,
        )
