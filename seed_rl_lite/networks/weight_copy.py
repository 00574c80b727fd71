"""Running a network on other weights than its own."""

from collections.abc import Iterable, Sequence

import keras
import tensorflow as tf


class WeightCopy:
    """A second set of values for some weights: for acting, for a target network, or for an export."""

    def __init__(self, weights: Sequence[keras.Variable]) -> None:
        self._weights = list(weights)
        self.variables = [tf.Variable(weight.value, trainable=False) for weight in self._weights]

    def in_use(self) -> keras.StatelessScope:
        """Within this scope, and in this thread only, the network reads the copy."""
        return keras.StatelessScope(list(zip(self._weights, self.variables, strict=True)), initialize_variables=False)

    def assign(self, values: Iterable[tf.Tensor]) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            variable.assign(value)

    def follow(self, rate: float) -> None:
        """Moves the fraction `rate` of the way to the network's own weights."""
        for variable, weight in zip(self.variables, self._weights, strict=True):
            variable.assign(weight.value if rate == 1 else variable + rate * (weight.value - variable))
