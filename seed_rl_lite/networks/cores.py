"""Recurrent cores. The state of each is one flat vector, which is zero at the start of an episode."""

import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.named_state import Part

_LONGEST_MEMORY = 50  # The longest time scale of the gates at initialisation, in steps.


def make_cell(kind: str, units: int) -> keras.Layer:
    """Creates an LSTM or GRU cell whose gates start with time scales of 1 to 50 steps (Tallec and Ollivier, 2018).

    With Keras's default biases, an input fades so fast that almost no gradient reaches it from ten steps later.
    """
    keep, zeros = np.log(np.linspace(1, _LONGEST_MEMORY, units)), np.zeros(units)
    if kind == "lstm":
        bias = np.concatenate([-keep, keep, zeros, zeros])  # Input, forget, candidate, output.
        return keras.layers.LSTMCell(units, unit_forget_bias=False, bias_initializer=keras.initializers.Constant(bias))
    bias = np.stack([np.concatenate([keep, zeros, zeros]), np.zeros(3 * units)])  # Update, reset, candidate.
    return keras.layers.GRUCell(units, bias_initializer=keras.initializers.Constant(bias))


class Core(Part):
    """Applies an LSTM or a GRU. With `--core=none` it returns the features unchanged, and its state has size 0."""

    def __init__(self, config: RuntimeConfig) -> None:
        self.output_size, self._parts = config.core_size, {"none": 0, "gru": 1, "lstm": 2}[config.core]
        self.cell = make_cell(config.core, config.core_size) if self._parts else None
        self.state_size = self._parts * config.core_size

    def step(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the output and the next state for one step, given `features` [B, F] and `state` [B, S]."""
        if self.cell is None:
            return features, state
        output, states = self.cell(features, tf.split(state, self._parts, -1))
        return output, tf.concat(states, -1)

    def unroll(self, features: tf.Tensor, done: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs over `features` [T, B, F] from `state` [B, S], and returns the outputs and the final state.

        The state is reset to zero after each row at which `done` [T, B] is true.
        """
        if self.cell is None:
            return features, state

        def advance(carry: tuple[tf.Tensor, tf.Tensor], row: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, ...]:
            output, state = self.step(row[0], carry[1])
            return output, tf.where(row[1][:, None], 0.0, state)

        outputs, states = tf.scan(advance, (features, done), (tf.zeros([state.shape[0], self.output_size]), state))
        return outputs, states[-1]
