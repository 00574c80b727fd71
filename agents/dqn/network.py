"""A Q network with normalised outputs, so that learning does not depend on the scale of the rewards."""

import tensorflow as tf

from seed_rl_lite.networks.statistics import RunningMoments, statistic

from ..extend import Part, Setup, Unroll, trainable
from ..parts.off_policy.q_network import QNetwork
from .config import DQNConfig

_RATE = 0.002


class Scale(Part):
    """Tracks the scale, or `unit`, of the Q values, as PopArt (van Hasselt et al., 2016) does but with no shift.

    The unit is the running standard deviation of the targets, and is never less than the mean absolute nonzero reward.
    """

    def __init__(self) -> None:
        self.unit = statistic(1.0)
        self.rewards, self.targets = RunningMoments(rate=_RATE), RunningMoments(rate=_RATE)

    def keep_reward_units(self) -> None:
        """Records a first reward of 1, so that `prime` will not rescale values that were learned unnormalised."""
        self.rewards.observe(tf.ones([1, 1]), (self.rewards.count.value == 0)[None, None])

    def prime(self, unroll: Unroll) -> None:
        """Updates the reward statistics, and sets the unit from the first nonzero rewards.

        The Q values are still arbitrary at that point, so they are allowed to change along with the unit.
        """
        known = self.rewards.count.value > 0
        self.rewards.observe(tf.abs(unroll.rewards), unroll.real & (unroll.rewards != 0))
        self.unit.assign(tf.where(known | (self.rewards.count.value == 0), self.unit, self.rewards.mean))

    def observe(self, targets: tf.Tensor) -> None:
        """Updates the statistics of the `targets` [1, B], which are in the units of the rewards."""
        self.targets.observe(targets, tf.fill(targets.shape, self.rewards.count.value > 0))

    def adapt(self) -> tf.Tensor:
        """Updates the unit, and returns the factor by which outputs must be multiplied to keep their values."""
        old = tf.identity(self.unit.value)
        self.unit.assign(tf.where(self.targets.count.value > 0, self.targets.std(self.rewards.mean), old))
        return old / self.unit


class ScaledQ(QNetwork):
    """A Q network whose outputs are Q values divided by `scale.unit`."""

    def __init__(self, config: DQNConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        self.scale = Scale()

    def in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs * self.scale.unit

    def rescale(self) -> None:
        """Updates the unit and rescales the head, so no Q value changes. The target network must then be renewed."""
        factor = self.scale.adapt()
        for variable in (*trainable(self.q_head).values(), self.temperature.amount):
            variable.assign(variable * factor)
