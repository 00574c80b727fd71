"""The cost of a regulariser: fixed, or a Lagrange multiplier that is learned towards a target."""

import math

import keras
import tensorflow as tf

from ..extend import Part

_LOG_LIMIT = 20.0
_START_FROM_ZERO = 1e-3  # A multiplier is an exponential, so it cannot start at 0.


class _Within(keras.constraints.Constraint):
    def __init__(self, limit: float) -> None:
        self._limit = limit

    def __call__(self, value: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(value, -self._limit, self._limit)


class Multiplier(Part):
    """When `learned`, the cost is exp(speed * parameter), which the optimizer keeps within e^+-20."""

    def __init__(self, cost: float, learned: bool, speed: float) -> None:
        self._fixed, self._speed = None if learned else cost, speed
        self.parameter = keras.Variable(math.log(cost or _START_FROM_ZERO) / speed, dtype="float32")
        self.parameter.constraint = _Within(_LOG_LIMIT / speed)

    @property
    def cost(self) -> tf.Tensor | float:
        return tf.exp(self._speed * self.parameter.value) if self._fixed is None else self._fixed


def adjustment_loss(cost: tf.Tensor, slack: tf.Tensor) -> tf.Tensor:
    """Minimising it lowers `cost` while the constraint has slack, and raises it while the slack is negative."""
    return cost * tf.stop_gradient(slack)
