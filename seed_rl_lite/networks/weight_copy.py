"""Runs a network with other weights than its own, as a target network does."""

from collections.abc import Iterable, Mapping

import keras
import tensorflow as tf

from seed_rl_lite.named_state import Part


def using(weights: Iterable[keras.Variable], values: Iterable[tf.Tensor]) -> keras.StatelessScope:
    """Returns a scope in which a network reads `values` in place of `weights`. It affects only the calling thread."""
    return keras.StatelessScope(list(zip(weights, values, strict=True)), initialize_variables=False)


class WeightCopy(Part):
    """Holds a second set of values for a network's weights, for use by a target network, by acting or by an export.

    Args:
        weights: The variables to copy, by name, such as `trainable(network)`. The copy starts with their values.
    """

    def __init__(self, weights: Mapping[str, keras.Variable]) -> None:
        self._weights = dict(weights)
        self.variables = [tf.Variable(weight.value, trainable=False) for weight in weights.values()]

    def members(self) -> Mapping[str, object]:
        return dict(zip(self._weights, self.variables, strict=True))

    def in_use(self) -> keras.StatelessScope:
        """Returns a context manager inside which the network computes with the copy."""
        return using(self._weights.values(), self.variables)

    def assign(self, values: Iterable[tf.Tensor]) -> None:
        """Sets the copy to `values`, which are in the same order as the weights."""
        for variable, value in zip(self.variables, values, strict=True):
            variable.assign(value)

    def follow(self, rate: tf.Tensor | float | None = None) -> None:
        """Moves the copy towards the network's current weights.

        Args:
            rate: The fraction of the way to move, as in Polyak averaging. None copies the weights exactly.
        """
        for variable, weight in zip(self.variables, self._weights.values(), strict=True):
            variable.assign(weight.value if rate is None else variable + rate * (weight.value - variable))

    def follow_if(self, due: tf.Tensor) -> None:
        """Copies the network's current weights if the boolean scalar `due` is true."""
        tf.cond(due, self.follow, lambda: None)
