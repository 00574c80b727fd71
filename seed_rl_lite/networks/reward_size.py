"""The size of a task's rewards, by which quantities are divided so that the units of the rewards do not matter."""

import tensorflow as tf

from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.statistics import masked_mean, statistic


def mean_size(rewards: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Returns the mean magnitude of the finite, nonzero `rewards` [T, B] where `real` is true, or 0 if none is."""
    return masked_mean(tf.abs(rewards), real & (rewards != 0) & tf.math.is_finite(rewards))


class RewardSize(Part):
    """Holds the `mean_size` of the first batch that has a reward. Its `amount` is 0 until then."""

    def __init__(self) -> None:
        self.amount = statistic(0.0)

    @property
    def value(self) -> tf.Tensor:
        """The size, or 1 while it is unknown."""
        return tf.where(self.amount.value > 0, self.amount.value, 1.0)

    def observe(self, rewards: tf.Tensor, real: tf.Tensor) -> None:
        """Sets the size from `rewards` [T, B], unless it is known already."""
        self.amount.assign(tf.where(self.amount.value > 0, self.amount.value, mean_size(rewards, real)))
