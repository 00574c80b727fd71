"""Recurrent cores, each with its state as one flat vector that is zero at an episode's start."""

import keras
import tensorflow as tf

from seed_rl_lite.networks.config import NetworkConfig


class Core(keras.Layer):
    """An LSTM, a GRU, or nothing at all, with a state of size 0."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        cell, self._parts = {
            "none": (None, 0),
            "gru": (keras.layers.GRUCell, 1),
            "lstm": (keras.layers.LSTMCell, 2),
        }[config.core]
        self.cell = cell and cell(config.core_size)
        self._units = config.core_size
        self.state_size = self._parts * config.core_size

    def step(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[B, F] and [B, S] give the output and the next state."""
        if self.cell is None:
            return features, state
        output, states = self.cell(features, tf.split(state, self._parts, -1))
        return output, tf.concat(states, -1)

    def unroll(self, features: tf.Tensor, done: tf.Tensor, state: tf.Tensor, burn_in: int = 0) -> tf.Tensor:
        """Outputs for features [T, B, F], from `state` [B, S], which resets after each `done` row.

        The first `burn_in` rows only advance the state: they give no output and get no gradient.
        """
        if self.cell is None:
            return features[burn_in:] if burn_in else features

        def advance(
            carry: tuple[tf.Tensor, tf.Tensor], row: tuple[tf.Tensor, tf.Tensor]
        ) -> tuple[tf.Tensor, ...]:
            output, state = self.step(row[0], carry[1])
            return output, tf.where(row[1][:, None], 0.0, state)

        def scan(rows: slice, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.scan(advance, (features[rows], done[rows]), (state[:, : self._units], state))

        if burn_in:
            state = tf.stop_gradient(scan(slice(burn_in), state)[1][-1])
        return scan(slice(burn_in, None), state)[0]
