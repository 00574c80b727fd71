"""A policy that knows how many steps are left."""

import tensorflow as tf

from ..extend import History, Setup
from ..parts.off_policy.deterministic import DeterministicPolicy
from .config import TDMConfig
from .loss import encoded_horizon


class HorizonPolicy(DeterministicPolicy):
    """Its state counts the steps of the episode up to `max_horizon`, so tau falls from there to 0, and stays."""

    config: TDMConfig

    def __init__(self, config: TDMConfig, setup: Setup) -> None:
        super().__init__(config, setup, config.exploration_noise)
        self.state_size = self.note_size = 1

    def context(self, reward: tf.Tensor, note: tf.Tensor) -> list[tf.Tensor]:
        largest, encoding = self.config.max_horizon, self.config.horizon_encoding
        return [*super().context(reward, note), encoded_horizon(largest - note, largest, encoding)]

    def next_note(self, note: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        return tf.minimum(note + 1, self.config.max_horizon)

    def with_horizon(self, row: History, tau: tf.Tensor) -> History:
        """`tau` is [1, B, 1]."""
        return row._replace(state=self.config.max_horizon - tau)
