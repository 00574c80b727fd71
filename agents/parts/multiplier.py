"""The weight of a regulariser, which is either fixed or a Lagrange multiplier that is learned towards a target."""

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
    """Holds the weight, or `cost`, of a regulariser.

    Args:
        cost: The fixed weight, or the initial one if it is learned.
        learned: Whether the weight is learned. It is then exp(speed * parameter), and the optimizer keeps it between
            e^-20 and e^20.
        speed: How fast a learned weight changes.
    """

    def __init__(self, cost: float, learned: bool, speed: float) -> None:
        self._fixed, self._speed = None if learned else cost, speed
        self.parameter = keras.Variable(math.log(cost or _START_FROM_ZERO) / speed, dtype="float32")
        self.parameter.constraint = _Within(_LOG_LIMIT / speed)

    @property
    def cost(self) -> tf.Tensor | float:
        """The current weight, as a scalar."""
        return tf.exp(self._speed * self.parameter.value) if self._fixed is None else self._fixed

    def multiply(self, factor: tf.Tensor) -> None:
        """Multiplies a learned weight by the scalar `factor`."""
        self.parameter.assign_add(tf.math.log(factor) / self._speed)


def adjustment_loss(cost: tf.Tensor, slack: tf.Tensor) -> tf.Tensor:
    """Returns the loss that trains a Lagrange multiplier.

    Args:
        cost: The multiplier, a scalar.
        slack: The margin by which the constraint holds, a scalar. It is negative if the constraint is violated.

    Returns:
        A scalar. Minimising it lowers `cost` while the slack is positive, and raises it while the slack is negative.
    """
    return cost * tf.stop_gradient(slack)
