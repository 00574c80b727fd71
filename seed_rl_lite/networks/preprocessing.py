"""From observations as the environment gives them to float32 inputs of order 1."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.envs.images import ImageLayout, image_layout
from seed_rl_lite.envs.spaces import Leaf, Spaces
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.config import NetworkConfig
from seed_rl_lite.networks.statistics import RunningMoments

_CLIP = 10.0  # Deviations. A feature that has been constant so far must not swamp the others.
_MIN_STD = 1e-6
_MIN_IMAGE_STD = 0.03  # Of the pixels' range.


class Preprocessor(Part):
    """Images become [N, H, W, C], discrete leaves one-hot, and other Boxes are standardised.

    A leaf whose statistics have seen no data reads as 0, so that its units never reach the network.
    """

    def __init__(self, spaces: Spaces, config: NetworkConfig) -> None:
        self._spaces, self._config = spaces, config
        self.moments = [_moments(leaf.space, config) for leaf in spaces.observation_leaves]

    def transform(self, observation: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Each leaf is [..., *shape]; its leading axes are merged into one."""
        leaves = zip(self._spaces.observation_leaves, self.moments, observation, strict=True)
        return [self._transform(leaf, moments, tf.reshape(x, [-1, *leaf.space.shape])) for leaf, moments, x in leaves]

    def observe(self, observation: Sequence[tf.Tensor], real: tf.Tensor) -> None:
        """Updates the statistics from leaves [T, B, ...]. Nothing else changes them."""
        for leaf, moments, x in zip(self._spaces.observation_leaves, self.moments, observation, strict=True):
            if moments is None:
                continue
            if layout := image_layout(leaf.space):  # Successive frames are much alike, so one row is enough.
                self._fused(functools.partial(_observe_images, moments, leaf.space, layout), x[-1], real[-1:])
            else:
                moments.observe(tf.cast(x, tf.float32), real)

    def _transform(self, leaf: Leaf, moments: RunningMoments | None, x: tf.Tensor) -> tf.Tensor:
        if leaf.choices is not None:
            indices = tf.cast(tf.reshape(x, [-1, len(leaf.choices)]), tf.int64) - np.ravel(leaf.space.start).tolist()
            return tf.concat([tf.one_hot(indices[:, i], int(n)) for i, n in enumerate(leaf.choices)], -1)
        if layout := image_layout(leaf.space):

            def image(x: tf.Tensor, mean: tf.Tensor | float, scale: tf.Tensor | float) -> tf.Tensor:
                dtype = tf.bfloat16 if self._config.mixed_precision else tf.float32
                return tf.cast((_image(leaf.space, layout, x) - mean) * scale, dtype)

            mean, scale = 0.0, 1.0
            if moments is not None:  # One deviation for all pixels, or the rarest would be the loudest.
                mean = tf.convert_to_tensor(moments.mean)
                scale = tf.math.rsqrt(tf.maximum(tf.reduce_mean(moments.variance), _MIN_IMAGE_STD**2))
                scale *= tf.sign(moments.count)
            return self._fused(image, x, mean, scale)
        x = tf.cast(x, tf.float32)
        if moments is None:
            return x
        return tf.clip_by_value((x - moments.mean) / moments.std(_MIN_STD), -_CLIP, _CLIP) * tf.sign(moments.count)

    def _fused(self, function: Callable[..., Any], pixels: tf.Tensor, *others: Any) -> Any:
        """XLA makes one pass over the pixels instead of four. An export, whose batch size is open, stays plain."""
        fuse = self._config.xla != "off" and tf.inside_function() and pixels.shape.is_fully_defined()
        return (tf.function(function, autograph=False, jit_compile=True) if fuse else function)(pixels, *others)


def _observe_images(
    moments: RunningMoments, space: gym.spaces.Box, layout: ImageLayout, x: tf.Tensor, real: tf.Tensor
) -> None:
    moments.observe(_image(space, layout, x)[None], real)


def _moments(space: gym.Space, config: NetworkConfig) -> RunningMoments | None:
    if layout := image_layout(space):
        shape = (layout.height, layout.width, layout.before * layout.after)
        return RunningMoments(shape) if config.normalize_images else None
    return RunningMoments(space.shape) if config.normalize_observations and isinstance(space, gym.spaces.Box) else None


def _image(space: gym.spaces.Box, layout: ImageLayout, x: tf.Tensor) -> tf.Tensor:
    """[N, H, W, C], in [0, 1] if the space is bounded."""
    before, height, width, after = layout
    x = tf.transpose(tf.reshape(x, [-1, before, height * width, after]), [0, 2, 1, 3])
    x = tf.cast(tf.reshape(x, [-1, height, width, before * after]), tf.float32)
    low, high = float(space.low.min()), float(space.high.max())
    return (x - low) * (1 / (high - low)) if 0 < high - low < NO_BOUND else x
