"""The distribution over a Box."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.distributions.base import ParametricDistribution, flat_event, open_unit, with_event_shape

MIN_STD = 1e-3
_TANH_EDGE = 0.999  # As in SEED RL: actions beyond it share the tail's mass evenly.
_ALMOST_ONE = 1 - 1e-6
_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
# The weights and standard deviations of a mixture of three normals, fitted to sech(x)^2 / 2 by least squares.
_SECH_MIXTURE = ((0.3261, 0.57747), (0.564046, 0.922194), (0.109854, 1.459285))
# Numerator and denominator of `_normal_quantile`, highest power first, from a minimax fit with an error of 3e-8.
_QUANTILE_RATIO = (
    (0.445067284, 1.089719667, 1.797710063, 2.185735805, 1.811771986, 1.253314107),
    (0.299745312, 0.131333275, 1.117662038, -0.035380396, 1.0),
)


def deviation(scales: tf.Tensor) -> tf.Tensor:
    """Returns the standard deviations that the scale parameters stand for."""
    return tf.nn.softplus(scales) + MIN_STD


def scale_parameter(std: tf.Tensor | float) -> tf.Tensor:
    """Returns the scale parameter for the standard deviation `std`, or minus infinity if `std` is at most `MIN_STD`."""
    excess = tf.nn.relu(tf.convert_to_tensor(std, dtype_hint=tf.float64) - MIN_STD)
    return tf.cast(excess + tf.math.log(-tf.math.expm1(-excess)), tf.float32)


class Normal(ParametricDistribution):
    """A diagonal normal distribution over a Box, with the parameters `[means, scales]`.

    A dimension with two bounds is squashed by tanh or clipped to [-1, 1], and then rescaled to its bounds. A dimension
    with one bound is centred on that bound and clipped. A dimension whose bounds are equal adds nothing to the
    log-probability, the entropy or the KL divergence.
    """

    def __init__(self, space: gym.spaces.Box, squash: bool) -> None:
        self.space = space
        self._shape = space.shape
        self._low, self._high = space.low.ravel(), space.high.ravel()
        low, high = self._low.astype(np.float64), self._high.astype(np.float64)
        has_low, has_high = low > -NO_BOUND, high < NO_BOUND
        low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
        self._is_integer = not np.issubdtype(self._low.dtype, np.floating)
        self._free = self._low != self._high
        self._bounded = has_low & has_high & self._free
        self._squashed = self._bounded & squash
        self._centre = np.where(has_low & has_high, (low + high) / 2, low + high)
        # With half a unit of margin, an integer action's lowest and highest values get as wide a range as the others.
        self._radius = np.where(self._bounded, (high - low + self._is_integer) / 2, 1.0)
        self.draw_size = self.noise_size = self.feature_size = low.size
        self.param_size = 2 * low.size
        self.log_volume = float(np.log(self._radius).sum())

    def standardize(self, noise: tf.Tensor) -> tf.Tensor:
        return _normal_quantile(open_unit(noise))

    def spread(self, noise: tf.Tensor) -> tf.Tensor:
        noise = open_unit(noise)
        before_tanh = tf.math.log(noise / (1 - noise)) / 2
        return _select(self._squashed, before_tanh, _select(self._bounded, 2 * noise - 1, self.standardize(noise)))

    def perturb(self, parameters: tf.Tensor, standard_noise: tf.Tensor) -> tf.Tensor:
        mean, std = self._moments(parameters)
        return mean + std * standard_noise

    def greedy(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._moments(parameters)[0]

    def draw_log_prob(self, parameters: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        return self._total(self._log_densities(parameters, draws))

    def draw_entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        mean, std = self._moments(parameters)
        entropy = tf.math.log(std) + (0.5 + _HALF_LOG_TAU)
        if self._squashed.any():
            entropy += _select(self._squashed, _mean_log_tanh_slope(mean, std))
        return self._total(entropy)

    def kl(self, parameters: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        (mean, std), (other_mean, other_std) = self._moments(parameters), self._moments(other)
        ratio, shift = std / other_std, (mean - other_mean) / other_std
        return self._total(0.5 * (tf.square(ratio) + tf.square(shift) - 1) - tf.math.log(ratio))

    def to_action(self, draws: tf.Tensor) -> tf.Tensor:
        # float32 holds the bounds of float32 and float16 spaces exactly, so clipping in it is safe.
        dtype = tf.float32 if self.space.dtype in (np.float16, np.float32) else tf.float64
        return with_event_shape(tf.cast(self._stretched(draws, dtype), self.space.dtype), self._shape)

    def to_portable_action(self, draws: tf.Tensor) -> tf.Tensor:
        return with_event_shape(self._stretched(draws, tf.float32), self._shape)

    def from_action(self, actions: Any) -> tf.Tensor:
        unit = (flat_event(actions, self._shape, tf.float64) - self._centre) / self._radius
        before_tanh = tf.atanh(tf.clip_by_value(unit, -_ALMOST_ONE, _ALMOST_ONE))
        clipped = _select(self._bounded, tf.clip_by_value(unit, -1.0, 1.0), unit)
        return tf.cast(_select(self._squashed, before_tanh, clipped), tf.float32)

    def describe(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        radius = (self._radius * self._free).astype(np.float32)
        return {"std": with_event_shape(self._moments(parameters)[1] * radius, self._shape)}

    def action_log_prob(self, parameters: tf.Tensor, actions: Any) -> tf.Tensor:
        dtype = parameters.dtype
        unit = flat_event(actions, self._shape, dtype) - tf.constant(self._centre, dtype)
        unit /= tf.constant(self._radius, dtype)
        draws = _select(self._squashed, tf.atanh(tf.clip_by_value(unit, -_TANH_EDGE, _TANH_EDGE)), unit)
        densities = self._log_densities(parameters, draws)
        if self._squashed.any():
            import tensorflow_probability as tfp

            mean, std = self._moments(parameters)
            outward = tfp.distributions.Normal(tf.sign(unit) * mean, std)
            tail = outward.log_survival_function(math.atanh(_TANH_EDGE)) - math.log(1 - _TANH_EDGE)
            densities = tf.where((tf.abs(unit) >= _TANH_EDGE) & self._squashed, tail, densities)
        return self._total(densities) - self.log_volume

    def features(self, draws: tf.Tensor) -> tf.Tensor:
        clipped = _select(self._bounded, tf.clip_by_value(draws, -1.0, 1.0), draws)
        return _select(self._squashed, tf.tanh(draws), clipped)

    def roles(self) -> np.ndarray:
        return np.repeat(["mean", "scale"], self.draw_size)

    def _stretched(self, draws: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        unit = tf.cast(self.features(draws), dtype)
        actions = tf.constant(self._centre, dtype) + tf.constant(self._radius, dtype) * unit
        actions = tf.round(actions) if self._is_integer else actions
        largest = NO_BOUND if self._is_integer else min(float(tf.as_dtype(self.space.dtype).max), float(dtype.max))
        exact = np.clip(np.array([self._low, self._high], np.float64), -largest, largest)
        bounds = exact.astype(dtype.as_numpy_dtype)
        outside = (bounds < exact[0]) | (bounds > exact[1])  # Rounding to `dtype` may have widened the bounds.
        low, high = np.where(outside, np.nextafter(bounds, bounds[::-1]), bounds)
        return tf.clip_by_value(actions, tf.constant(low, dtype), tf.constant(high, dtype))

    def _moments(self, parameters: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        means, scales = tf.split(parameters, 2, -1)
        return means, deviation(scales)

    def _log_densities(self, parameters: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        mean, std = self._moments(parameters)
        normal = -0.5 * tf.square((draws - mean) / std) - tf.math.log(std) - _HALF_LOG_TAU
        return _select(self._squashed, normal - _log_tanh_slope(draws), normal)

    def _total(self, per_dimension: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(_select(self._free, per_dimension), -1)


def _normal_quantile(p: tf.Tensor) -> tf.Tensor:
    """Computes `tf.math.ndtri` for p in [2^-24, 1 - 2^-24], with operations that all export formats have."""
    depth = tf.sqrt(8 - tf.math.log(4 * p * (1 - p))) - math.sqrt(8)
    above, below = (tf.math.polyval(list(coefficients), depth) for coefficients in _QUANTILE_RATIO)
    return (2 * p - 1) * above / below


def _log_tanh_slope(x: tf.Tensor) -> tf.Tensor:
    """Returns log(1 - tanh(x)^2), in a form that is finite for any x."""
    return 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))


def _mean_log_tanh_slope(mean: tf.Tensor, std: tf.Tensor) -> tf.Tensor:
    """Returns E[log(1 - tanh(x)^2)] for a normally distributed x, to within 1e-4 and without sampling.

    The slope is sech(x)^2, and log(2 cosh(x)) = E|x + y| where y has the density sech(y)^2 / 2. With y as a
    mixture of normals, each term is the mean of a folded normal.
    """
    mean_log_cosh = -math.log(2)
    for weight, spread in _SECH_MIXTURE:
        width = tf.sqrt(2 * (tf.square(std) + spread**2))
        z = mean / width
        mean_log_cosh += weight * (width / math.sqrt(math.pi) * tf.exp(-tf.square(z)) + mean * tf.math.erf(z))
    return -2 * mean_log_cosh


def _select(dimensions: np.ndarray, chosen: tf.Tensor, others: tf.Tensor | None = None) -> tf.Tensor:
    """Returns `chosen` in the masked `dimensions` and `others` (or 0) elsewhere. A uniform mask needs no `tf.where`."""
    if dimensions.all():
        return chosen
    if others is not None and not dimensions.any():
        return others
    return tf.where(dimensions, chosen, tf.zeros_like(chosen) if others is None else others)
