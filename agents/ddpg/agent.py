from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import Logs, Unroll
from seed_rl_lite.learner.descent import SKIPPED
from seed_rl_lite.networks.encoders import CustomEncoder, dense
from seed_rl_lite.networks.heads import neutral_parameters
from seed_rl_lite.networks.policy import History, Policy
from seed_rl_lite.networks.weight_copy import WeightCopy
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

from ..off_policy.critics import CriticAgent, merged
from ..off_policy.transitions import n_step_transitions
from .config import DDPGConfig
from .loss import deterministic_policy_loss, smoothed


class DeterministicPolicy(Policy):
    """A clipped normal whose mean is the actor's action and whose deviation is the exploration noise."""

    def __init__(self, spaces: Spaces, config: DDPGConfig, encoder: CustomEncoder | None) -> None:
        super().__init__(
            spaces,
            config,
            get_parametric_distribution_for_action_space(spaces.action, bounding="clip"),
            encoder,
        )
        self._is_mean = self.distribution.roles() == "mean"
        self._scales = neutral_parameters(self.distribution, config.exploration_noise)
        self.means = dense(self.distribution.param_size, "tanh", gain=0.01)
        self.head(self.features(self.blank_history()))

    def head(self, features: tf.Tensor) -> tf.Tensor:
        return tf.where(self._is_mean, self.means(features), self._scales)


class DDPGAgent(CriticAgent):
    config: DDPGConfig

    def __init__(self, config: DDPGConfig, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(config, DeterministicPolicy(spaces, config, encoder), encoder, 1 + config.twin_critics, [])
        self.target_actor = WeightCopy(self.policy.trainable_weights)

    def training_state(self) -> list[Any]:
        return [*super().training_state(), *self.target_actor.variables]

    def adopt(self, training_state: list[np.ndarray]) -> None:
        super().adopt(training_state)
        self.target_actor.follow(1)

    def learn(self, unroll: Unroll, weights: tf.Tensor, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        config = self.config
        now, reward, discount, later = n_step_transitions(unroll, config.discounting, config.max_abs_reward)
        with self.target_actor.in_use():
            actions = self._actions(later)
        actions = smoothed(
            actions,
            tf.random.stateless_normal(now.action.shape, seed),
            config.target_noise,
            config.target_noise_clip,
        )
        critic_logs = self.fit_critics(now, reward + discount * self.target_value(later, actions), weights, progress)

        def improve_actor() -> Logs:
            logs = self.actor_descent.step(self._actor_loss, now, ~now.done, self.actor_descent.schedule(progress))
            self.target_actor.follow(1 - config.polyak)
            self.target_critics.follow(1 - config.polyak)
            # The logs are averaged over all updates, of which only some come here.
            return {"losses/policy": config.policy_delay * logs["losses/policy"], SKIPPED: logs[SKIPPED]}

        due = self.critic_descent.optimizer.iterations.value % config.policy_delay == 0
        return merged(critic_logs, tf.cond(due, improve_actor, lambda: {"losses/policy": 0.0, SKIPPED: 0.0}))

    def _actions(self, history: History) -> tf.Tensor:
        return self.policy.distribution.greedy(self.parameters(history))

    def _actor_loss(self, now: History) -> tuple[tf.Tensor, Logs]:
        loss = deterministic_policy_loss(self.values(now, self._actions(now)))
        return loss, {"losses/policy": loss}
