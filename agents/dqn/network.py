"""A Q network whose unit follows the spread of its targets."""

import tensorflow as tf

from seed_rl_lite.networks.statistics import RunningMoments

from ..extend import Setup, trainable
from ..parts.off_policy.q_network import QNetwork
from ..parts.off_policy.scale import RATE, Scale, multiply
from .config import DQNConfig


class TargetScale(Scale):
    """Tracks the scale of the Q values, as PopArt (van Hasselt et al., 2016) does but with no shift.

    The unit is the running standard deviation of the targets, and is never less than the mean absolute nonzero reward.
    """

    def __init__(self, config: DQNConfig) -> None:
        super().__init__(config, config.normalize_values)
        self.targets = RunningMoments(rate=RATE)

    def observe_targets(self, targets: tf.Tensor) -> None:
        """Updates the statistics of the `targets` [1, B], which are in the units of the network's outputs."""
        if self.adapts:
            self.targets.observe(targets * self.unit, tf.fill(targets.shape, self.rewards.count.value > 0))

    def follow_targets(self) -> tf.Tensor:
        """Updates the unit, and returns the factor of `move_to`."""
        return self.move_to(tf.where(self.targets.count.value > 0, self.targets.std(self.rewards.mean), self.unit))


class ScaledQ(QNetwork):
    """A Q network whose head is rescaled whenever its unit moves."""

    scale: TargetScale

    def __init__(self, config: DQNConfig, setup: Setup) -> None:
        super().__init__(config, setup, TargetScale(config))

    def rescale(self) -> None:
        """Updates the unit and rescales the head, so no Q value changes. The target network must then be renewed."""
        multiply([*trainable(self.q_head).values(), self.temperature.amount], self.scale.follow_targets())
