"""The last layers: distribution parameters, state values and action values."""

import contextlib
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.distributions.continuous import scale_parameter
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.encoders import dense
from seed_rl_lite.networks.statistics import RunningMoments, masked_mean, statistic

_POPART_RATE = 0.01
_POPART_MIN_STD = 1e-2  # Of the size of a reward.


def neutral_parameters(distribution: ParametricDistribution, std: float) -> np.ndarray:
    """Equal logits, zero means, and deviation `std`."""
    with tf.init_scope():
        return np.where(distribution.roles() == "scale", scale_parameter(std), 0).astype(np.float32)


class PolicyHead(Part):
    """Starts all but blind to the observation, which Andrychowicz et al., 2021 found to matter most."""

    def __init__(self, distribution: ParametricDistribution, initial_std: float, state_dependent_std: bool) -> None:
        self._is_scale = distribution.roles() == "scale"
        self._follows_state = (~self._is_scale | state_dependent_std).astype(np.float32)
        self.projection = dense(distribution.param_size, gain=0.01, use_bias=False)
        self.bias = keras.Variable(neutral_parameters(distribution, initial_std), dtype="float32")

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return self.projection(features) * self._follows_state + self.bias

    def widen(self, least: tf.Tensor) -> None:
        """Raises the bias of each scale parameter to `least`, a scalar or [param_size]."""
        self.bias.assign(tf.where(self._is_scale, tf.maximum(self.bias, least), self.bias))

    @contextlib.contextmanager
    def keeping_std(self, least: tf.Tensor) -> Iterator[None]:
        """Undoes what is learned within, as far as it takes a deviation under `least`. One that was lower stays."""
        floor = tf.minimum(self.bias, scale_parameter(least))
        yield
        self.widen(floor)


class ValueHead(Part):
    """Predicts values in units of `mean` and `std`, which PopArt (van Hasselt et al., 2016) adapts.

    The first batch with a reward sets those units, so that nothing depends on the units of the rewards.
    """

    def __init__(self) -> None:
        self.projection = dense(1, gain=1.0)
        self.moments = RunningMoments(rate=_POPART_RATE)
        self.reward_size = statistic(0.0)  # 0 until there has been a reward.

    @property
    def std(self) -> tf.Tensor:
        return self.moments.std(_POPART_MIN_STD * self.reward_size)

    def std_after(self, targets: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        """The deviation that `adapt` will come to."""
        return tf.sqrt(self.moments.joined(targets, real)[1])

    def prime(self, rewards: tf.Tensor, returns: tf.Tensor, real: tf.Tensor) -> None:
        """While `reward_size` is 0. The values are still arbitrary, so they change along with their units."""
        self.reward_size.assign(masked_mean(tf.abs(rewards), real & (rewards != 0)))
        self.moments.observe(returns, real & (self.reward_size.value > 0))

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """[..., F] to values [...], in the units of the rewards."""
        return tf.squeeze(self.projection(features), -1) * self.std + self.moments.mean

    def adapt(self, targets: tf.Tensor, real: tf.Tensor) -> None:
        """Moves the statistics towards `targets`, and the layer so that no value changes."""
        old_mean, old_std = tf.identity(self.moments.mean), self.std
        self.moments.observe(targets, real & (self.reward_size.value > 0))
        kernel, bias = self.projection.kernel, self.projection.bias
        kernel.assign(kernel * (old_std / self.std))
        bias.assign((bias * old_std + old_mean - self.moments.mean) / self.std)


class ActionValueHead(Part):
    """[..., F] to [..., actions, atoms], optionally dueling (Wang et al., 2016)."""

    def __init__(self, actions: int, atoms: int, dueling: bool) -> None:
        self._actions, self._atoms = actions, atoms
        self.advantage = dense(actions * atoms, gain=0.1)
        self.value = dense(atoms, gain=0.1) if dueling else None

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        shape = tf.concat([tf.shape(features)[:-1], [self._actions, self._atoms]], 0)
        advantages = tf.reshape(self.advantage(features), shape)
        if self.value is None:
            return advantages
        return self.value(features)[..., None, :] + advantages - tf.reduce_mean(advantages, -2, keepdims=True)
