"""A policy with a value function."""

from typing import NamedTuple

import keras
import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.networks.encoders import CustomEncoder
from seed_rl_lite.networks.heads import PolicyHead, ValueHead
from seed_rl_lite.networks.policy import History, Policy
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

from .config import ActorCriticConfig


class Outputs(NamedTuple):
    parameters: tf.Tensor  # [T, B, param_size]
    values: tf.Tensor  # [T, B]


class ActorCritic(Policy):
    def __init__(self, spaces: Spaces, config: ActorCriticConfig, encoder: CustomEncoder | None, shared: bool) -> None:
        distribution = get_parametric_distribution_for_action_space(spaces.action, bounding=config.action_bounding)
        super().__init__(spaces, config, distribution, encoder, towers=1 if shared else 2)
        self.policy_head = PolicyHead(distribution, config.initial_std, state_dependent_std=False)
        self.value_head = ValueHead()
        self.evaluate(self.blank_history())

    def head(self, features: tf.Tensor) -> tf.Tensor:
        return self.policy_head.project(features)

    def evaluate(self, history: History) -> Outputs:
        features = [self.features(history, tower) for tower in range(len(self.encoders))]
        return Outputs(self.masked(self.head(features[0]), history.observation), self.value_head.project(features[-1]))

    @property
    def acting_weights(self) -> list[keras.Variable]:
        """The trainable weights that bear on actions."""
        return [
            *self.encoders[0].trainable_weights,
            *self.cores[0].trainable_weights,
            *self.policy_head.trainable_weights,
        ]

    @property
    def value_weights(self) -> list[keras.Variable]:
        """The other trainable weights."""
        acting = set(map(id, self.acting_weights))
        return [weight for weight in self.trainable_weights if id(weight) not in acting]
