"""Action values in a unit that follows their spread, so that nothing depends on the units of the rewards."""

import tensorflow as tf

from seed_rl_lite.networks.statistics import RunningMoments, statistic

from ..extend import Part, Setup, Unroll, trainable
from ..parts.off_policy.q_network import QNetwork
from .config import DQNConfig

_RATE = 0.002


class Scale(Part):
    """PopArt (van Hasselt et al., 2016) without its mean. The unit is never less than a typical reward."""

    def __init__(self) -> None:
        self.unit = statistic(1.0)
        self.rewards, self.targets = RunningMoments(rate=_RATE), RunningMoments(rate=_RATE)

    def keep_reward_units(self) -> None:
        """Values that were learned in the rewards' own units stand, as if a reward of 1 had set the unit."""
        self.rewards.observe(tf.ones([1, 1]), (self.rewards.count.value == 0)[None, None])

    def prime(self, unroll: Unroll) -> None:
        """The first rewards set the unit. The values are still arbitrary, so they change along with it."""
        known = self.rewards.count.value > 0
        self.rewards.observe(tf.abs(unroll.rewards), unroll.real & (unroll.rewards != 0))
        self.unit.assign(tf.where(known | (self.rewards.count.value == 0), self.unit, self.rewards.mean))

    def observe(self, targets: tf.Tensor) -> None:
        """[1, B], in the rewards' units."""
        self.targets.observe(targets, tf.fill(targets.shape, self.rewards.count.value > 0))

    def adapt(self) -> tf.Tensor:
        """Moves the unit, and returns the factor that keeps an output's value."""
        old = tf.identity(self.unit.value)
        self.unit.assign(tf.where(self.targets.count.value > 0, self.targets.std(self.rewards.mean), old))
        return old / self.unit


class ScaledQ(QNetwork):
    def __init__(self, config: DQNConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        self.scale = Scale()

    def in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs * self.scale.unit

    def rescale(self) -> None:
        """Changes no value. A target network must be copied afresh."""
        factor = self.scale.adapt()
        for variable in (*trainable(self.q_head).values(), self.temperature.amount):
            variable.assign(variable * factor)
