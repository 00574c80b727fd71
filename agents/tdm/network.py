"""A policy that is conditioned on the horizon tau, the number of steps that it has left to reach the goal."""

import tensorflow as tf

from ..extend import History, Setup
from ..parts.off_policy.deterministic import DeterministicPolicy
from .config import TDMConfig
from .loss import encoded_horizon


class HorizonPolicy(DeterministicPolicy):
    """An actor whose state counts the episode's steps, so that tau falls from `max_horizon` to 0 and stays there."""

    config: TDMConfig

    def __init__(self, config: TDMConfig, setup: Setup) -> None:
        super().__init__(config, setup, config.exploration_noise)
        self.state_size = self.note_size = 1

    def context(self, reward: tf.Tensor, note: tf.Tensor) -> list[tf.Tensor]:
        """Adds the encoded horizon to the network's extra inputs. `note` [B, 1] is the step count."""
        largest, encoding = self.config.max_horizon, self.config.horizon_encoding
        return [*super().context(reward, note), encoded_horizon(largest - note, largest, encoding)]

    def next_note(self, note: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Returns the step count [B, 1] after one more step. It stops at `max_horizon`."""
        return tf.minimum(note + 1, self.config.max_horizon)

    def with_horizon(self, row: History, tau: tf.Tensor) -> History:
        """Returns `row` with its state set so that the horizon is `tau`, [1, B, 1]."""
        return row._replace(state=self.config.max_horizon - tau)
