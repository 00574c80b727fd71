"""A policy that knows how many steps are left."""

import tensorflow as tf

from seed_rl_lite.learner.agent import Setup
from seed_rl_lite.networks.towers import History, TowerPolicy
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

from ..parts.off_policy.mean_head import MeanHead
from .config import TDMConfig
from .loss import encoded_horizon


class HorizonPolicy(TowerPolicy):
    """Its state counts the steps of the episode up to `max_horizon`, so tau falls from there to 0, and stays."""

    config: TDMConfig

    def __init__(self, config: TDMConfig, setup: Setup) -> None:
        distribution = get_parametric_distribution_for_action_space(setup.spaces.action, bounding="clip")
        super().__init__(config, setup.spaces, setup.encoder, distribution)
        self.head = MeanHead(distribution, config.exploration_noise)
        self.state_size = self.note_size = 1

    def context(self, reward: tf.Tensor, note: tf.Tensor) -> list[tf.Tensor]:
        largest, encoding = self.config.max_horizon, self.config.horizon_encoding
        return [*super().context(reward, note), encoded_horizon(largest - note, largest, encoding)]

    def next_note(self, note: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        return tf.minimum(note + 1, self.config.max_horizon)

    def with_horizon(self, row: History, tau: tf.Tensor) -> History:
        """`tau` is [1, B, 1]."""
        return row._replace(state=self.config.max_horizon - tau)
