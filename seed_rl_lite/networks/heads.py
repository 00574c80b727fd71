"""Output layers for distribution parameters, state values and action values."""

import contextlib
from collections.abc import Iterator

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.distributions.continuous import scale_parameter
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.layers import dense
from seed_rl_lite.networks.sets import ItemFeatures, on_rows
from seed_rl_lite.networks.statistics import RunningMoments, masked_mean, statistic
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

_POPART_RATE = 0.01
_POPART_MIN_STD = 1e-2  # As a fraction of `ValueHead.reward_size`.


def neutral_parameters(distribution: ParametricDistribution, std: float) -> np.ndarray:
    """Returns the parameters [param_size] for equal logits, zero means and the standard deviation `std`."""
    with tf.init_scope():
        return np.where(distribution.roles() == "scale", scale_parameter(std), 0).astype(np.float32)


class PolicyHead(Part):
    """Maps features [..., F] to distribution parameters [..., param_size].

    The initial policy barely depends on the observation, which Andrychowicz et al. (2021) found to matter most.
    """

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
        """Keeps the updates inside this context from lowering a standard deviation's bias below that for `least`.

        A bias that was already lower is not raised, but it cannot fall further.
        """
        floor = tf.minimum(self.bias, scale_parameter(least))
        yield
        self.widen(floor)


class ItemPolicyHead(PolicyHead):
    """Gives each item of `--action_set` a logit, with the same weights for all."""

    def __init__(self, layout: ItemFeatures) -> None:
        super().__init__(get_parametric_distribution_for_action_space(gym.spaces.Discrete(1)), 1.0, False)
        self._layout = layout

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return on_rows(self.projection, self._layout.split(features)[1].rows)[..., 0]


class ValueHead(Part):
    """Predicts state values, normalised by PopArt's running mean and standard deviation (van Hasselt et al., 2016).

    The first batch with a nonzero reward initialises these statistics, so that learning does not depend on the scale of
    the rewards.
    """

    def __init__(self) -> None:
        self.projection = dense(1, gain=1.0)
        self.moments = RunningMoments(rate=_POPART_RATE)
        self.reward_size = statistic(0.0)  # The mean magnitude of the first nonzero rewards, or 0 until then.

    @property
    def std(self) -> tf.Tensor:
        return self.moments.std(_POPART_MIN_STD * self.reward_size)

    def std_after(self, targets: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        """Returns the standard deviation that `adapt` would reach with these `targets` [T, B]."""
        return tf.sqrt(self.moments.joined(targets, real)[1])

    def prime(self, rewards: tf.Tensor, returns: tf.Tensor, real: tf.Tensor) -> None:
        """Initialises the statistics from `rewards` and `returns` [T, B]. Call it while `reward_size` is 0.

        Unlike `adapt`, it does not preserve the predicted values, because they are still arbitrary.
        """
        self.reward_size.assign(masked_mean(tf.abs(rewards), real & (rewards != 0)))
        self.moments.observe(returns, real & (self.reward_size.value > 0))

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """Maps features [..., F] to values [...], in the units of the rewards."""
        return tf.squeeze(self.projection(features), -1) * self.std + self.moments.mean

    def adapt(self, targets: tf.Tensor, real: tf.Tensor) -> None:
        """Moves the statistics towards `targets` [T, B], and rescales the layer to preserve its predictions."""
        old_mean, old_std = tf.identity(self.moments.mean), self.std
        self.moments.observe(targets, real & (self.reward_size.value > 0))
        kernel, bias = self.projection.kernel, self.projection.bias
        kernel.assign(kernel * (old_std / self.std))
        bias.assign((bias * old_std + old_mean - self.moments.mean) / self.std)


class ActionValueHead(Part):
    """Maps features [..., F] to action values [..., actions, atoms], optionally with dueling (Wang et al., 2016)."""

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


class ItemValueHead(ActionValueHead):
    """Gives each item of `--action_set` its action values, with the same weights for all."""

    def __init__(self, layout: ItemFeatures, atoms: int, dueling: bool) -> None:
        super().__init__(1, atoms, dueling)
        self._layout = layout

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        whole, (rows, present) = self._layout.split(tf.reshape(features, [-1, features.shape[-1]]))
        values = on_rows(self.advantage, rows)
        if self.value is not None:
            values *= present
            mean = tf.reduce_sum(values, 1) / tf.maximum(tf.reduce_sum(present, 1), 1.0)
            values += (self.value(whole) - mean)[:, None]
        return tf.reshape(values, [-1, *features.shape[1:-1], self._layout.actions, self._atoms])
