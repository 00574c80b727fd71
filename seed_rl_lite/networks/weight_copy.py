"""Running a network on other weights than its own."""

from collections.abc import Iterable, Mapping

import keras
import tensorflow as tf

from seed_rl_lite.named_state import Part


def using(weights: Iterable[keras.Variable], values: Iterable[tf.Tensor]) -> keras.StatelessScope:
    """Within this scope, and in this thread only, a network reads `values` in place of `weights`."""
    return keras.StatelessScope(list(zip(weights, values, strict=True)), initialize_variables=False)


class WeightCopy(Part):
    """A second set of values for some named weights: for a target network, for acting, or for an export."""

    def __init__(self, weights: Mapping[str, keras.Variable]) -> None:
        self._weights = dict(weights)
        self.variables = [tf.Variable(weight.value, trainable=False) for weight in weights.values()]

    def members(self) -> Mapping[str, object]:
        return dict(zip(self._weights, self.variables, strict=True))

    def in_use(self) -> keras.StatelessScope:
        """Within this scope, the network reads the copy."""
        return using(self._weights.values(), self.variables)

    def assign(self, values: Iterable[tf.Tensor]) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            variable.assign(value)

    def follow(self, rate: tf.Tensor | float | None = None) -> None:
        """Takes on the network's own weights, or moves the fraction `rate` of the way to them."""
        for variable, weight in zip(self.variables, self._weights.values(), strict=True):
            variable.assign(weight.value if rate is None else variable + rate * (weight.value - variable))

    def follow_if(self, due: tf.Tensor) -> None:
        tf.cond(due, self.follow, lambda: None)
