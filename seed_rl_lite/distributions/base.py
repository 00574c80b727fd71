"""What every action distribution offers."""

import abc
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.recurrence import float_type


class ParametricDistribution(abc.ABC):
    """A family of distributions over a space. Parameters are [..., param_size], with any leading shape.

    The public methods, which come first, speak of *actions*: members of the space, in its own units.
    Agents work on *draws* instead: one flat float vector, taken before squashing, clipping and rounding.
    A draw's log-probability stays exact where tanh saturates and the action no longer identifies it.
    """

    space: gym.Space
    param_size: int
    draw_size: int
    noise_size: int
    feature_size: int
    log_volume = 0.0  # What stretching [-1, 1] to the action's bounds adds to the entropy.

    def create_dist(self, parameters: Any) -> Any:
        """The TensorFlow Probability distribution over actions."""
        return self.to_tfp(self._checked(parameters))

    def sample(self, parameters: Any, seed: Any = None) -> Any:
        """Random actions. `seed` is two integers; without it, TensorFlow's global generator is used."""
        parameters = self._checked(parameters)
        noise = self.noise(tf.shape(parameters)[:-1], seed)
        return self.to_action(self.draw(without_nan(parameters), tf.cast(noise, parameters.dtype)))

    def mode(self, parameters: Any) -> Any:
        """The greedy actions. For a Box, that is the squashed or clipped mean."""
        return self.to_action(self.greedy(without_nan(self._checked(parameters))))

    def log_prob(self, parameters: Any, actions: Any) -> tf.Tensor:
        return self.action_log_prob(self._checked(parameters), actions)

    def entropy(self, parameters: Any) -> tf.Tensor:
        return self.draw_entropy(self._checked(parameters)) + self.log_volume

    def kl_divergence(self, parameters: Any, other_parameters: Any) -> tf.Tensor:
        """KL(parameters || other_parameters)."""
        parameters = self._checked(parameters)
        return self.kl(parameters, tf.cast(self._checked(other_parameters), parameters.dtype))

    def noise(self, batch_shape: Any, seed: Any = None) -> tf.Tensor:
        """Uniform noise for `draw`, [*batch_shape, noise_size]."""
        shape = tf.concat([batch_shape, [self.noise_size]], axis=0)
        if seed is None:
            return tf.random.uniform(shape)
        return tf.random.stateless_uniform(shape, tf.cast(seed, tf.int32))

    def draw(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Turns uniform noise into a draw, [..., draw_size]; differentiably where it is continuous."""
        return self.perturb(parameters, self.standardize(noise))

    @abc.abstractmethod
    def standardize(self, noise: tf.Tensor) -> tf.Tensor:
        """The half of `draw` that needs no parameters: uniform noise becomes normal, Gumbel or the like."""

    def spread(self, noise: tf.Tensor) -> tf.Tensor:
        """Like `standardize`, but with equal logits, mean 0 and deviation 1, it gives uniform actions."""
        return self.standardize(noise)

    @abc.abstractmethod
    def perturb(self, parameters: tf.Tensor, standard_noise: tf.Tensor) -> tf.Tensor:
        """The other half, in operations that every runtime has."""

    @abc.abstractmethod
    def greedy(self, parameters: tf.Tensor) -> tf.Tensor:
        """The likeliest draw."""

    @abc.abstractmethod
    def draw_log_prob(self, parameters: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """[...], with bounded dimensions measured on [-1, 1]."""

    @abc.abstractmethod
    def draw_entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        """[...], with bounded dimensions measured on [-1, 1]."""

    @abc.abstractmethod
    def kl(self, parameters: tf.Tensor, other: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def to_action(self, draws: tf.Tensor) -> Any: ...

    def to_portable_action(self, draws: tf.Tensor) -> Any:
        """`to_action` without arithmetic in float64, which some runtimes lack. Its dtypes may be other ones."""
        return self.to_action(draws)

    def from_action(self, actions: Any) -> tf.Tensor:
        """Draws that `to_action` turns into these actions, or into the nearest that it can give."""
        raise NotImplementedError

    def describe(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        """For people to read: `probabilities`, or `std`. A Dict or Tuple has none of its own."""
        return {}

    @abc.abstractmethod
    def action_log_prob(self, parameters: tf.Tensor, actions: Any) -> tf.Tensor: ...

    @abc.abstractmethod
    def features(self, draws: tf.Tensor) -> tf.Tensor:
        """The action as a network's input, [..., feature_size]."""

    @abc.abstractmethod
    def roles(self) -> np.ndarray:
        """What each parameter is, [param_size]: "logit", "bit", "mean" or "scale"."""

    def to_tfp(self, parameters: tf.Tensor) -> Any:
        # TFP takes over a second to import, which training never needs to pay.
        from seed_rl_lite.distributions.tfp_view import ActionDistribution

        return ActionDistribution(self, parameters)

    def _checked(self, parameters: Any) -> tf.Tensor:
        dtype = tf.float64 if float_type(parameters) == tf.float64 else tf.float32
        parameters = tf.cast(parameters, dtype)
        if not parameters.shape[-1:].is_compatible_with([self.param_size]):
            raise ValueError(f"parameters must end in a dimension of {self.param_size}, not {parameters.shape}")
        return parameters


def without_nan(parameters: tf.Tensor) -> tf.Tensor:
    """Fails on NaN, where a sampler would pick an arbitrary action. XLA drops the check."""
    check = tf.debugging.Assert(~tf.reduce_any(tf.math.is_nan(parameters)), ["the policy's output holds NaN"])
    with tf.control_dependencies([check]):
        return tf.identity(parameters)


def open_unit(noise: tf.Tensor) -> tf.Tensor:
    """Keeps uniform noise off 0 and 1, where inverse distribution functions are infinite."""
    return tf.clip_by_value(noise, 2.0**-24, 1 - 2.0**-24)


def with_event_shape(flat: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """[..., size] to [..., *shape]."""
    result = tf.reshape(flat, tf.concat([tf.shape(flat)[:-1], tf.constant(shape, tf.int32)], axis=0))
    return tf.ensure_shape(result, flat.shape[:-1].concatenate(shape))


def flat_event(actions: Any, shape: Sequence[int], dtype: tf.DType) -> tf.Tensor:
    """[..., *shape] to [..., size]."""
    actions = tf.cast(actions, dtype)
    batch_shape = tf.shape(actions)[: tf.rank(actions) - len(shape)]
    return tf.reshape(actions, tf.concat([batch_shape, [int(np.prod(shape))]], axis=0))
