"""The interface that every action distribution implements."""

import abc
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.recurrence import float_type


class ParametricDistribution(abc.ABC):
    """A family of distributions over an action space, indexed by a flat vector of parameters.

    Parameters have the shape [..., param_size], with any leading dimensions. The methods from `create_dist` to
    `kl_divergence` work with *actions*, which are members of the space, in its own units. Agents work with *pre-squash
    samples* instead, which the API calls `draws`. Each is one flat float vector, taken before squashing, clipping and
    rounding. Its log-probability stays exact where tanh saturates and the action no longer identifies the sample.

    Attributes:
        space: The action space.
        param_size: The number of parameters that a network must output.
        draw_size: The size of a pre-squash sample.
        noise_size: The number of uniform random numbers that one sample needs.
        feature_size: The size of an action once `features` has encoded it.
        log_volume: The entropy that is added by rescaling [-1, 1] to the bounds of the actions.
    """

    space: gym.Space
    param_size: int
    draw_size: int
    noise_size: int
    feature_size: int
    log_volume = 0.0

    def create_dist(self, parameters: Any) -> Any:
        """Creates the equivalent TensorFlow Probability distribution.

        Args:
            parameters: [..., param_size], the distribution's parameters.

        Returns:
            A distribution over actions, with the batch shape [...].
        """
        return self.to_tfp(self._checked(parameters))

    def sample(self, parameters: Any, seed: Any = None) -> Any:
        """Samples random actions.

        Args:
            parameters: [..., param_size], the distribution's parameters. NaN raises an error, except under XLA.
            seed: Two integers, or None to use TensorFlow's global generator.

        Returns:
            [..., *space.shape], actions within the space. For a Dict or Tuple they are nested like the space.
        """
        parameters = self._checked(parameters)
        noise = self.noise(tf.shape(parameters)[:-1], seed)
        return self.to_action(self.draw(without_nan(parameters), tf.cast(noise, parameters.dtype)))

    def mode(self, parameters: Any) -> Any:
        """Returns the greedy actions. For a Box, these are the squashed or clipped means.

        Args:
            parameters: [..., param_size], the distribution's parameters. NaN raises an error, except under XLA.

        Returns:
            [..., *space.shape], actions within the space. For a Dict or Tuple they are nested like the space.
        """
        return self.to_action(self.greedy(without_nan(self._checked(parameters))))

    def log_prob(self, parameters: Any, actions: Any) -> tf.Tensor:
        """Computes the log-probability of actions.

        As in SEED RL, a squashed action beyond 0.999 or -0.999 gets the mass of that whole tail, spread evenly. A
        clipped action gets the density of the unclipped normal.

        Args:
            parameters: [..., param_size], the distribution's parameters.
            actions: [..., *space.shape], actions in the units of the space, and nested like it.

        Returns:
            [...], the log-probabilities, or the log-densities for a Box.
        """
        return self.action_log_prob(self._checked(parameters), actions)

    def entropy(self, parameters: Any) -> tf.Tensor:
        """Computes the entropy of the distribution over actions.

        A squashed dimension is accurate to 1e-4, and a clipped dimension has the entropy of the unclipped normal.

        Args:
            parameters: [..., param_size], the distribution's parameters.

        Returns:
            [...], the entropy in nats.
        """
        return self.draw_entropy(self._checked(parameters)) + self.log_volume

    def kl_divergence(self, parameters: Any, other_parameters: Any) -> tf.Tensor:
        """Computes the exact KL divergence KL(p || q).

        Args:
            parameters: [..., param_size], the parameters of p.
            other_parameters: [..., param_size], the parameters of q.

        Returns:
            [...], the divergence in nats.
        """
        parameters = self._checked(parameters)
        return self.kl(parameters, tf.cast(self._checked(other_parameters), parameters.dtype))

    def noise(self, batch_shape: Any, seed: Any = None) -> tf.Tensor:
        """Returns uniform noise [*batch_shape, noise_size] for the method `draw`."""
        shape = tf.concat([batch_shape, [self.noise_size]], axis=0)
        if seed is None:
            return tf.random.uniform(shape)
        return tf.random.stateless_uniform(shape, tf.cast(seed, tf.int32))

    def draw(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Turns uniform noise into pre-squash samples [..., draw_size]. Continuous samples are differentiable."""
        return self.perturb(parameters, self.standardize(noise))

    @abc.abstractmethod
    def standardize(self, noise: tf.Tensor) -> tf.Tensor:
        """Turns uniform noise [..., noise_size] into the standard noise for `perturb`, such as normal or Gumbel."""

    def spread(self, noise: tf.Tensor) -> tf.Tensor:
        """Turns uniform noise [..., noise_size] into noise for random exploration, in place of `standardize`.

        With equal logits, a mean of 0 and a standard deviation of 1, `perturb` then gives uniformly distributed
        actions.
        """
        return self.standardize(noise)

    @abc.abstractmethod
    def perturb(self, parameters: tf.Tensor, standard_noise: tf.Tensor) -> tf.Tensor:
        """Turns standard noise into pre-squash samples [..., draw_size], using only operations that can be exported."""

    @abc.abstractmethod
    def greedy(self, parameters: tf.Tensor) -> tf.Tensor:
        """Returns the most likely pre-squash samples [..., draw_size], given parameters [..., param_size]."""

    @abc.abstractmethod
    def draw_log_prob(self, parameters: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Computes the log-probability of pre-squash samples, with bounded actions measured on [-1, 1].

        Args:
            parameters: [..., param_size], the distribution's parameters.
            draws: [..., draw_size], the pre-squash samples.

        Returns:
            [...], the log-probabilities, which include the correction for tanh.
        """

    @abc.abstractmethod
    def draw_entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        """Returns the entropy [...], given parameters [..., param_size], with bounded actions measured on [-1, 1]."""

    @abc.abstractmethod
    def kl(self, parameters: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        """Returns KL(parameters || other) [...], like `kl_divergence` but without checking the inputs."""

    @abc.abstractmethod
    def to_action(self, draws: tf.Tensor) -> Any:
        """Maps pre-squash samples [..., draw_size] to actions [..., *space.shape] within the space."""

    def to_portable_action(self, draws: tf.Tensor) -> Any:
        """Works like `to_action` but avoids float64, which some export formats lack. The result's dtypes may differ."""
        return self.to_action(draws)

    def from_action(self, actions: Any) -> tf.Tensor:
        """Returns pre-squash samples [..., draw_size] that `to_action` maps to `actions`, or as near as it can."""
        raise NotImplementedError

    def describe(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the `probabilities` or the `std`, for inspection. For a Dict or Tuple the result is empty."""
        return {}

    @abc.abstractmethod
    def action_log_prob(self, parameters: tf.Tensor, actions: Any) -> tf.Tensor:
        """Returns the log-probabilities [...] of actions, like `log_prob` but without checking the parameters."""

    @abc.abstractmethod
    def features(self, draws: tf.Tensor) -> tf.Tensor:
        """Encodes pre-squash samples [..., draw_size] as input for a network, [..., feature_size]."""

    @abc.abstractmethod
    def roles(self) -> np.ndarray:
        """Returns the role of each parameter, [param_size]: "logit", "bit", "mean" or "scale"."""

    def to_tfp(self, parameters: tf.Tensor) -> Any:
        """Implements `create_dist`. It imports TFP late, as that takes over a second and training never uses it."""
        from seed_rl_lite.distributions.tfp_view import ActionDistribution

        return ActionDistribution(self, parameters)

    def _checked(self, parameters: Any) -> tf.Tensor:
        dtype = tf.float64 if float_type(parameters) == tf.float64 else tf.float32
        parameters = tf.cast(parameters, dtype)
        if not parameters.shape[-1:].is_compatible_with([self.param_size]):
            raise ValueError(f"parameters must end in a dimension of {self.param_size}, not {parameters.shape}")
        return parameters


def without_nan(parameters: tf.Tensor) -> tf.Tensor:
    """Asserts that no parameter is NaN, for which a sampler would pick an arbitrary action. XLA drops the check."""
    check = tf.debugging.Assert(~tf.reduce_any(tf.math.is_nan(parameters)), ["the policy's output holds NaN"])
    with tf.control_dependencies([check]):
        return tf.identity(parameters)


def open_unit(noise: tf.Tensor) -> tf.Tensor:
    """Keeps uniform noise away from 0 and 1, where inverse cumulative distribution functions are infinite."""
    return tf.clip_by_value(noise, 2.0**-24, 1 - 2.0**-24)


def with_event_shape(flat: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Reshapes [..., size] to [..., *shape]."""
    result = tf.reshape(flat, tf.concat([tf.shape(flat)[:-1], tf.constant(shape, tf.int32)], axis=0))
    return tf.ensure_shape(result, flat.shape[:-1].concatenate(shape))


def flat_event(actions: Any, shape: Sequence[int], dtype: tf.DType) -> tf.Tensor:
    """Reshapes [..., *shape] to [..., size], and casts it to `dtype`."""
    actions = tf.cast(actions, dtype)
    batch_shape = tf.shape(actions)[: tf.rank(actions) - len(shape)]
    return tf.reshape(actions, tf.concat([batch_shape, [int(np.prod(shape))]], axis=0))
