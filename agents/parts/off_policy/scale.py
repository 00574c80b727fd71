"""The running unit in which the replay agents learn values, so that the units of the rewards do not matter."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from seed_rl_lite.learner.trainer import clipped
from seed_rl_lite.networks.reward_size import RewardSize, mean_size
from seed_rl_lite.networks.statistics import RunningMoments, statistic

from ...config import RunConfig
from ...extend import Part, Unroll

RATE = 0.002  # The least weight of one batch in the running statistics.
_LEAST_UNIT = 0.01  # Rewards may fade to nothing, as a bonus does, long before the values that they left behind.
_OTHER_UNITS = 30.0  # Rewards that differ by this factor from those of `--init_checkpoint` are in other units.


class Scale(Part):
    """Converts between the units of the rewards and those of a network's outputs, which are `base` * `unit`.

    Multiplying all rewards by a constant changes `base` alone, and so changes nothing that a network sees.

    Args:
        config: The run's settings.
        adapts: Whether the scale follows the rewards. Otherwise it stays as it is, which is 1 in a new run.

    Attributes:
        base: The size of the first rewards. The other attributes are multiples of it.
        unit: The running unit. Each agent decides what it follows, and keeps its values when it moves.
        rewards: The running statistics of the magnitudes of the nonzero rewards.
        inherited: 1 while the scale is that of `--init_checkpoint`, and has not been compared with a reward.
    """

    def __init__(self, config: RunConfig, adapts: bool) -> None:
        self._config, self.adapts = config, adapts
        self.base, self.unit, self.rewards = RewardSize(), statistic(1.0), RunningMoments(rate=RATE)
        self.inherited = statistic(0.0)

    def normalised(self, rewards: tf.Tensor) -> tf.Tensor:
        """Converts `rewards` of any shape to the units of the network's outputs."""
        return rewards / self.base.value / self.unit

    def in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        """Converts `outputs` of any shape to the units of the rewards."""
        return outputs * self.unit * self.base.value

    def observe_rewards(self, unroll: Unroll, steps: tf.Tensor, first_unit: tf.Tensor | None = None) -> None:
        """Updates the reward statistics from a batch, and sets the scale if it has the first nonzero rewards.

        The values are still arbitrary at that point, so they are allowed to change along with the scale.

        Args:
            unroll: The batch.
            steps: The number of gradient steps that this run has taken, a scalar.
            first_unit: What the unit starts at, in the units of the rewards. None is their mean magnitude.
        """
        if not self.adapts:  # A resumed run may turn --normalize_values on, and must then keep the learned values.
            self.base.amount.assign(self.base.value)
            self.rewards.observe(tf.ones([1, 1]), (self.rewards.count.value == 0)[None, None])
            return
        self._set_base(unroll, steps)
        known, base = self.rewards.count.value > 0, self.base.value
        self.rewards.observe(tf.abs(unroll.rewards) / base, unroll.real & (unroll.rewards != 0))
        first = self.rewards.mean if first_unit is None else first_unit / base
        self.unit.assign(tf.where(known | (self.rewards.count.value == 0), self.unit, first))

    def move_to(self, unit: tf.Tensor) -> tf.Tensor:
        """Sets the unit, and returns the factor by which outputs must be multiplied to keep their values."""
        old = tf.identity(self.unit.value)
        if self.adapts:
            self.unit.assign(tf.where(self.rewards.count.value > 0, unit, old))
        return old / self.unit

    def follow_rewards(self) -> tf.Tensor:
        """Moves the unit to the running mean magnitude of the nonzero rewards, and returns the factor of `move_to`."""
        return self.move_to(tf.maximum(self.rewards.mean, _LEAST_UNIT))

    def _set_base(self, unroll: Unroll, steps: tf.Tensor) -> None:
        config, rewards = self._config, unroll.rewards
        if config.curiosity != "none" and config.curiosity_weight is None:  # The bonus is a multiple of the base.
            rewards = clipped(unroll.history.reward[1:], config.max_abs_reward)
        # A count of 1 stands for values that were learned unnormalised, from rewards of unknown size.
        inherited = (self.inherited.value > 0) | (tf.equal(steps, 0) & (self.rewards.count.value > 1))
        paid = mean_size(rewards, unroll.real) > 0
        ratio = mean_size(unroll.rewards, unroll.real) / self.base.value / self.rewards.mean
        differs = inherited & paid & (tf.maximum(ratio, 1 / ratio) > _OTHER_UNITS)
        self.base.amount.assign(self.base.amount * tf.where(differs, ratio, 1.0))
        self.inherited.assign(tf.cast(inherited & ~paid, tf.float32))
        self.base.observe(rewards, unroll.real)


def multiply(variables: Iterable[Any], factor: tf.Tensor) -> None:
    """Multiplies each of the `variables` by the scalar `factor`, in place."""
    for variable in variables:
        variable.assign(variable * factor)
