"""Brings each channel of an image into the range from 0 to 1, and picks the frames for its statistics."""

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.envs.images import ImageLayout
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.gathering import gather
from seed_rl_lite.networks.normaliser import MAX_OFFSET, Normaliser
from seed_rl_lite.networks.statistics import count, statistic

_CLIP = 100.0  # In standard deviations. A single bright pixel among 84 by 84 dark ones is 84 of them from the mean.
_MEAN, _STD = 0.5, 0.25  # What a standardised channel gets, so that it resembles a bounded one.
_WIDEST = 2.0**24  # Wider bounds, such as those of int32, say nothing about the pixels.
_LEAST_FRAMES = 32
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class PixelScale(Part):
    """Scales each channel of an image by its own bounds, or by its running statistics if it has none.

    Bounds that are equal, or too close together or far apart for float32, count as none.

    Args:
        space: The image's space.
        layout: Its axes.
        normalize: Whether channels without bounds are standardised. If not, they stay as they are.

    Attributes:
        by_channel: 1, or 0 in runs that began with one range for all channels. It is None where that is the same.
        normaliser: The statistics of each channel, or None if none needs them.
    """

    def __init__(self, space: gym.spaces.Box, layout: ImageLayout, normalize: bool) -> None:
        self._layout = layout
        low, high = (np.reshape(x, layout).astype(np.float64) for x in (space.low, space.high))
        low, high = low.min((1, 2)).ravel(), high.max((1, 2)).ravel()
        self._own, self._common = _scaling(low, high), _scaling(low.min(keepdims=True), high.max(keepdims=True))
        with np.errstate(all="ignore"):
            width = high - low
            self._bounded = (width <= _WIDEST) & (width > np.maximum(abs(low) / MAX_OFFSET, 1 / NO_BOUND))
        self.normaliser = Normaliser(low.shape, space.dtype) if normalize and not self._bounded.all() else None
        self.by_channel = statistic(1.0) if self.normaliser or (self._own != self._common).any() else None

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """Returns raw `images` [N, ...] as float32 [N, H, W, C]."""
        images = channels_last(self._layout, images)
        if self.by_channel is None:
            return (tf.cast(images, tf.float32) - float(self._common[0, 0])) * float(self._common[1, 0])
        by_channel = self.by_channel.value > 0
        low, gain = tf.unstack(tf.where(by_channel, self._own, self._common))
        scaled = (tf.cast(images, tf.float32) - low) * gain
        if self.normaliser is None:
            return scaled
        standardised = _MEAN + _STD * self.normaliser.standardised(images, _CLIP)
        return tf.where(by_channel & ~self._bounded, standardised, scaled)

    def observe(self, images: tf.Tensor, real: tf.Tensor) -> None:
        """Updates any statistics from raw `images` [N, ...] where `real` [N] is true."""
        if self.normaliser is not None:
            observe_cells(self.normaliser, self._layout, images, real)


def channels_last(layout: ImageLayout, x: tf.Tensor) -> tf.Tensor:
    """Returns images or grids as [N, H, W, C], with their leading axes merged into N."""
    before, height, width, after = layout
    x = tf.transpose(tf.reshape(x, [-1, before, height * width, after]), [0, 2, 1, 3])
    return tf.reshape(x, [-1, height, width, before * after])


def observe_cells(normaliser: Normaliser, layout: ImageLayout, x: tf.Tensor, real: tf.Tensor) -> None:
    """Updates the statistics of each channel from images or grids `x` [*real.shape, ...]. All cells share them."""
    cells = tf.reshape(channels_last(layout, x), [*real.shape, layout.height * layout.width, -1])
    normaliser.observe(cells, tf.broadcast_to(real[..., None], cells.shape[:-1]))


def sampled_frames(images: tf.Tensor, real: tf.Tensor, phase: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Picks a few frames from all over a batch. Successive frames are much alike, so statistics need no more.

    The multiples of the golden ratio spread the picks evenly, and keep step with no length of episode.

    Args:
        images: [T, B, ...], the frames.
        real: [T, B], the mask that is false on padding.
        phase: A scalar that differs from one batch to the next.

    Returns:
        About as many frames [N, ...] as there are unrolls, and their mask [N].
    """
    total, size = real.shape.num_elements(), max(real.shape[1], _LEAST_FRAMES)
    images, real = tf.reshape(images, [total, *images.shape[2:]]), tf.reshape(real, [total])
    if total <= size:
        return images, real
    turns = (tf.cast(phase, tf.float64) + np.arange(size, dtype=np.float64)) * _GOLDEN_RATIO
    ranks = tf.cast(tf.floor((turns - tf.floor(turns)) * tf.cast(count(real), tf.float64)), tf.float32)
    places = tf.minimum(tf.searchsorted(tf.cumsum(tf.cast(real, tf.float32)), ranks, side="right"), total - 1)
    return gather(images, places), tf.gather(real, places)


def _scaling(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Returns the offsets and the gains, [2, C], that map these bounds to 0 and 1. Without bounds they are 0 and 1."""
    with np.errstate(all="ignore"):
        bounded = (low < high) & (high - low < NO_BOUND)
        return np.stack([np.where(bounded, low, 0), np.where(bounded, 1 / (high - low), 1)]).astype(np.float32)
