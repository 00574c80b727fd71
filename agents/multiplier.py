"""The cost of a regulariser: fixed, or a Lagrange multiplier that is learned towards a target."""

import math

import keras
import tensorflow as tf

_LOG_LIMIT = 20.0
_START_FROM_ZERO = 1e-3  # A multiplier is an exponential, so it cannot start at 0.


class Multiplier:
    """When `learned`, the cost is exp(speed * parameter), which the optimizer keeps within e^+-20."""

    def __init__(self, cost: float, learned: bool, speed: float) -> None:
        self._fixed, self._speed = None if learned else cost, speed
        limit = _LOG_LIMIT / speed
        self.parameter = keras.Variable(math.log(cost or _START_FROM_ZERO) / speed, dtype="float32")
        self.parameter.constraint = lambda value: tf.clip_by_value(value, -limit, limit)

    @property
    def cost(self) -> tf.Tensor | float:
        return tf.exp(self._speed * self.parameter.value) if self._fixed is None else self._fixed


def adjustment_loss(cost: tf.Tensor, slack: tf.Tensor) -> tf.Tensor:
    """Minimising it lowers `cost` while the constraint has slack, and raises it while the slack is negative."""
    return cost * tf.stop_gradient(slack)
