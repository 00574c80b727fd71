"""Standardises values of any magnitude and offset, with statistics that are kept in float32."""

from typing import NamedTuple

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from seed_rl_lite.networks.statistics import RunningMoments, statistic

MAX_OFFSET = 2.0**14  # If values lie this many times their spread from 0, float32 rounds them by 0.1% of that spread.
_MIN_STD = 1e-6  # In the frame's units.
_ORDINARY = (2.0**-12, 2.0**40)  # Values whose spread is in this range keep their own units.
_FLOAT32_EXPONENT, _FLOAT64_EXPONENT = 100, 1000  # A gain is 2 to at most this power, or to minus this power.
_ROUNDING = 4  # An entry counts as constant if it varies by at most this many times its dtype's epsilon.


class Estimate(NamedTuple):
    """Holds the values of a `Normaliser`'s statistics and of their frame."""

    mean: tf.Tensor
    variance: tf.Tensor
    origin: tf.Tensor
    gain: tf.Tensor


class Normaliser(RunningMoments):
    """Tracks the mean and the variance of each entry in a frame of its own, `(x - origin) * gain`.

    The frame is applied before a value is rounded to float32, and it follows the data, so that no square overflows or
    vanishes and no offset erases what varies. For ordinary values the origin is 0 and the gain is 1.

    Args:
        shape: The shape of one value.
        dtype: The dtype of the values.

    Attributes:
        adapts: 1 if the frame follows the data. It is 0 in runs that began without frames.
        needs_float64: 1 if an entry would lose its meaning by being rounded to float32 first, and otherwise 0.
    """

    def __init__(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> None:
        super().__init__(shape)
        self._dtype = np.dtype(dtype)
        wide = self._dtype.itemsize > (4 if self._dtype.kind == "f" else 2)
        self.origin = statistic(0.0, shape, "float64" if wide else "float32")
        self.gain = statistic(1.0, shape, "float64" if self._dtype == np.float64 else "float32")
        self.adapts, self.needs_float64 = statistic(1.0), statistic(0.0)

    def framed(self, x: tf.Tensor) -> tf.Tensor:
        """Returns `x` [..., *shape] in the frame, as float32. Only 64-bit floats or uint64 take float64 arithmetic."""
        exact = tf.int64 if x.dtype in (tf.int32, tf.uint32, tf.int64) else tf.float32
        exact = tf.float64 if x.dtype in (tf.float64, tf.uint64) else exact
        scaled = tf.float64 if x.dtype == tf.float64 else tf.float32
        offsets = tf.cast(x, exact) - tf.cast(self.origin.value, exact)
        return tf.cast(tf.cast(offsets, scaled) * tf.cast(self.gain.value, scaled), tf.float32)

    def standardised(self, x: tf.Tensor, clip: float) -> tf.Tensor:
        """Returns `x` [..., *shape] in standard deviations from the mean, within ±`clip`, or 0 before any data."""
        return tf.clip_by_value((self.framed(x) - self.mean) / self.std(_MIN_STD), -clip, clip) * tf.sign(self.count)

    def observe(self, values: tf.Tensor, real: tf.Tensor) -> None:
        """Updates the frame and the statistics with raw `values` [..., *shape] where `real` [...] is true."""
        before = self.estimate()
        self._move_frame(values, real)
        mean, variance = self.in_frame(before)
        self.mean.assign(tf.where(self.count.value > 0, mean, self.mean))
        self.variance.assign(tf.where(self.count.value > 0, variance, self.variance))
        super().observe(self.framed(values), real)

    def estimate(self) -> Estimate:
        """Returns the current statistics, which later updates do not change."""
        return Estimate(*(tf.identity(x.value) for x in (self.mean, self.variance, self.origin, self.gain)))

    def in_frame(self, earlier: Estimate) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the mean and the variance of an `earlier` estimate, as the current frame expresses them."""
        mean, variance, origin, gain = map(_float64, earlier)
        mean = (origin - _float64(self.origin) + mean / gain) * _float64(self.gain)
        std = tf.sqrt(variance) / gain * _float64(self.gain)
        return tf.cast(mean, tf.float32), tf.cast(tf.square(std), tf.float32)

    def raw_moments(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the mean and the standard deviation in the values' own units, as float64."""
        mean, variance, origin, gain = map(_float64, self.estimate())
        return origin + mean / gain, tf.sqrt(variance) / gain

    def _move_frame(self, values: tf.Tensor, real: tf.Tensor) -> None:
        """Chooses a frame that suits both the new `values` and the statistics so far."""
        values, axes = tf.cast(values, self.origin.dtype), list(range(real.shape.rank))
        mask, (mean, std) = real[(..., *[None] * len(self.mean.shape))], self.raw_moments()
        std = tf.where(self.count.value > 0, std, -np.inf)  # Without data, the range so far is empty.
        low = tf.minimum(_float64(tf.reduce_min(tf.where(mask, values, np.inf), axes)), mean - std)
        high = tf.maximum(_float64(tf.reduce_max(tf.where(mask, values, -np.inf), axes)), mean + std)
        centre, spread = low / 2 + high / 2, high / 2 - low / 2
        shifted = tf.abs(centre) > MAX_OFFSET * spread
        if self._dtype.kind == "f":  # Rounding errors are not amplified, so a constant's magnitude sets its units.
            epsilon = float(np.finfo(self.gain.dtype).eps)
            varies = spread > _ROUNDING * epsilon * tf.abs(centre)
            size = tf.where(varies, spread, tf.abs(centre))
        else:
            varies, size = spread > 0, tf.maximum(spread, 1.0)
            centre = tf.clip_by_value(tf.floor(centre), -(2.0**63), 2.0**63 - 1024)
        # An entry that has always been 0 gets tiny units. Its first change is then clipped, whatever its size.
        exponent = tf.where(size > 0, tf.round(-tf.math.log(size) / np.log(2)), _FLOAT32_EXPONENT)
        exponent = tf.where((size >= _ORDINARY[0]) & (size <= _ORDINARY[1]), tf.zeros_like(size), exponent)
        most = _FLOAT64_EXPONENT if self._dtype == np.float64 else _FLOAT32_EXPONENT
        gain = tf.pow(tf.constant(2, tf.float64), tf.clip_by_value(exponent, -most, most))
        moves = tf.math.is_finite(spread) & (self.adapts.value > 0)
        for variable, value in ((self.origin, tf.where(shifted, centre, 0.0)), (self.gain, gain)):
            variable.assign(tf.where(moves, tf.cast(value, variable.dtype), variable.value))
        if self._dtype == np.float64:
            beyond = tf.reduce_any(moves & ((shifted & varies) | (tf.abs(exponent) > _FLOAT32_EXPONENT)))
            self.needs_float64.assign(tf.where(tf.reduce_any(moves), tf.cast(beyond, tf.float32), self.needs_float64))


def _float64(x: tf.Tensor | keras.Variable) -> tf.Tensor:
    return tf.cast(tf.convert_to_tensor(x), tf.float64)
