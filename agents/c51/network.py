"""A categorical Q network whose support follows the returns."""

import numpy as np
import tensorflow as tf

from ..extend import Setup, Unroll
from ..parts.off_policy.q_network import QNetwork
from ..parts.off_policy.scale import Scale, multiply
from .config import C51Config

_REACH = 100.0  # How many units the support extends, at an end that the user has not chosen.
_ROOM = 2.0  # The support makes room for this multiple of a reward or a target that it must cover.
_NARROWING = 0.99  # The least share of its width that the support keeps at each copy to the target network.


class CategoricalQ(QNetwork):
    """A Q network whose atoms are logits over a support, and whose Q values are their means."""

    config: C51Config

    def __init__(self, config: C51Config, setup: Setup) -> None:
        adapts = config.normalize_values and None in (config.min_value, config.max_value)
        super().__init__(config, setup, Scale(config, adapts), config.num_atoms)

    def support(self, stretch: tf.Tensor | float = 1.0) -> tf.Tensor:
        """Returns the atoms' values [atoms] in the units of the outputs, with the free ends `stretch` times as far."""
        config, reach = self.config, _REACH * stretch
        low, high = (x if x is None else self.scale.normalised(x) for x in (config.min_value, config.max_value))
        if low is None:
            low = (0.0 if high is None else tf.minimum(high, 0.0)) - reach
        if high is None:
            high = tf.maximum(low, 0.0) + reach
        return low + (high - low) / (config.num_atoms - 1) * np.arange(config.num_atoms, dtype=np.float32)

    def means(self, atoms: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(atoms) * self.support(), -1)

    def least_unit(self, unroll: Unroll) -> tf.Tensor:
        """Returns a scalar unit at which the support covers a batch's largest reward, and a stream of its usual ones.

        The usual reward is the lower quartile of the magnitudes, so sparse rewards get a narrow support.
        """
        sizes = tf.sort(tf.reshape(tf.where(unroll.real, tf.abs(unroll.rewards), 0.0), [-1]))
        horizon = 1 / max(1 - self.config.discounting, 1 / _REACH)
        return tf.maximum(sizes[sizes.shape[0] // 4] * (horizon / _REACH), sizes[-1] * (_ROOM / _REACH))

    def reach(self, targets: tf.Tensor) -> tf.Tensor:
        """Returns the largest share of the way to a free end of the support that the mean `targets` [1, B] go."""
        support, low, high = self.support(), self.config.min_value, self.config.max_value
        sides = [support[0] - targets] * (low is None) + [targets - support[-1]] * (high is None)
        shares = 1 + tf.stack([tf.fill(targets.shape, -_REACH), *sides]) / _REACH
        return tf.reduce_max(tf.where(tf.math.is_finite(shares), shares, 0.0))

    def fit_support(self, reach: tf.Tensor, least_unit: tf.Tensor) -> tf.Tensor:
        """Widens the support at once if targets lay past it, and narrows it slowly if they left most of it unused.

        Args:
            reach: The largest `reach` of the recent targets, a scalar.
            least_unit: The unit below which it does not narrow, a scalar.

        Returns:
            The old unit divided by the new one.
        """
        unit = self.scale.unit.value
        narrowed = tf.minimum(unit, tf.maximum(unit * tf.maximum(_ROOM * reach, _NARROWING), least_unit))
        factor = self.scale.move_to(tf.where(reach > 1, unit * _ROOM * reach, narrowed))
        multiply([self.temperature.amount], factor)
        return factor
