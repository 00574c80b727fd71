"""Distributions over Discrete, MultiDiscrete and MultiBinary spaces. A logit of -inf is never sampled."""

from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution, flat_event, open_unit, with_event_shape


class Categorical(ParametricDistribution):
    """A product of independent softmaxes, one for each entry of the action. A pre-squash sample holds the indices."""

    def __init__(self, space: gym.spaces.Discrete | gym.spaces.MultiDiscrete) -> None:
        self.space = space
        self._shape = space.shape or ()
        self._sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec).tolist()
        self._starts = np.ravel(space.start).astype(np.int64)
        self.param_size = self.noise_size = self.feature_size = sum(self._sizes)
        self.draw_size = len(self._sizes)

    def standardize(self, noise: tf.Tensor) -> tf.Tensor:
        noise = open_unit(noise)  # The maximum changes nothing, unless a runtime's logarithm is inexact near 1.
        return -tf.math.log(tf.maximum(-tf.math.log(noise), 1 - noise))

    def perturb(self, parameters: tf.Tensor, standard_noise: tf.Tensor) -> tf.Tensor:
        return self.greedy(parameters + standard_noise)  # Gumbel-max

    def greedy(self, parameters: tf.Tensor) -> tf.Tensor:
        best = [tf.argmax(logits, -1, tf.int32) for logits in tf.split(parameters, self._sizes, -1)]
        return tf.cast(tf.stack(best, -1), parameters.dtype)

    def draw_log_prob(self, parameters: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        log_probs = self._log_softmax(parameters)
        return tf.reduce_sum(tf.where(self.features(draws) > 0, log_probs, tf.zeros_like(log_probs)), -1)

    def draw_entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        log_probs = self._log_softmax(parameters)
        return -_expectation(log_probs, log_probs)

    def kl(self, parameters: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        log_probs = self._log_softmax(parameters)
        return _expectation(log_probs, log_probs - self._log_softmax(other))

    def to_action(self, draws: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.to_portable_action(draws), self.space.dtype)

    def to_portable_action(self, draws: tf.Tensor) -> tf.Tensor:
        return with_event_shape(tf.cast(draws, tf.int64) + self._starts, self._shape)

    def from_action(self, actions: Any) -> tf.Tensor:
        return tf.cast(flat_event(actions, self._shape, tf.int64) - self._starts, tf.float32)

    def describe(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"probabilities": tf.exp(self._log_softmax(parameters))}

    def action_log_prob(self, parameters: tf.Tensor, actions: Any) -> tf.Tensor:
        indices = flat_event(actions, self._shape, tf.int64) - self._starts
        inside = tf.reduce_all((indices >= 0) & (indices < self._sizes), -1)
        log_probs = self.draw_log_prob(parameters, tf.cast(indices, parameters.dtype))
        return tf.where(inside, log_probs, tf.constant(-np.inf, parameters.dtype))

    def features(self, draws: tf.Tensor) -> tf.Tensor:
        indices = tf.unstack(tf.cast(draws, tf.int32), self.draw_size, -1)
        return tf.concat([tf.one_hot(i, size) for i, size in zip(indices, self._sizes, strict=True)], -1)

    def roles(self) -> np.ndarray:
        return np.full(self.param_size, "logit")

    def to_tfp(self, parameters: tf.Tensor) -> Any:
        if self._shape or self._starts.any():
            return super().to_tfp(parameters)
        import tensorflow_probability as tfp

        return tfp.distributions.Categorical(logits=parameters, dtype=tf.as_dtype(self.space.dtype))

    def _log_softmax(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.concat([tf.nn.log_softmax(logits) for logits in tf.split(parameters, self._sizes, -1)], -1)


class Bernoulli(ParametricDistribution):
    """A product of independent Bernoulli distributions, with one logit for each bit of the action."""

    def __init__(self, space: gym.spaces.MultiBinary) -> None:
        self.space = space
        self._shape = space.shape
        self.param_size = self.draw_size = self.noise_size = self.feature_size = int(np.prod(space.shape))

    def standardize(self, noise: tf.Tensor) -> tf.Tensor:
        return noise

    def perturb(self, parameters: tf.Tensor, standard_noise: tf.Tensor) -> tf.Tensor:
        return tf.cast(standard_noise < tf.sigmoid(parameters), parameters.dtype)

    def greedy(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.cast(parameters > 0, parameters.dtype)

    def draw_log_prob(self, parameters: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.math.log_sigmoid(tf.where(draws > 0, parameters, -parameters)), -1)

    def draw_entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        log_probs = self._both_outcomes(parameters)
        return -_expectation(log_probs, log_probs)

    def kl(self, parameters: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        log_probs = self._both_outcomes(parameters)
        return _expectation(log_probs, log_probs - self._both_outcomes(other))

    def to_action(self, draws: tf.Tensor) -> tf.Tensor:
        return with_event_shape(tf.cast(draws, self.space.dtype), self._shape)

    def from_action(self, actions: Any) -> tf.Tensor:
        return flat_event(actions, self._shape, tf.float32)

    def describe(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"probabilities": with_event_shape(tf.sigmoid(parameters), self._shape)}

    def action_log_prob(self, parameters: tf.Tensor, actions: Any) -> tf.Tensor:
        return self.draw_log_prob(parameters, flat_event(actions, self._shape, parameters.dtype))

    def features(self, draws: tf.Tensor) -> tf.Tensor:
        return draws

    def roles(self) -> np.ndarray:
        return np.full(self.param_size, "bit")

    def to_tfp(self, parameters: tf.Tensor) -> Any:
        import tensorflow_probability as tfp

        logits = with_event_shape(parameters, self._shape)
        bits = tfp.distributions.Bernoulli(logits=logits, dtype=tf.as_dtype(self.space.dtype))
        return tfp.distributions.Independent(bits, len(self._shape))

    def _both_outcomes(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.math.log_sigmoid(tf.concat([parameters, -parameters], -1))


def _expectation(log_probs: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Sums probability * value over the last axis. An outcome of probability 0 adds 0, whatever its value."""
    probs = tf.exp(log_probs)
    return tf.reduce_sum(probs * tf.where(probs > 0, values, tf.zeros_like(values)), -1)
