"""Converts raw observations to float32 network inputs with a magnitude of about 1."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.envs.images import ImageLayout, grid_layout, image_layout
from seed_rl_lite.envs.spaces import Leaf, Spaces
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.policy import History
from seed_rl_lite.networks.statistics import RunningMoments, Scalar

_CLIP = 10.0  # In standard deviations. A feature that has been constant so far must not swamp the others.
_MIN_STD = 1e-6
_MIN_IMAGE_STD = 0.03  # As a fraction of the pixels' range.
_MAX_GAIN = 32.0
_LATENT = "latent/{}"


class Preprocessor(Part):
    """Turns images into [N, H, W, C] or an add-on's encoding, discrete leaves into one-hots, and standardises Boxes.

    A leaf whose normaliser has seen no data becomes 0, so that unscaled values never reach the network.

    With `amplify`, a one-hot vector of size n is multiplied by √n. Its entries then have a mean square of 1, like
    standardised inputs. Without that, the states of a large space would all look alike to an untrained network.
    """

    def __init__(self, spaces: Spaces, config: RuntimeConfig, amplify: bool = False) -> None:
        self._spaces, self._config = spaces, config
        discrete = any(leaf.choices is not None for leaf in spaces.observation_leaves)
        self.amplified = Scalar(float(amplify and config.normalize_observations)) if discrete else None
        self.moments = [_moments(leaf, config) for leaf in spaces.observation_leaves]
        layouts = enumerate(image_layout(leaf.space) for leaf in spaces.observation_leaves)
        # An add-on trains these image encoders, keyed by leaf. Each returns a list whose first entry is the encoding.
        make = config.image_encoder()
        self.latents = {i: make(layout) for i, layout in layouts if layout and make}

    def transform(
        self, observation: Sequence[tf.Tensor], columns: Mapping[str, tf.Tensor] = MappingProxyType({})
    ) -> list[tf.Tensor]:
        """Returns the network input [N, ...] for each leaf [..., *shape], whose leading axes are merged into N.

        If `columns` holds a leaf's encoding from `encoded`, that encoding is reused.
        """
        inputs = []
        for index, x in enumerate(observation):
            if (name := _LATENT.format(index)) in columns:
                inputs.append(tf.reshape(columns[name], [-1, columns[name].shape[-1]]))
            else:
                x = self.standardised(index, x)
                inputs.append(tf.stop_gradient(self.latents[index](x)[0]) if index in self.latents else x)
        return inputs

    def encoded(self, history: History) -> dict[str, tf.Tensor]:
        """Returns a column [T, B, size] with the encoding of each image leaf that an add-on encodes."""
        inputs = self.transform(history.observation) if self.latents else []
        return {_LATENT.format(i): tf.reshape(inputs[i], [*history.done.shape, -1]) for i in self.latents}

    def standardised(self, index: int, x: tf.Tensor) -> tf.Tensor:
        """Returns leaf `index` preprocessed to [N, ...], without applying an add-on's encoder."""
        return self._transform(index, tf.reshape(x, [-1, *self._spaces.observation_leaves[index].space.shape]))

    def pixel_units(self, index: int) -> tuple[tf.Tensor | float, tf.Tensor | float]:
        """Returns the mean and the scale that standardise image leaf `index`, as `(image - mean) * scale`."""
        if (moments := self.moments[index]) is None:
            return 0.0, 1.0
        # All pixels share one standard deviation. Otherwise, those that rarely change would be amplified the most.
        scale = tf.math.rsqrt(tf.maximum(tf.reduce_mean(moments.variance), _MIN_IMAGE_STD**2))
        return tf.convert_to_tensor(moments.mean), scale * tf.sign(moments.count)

    def observe(self, observation: Sequence[tf.Tensor], real: tf.Tensor) -> None:
        """Updates the statistics from leaves [T, B, ...]. Nothing else changes them."""
        for leaf, moments, x in zip(self._spaces.observation_leaves, self.moments, observation, strict=True):
            if moments is None:
                continue
            if grid := grid_layout(self._config, leaf):  # All cells share statistics, as they share a kernel.
                cells = tf.reshape(_channels_last(grid, x), [*real.shape, grid.height * grid.width, -1])
                moments.observe(cells, tf.broadcast_to(real[..., None], cells.shape[:-1]))
            elif layout := image_layout(leaf.space):  # Successive frames are much alike, so one row is enough.
                self._fused(functools.partial(_observe_images, moments, leaf.space, layout), x[-1], real[-1:])
            else:
                moments.observe(tf.cast(x, tf.float32), real)

    def _transform(self, index: int, x: tf.Tensor) -> tf.Tensor:
        leaf, moments = self._spaces.observation_leaves[index], self.moments[index]
        if leaf.choices is not None:
            indices = tf.cast(tf.reshape(x, [-1, len(leaf.choices)]), tf.int64) - np.ravel(leaf.space.start).tolist()
            one_hots = tf.concat([tf.one_hot(indices[:, i], int(n)) for i, n in enumerate(leaf.choices)], -1)
            gains = np.minimum(np.sqrt(np.repeat(leaf.choices, leaf.choices)), _MAX_GAIN).astype(np.float32)
            return one_hots if self.amplified is None else one_hots * (1 + self.amplified.amount * (gains - 1))
        if grid := grid_layout(self._config, leaf):
            x = _channels_last(grid, x)
        elif layout := image_layout(leaf.space):

            def image(x: tf.Tensor, mean: tf.Tensor | float, scale: tf.Tensor | float) -> tf.Tensor:
                dtype = tf.bfloat16 if self._config.mixed_precision else tf.float32
                return tf.cast((_image(leaf.space, layout, x) - mean) * scale, dtype)

            return self._fused(image, x, *self.pixel_units(index))
        x = tf.cast(x, tf.float32)
        if moments is None:
            return x
        return tf.clip_by_value((x - moments.mean) / moments.std(_MIN_STD), -_CLIP, _CLIP) * tf.sign(moments.count)

    def _fused(self, function: Callable[..., Any], pixels: tf.Tensor, *others: Any) -> Any:
        """Calls `function` under XLA, which reads the pixels once instead of four times.

        An export has an unknown batch size, and calls it without XLA.
        """
        fuse = self._config.xla != "off" and tf.inside_function() and pixels.shape.is_fully_defined()
        return (tf.function(function, autograph=False, jit_compile=True) if fuse else function)(pixels, *others)


def _observe_images(
    moments: RunningMoments, space: gym.spaces.Box, layout: ImageLayout, x: tf.Tensor, real: tf.Tensor
) -> None:
    moments.observe(_image(space, layout, x)[None], real)


def _moments(leaf: Leaf, config: RuntimeConfig) -> RunningMoments | None:
    space = leaf.space
    if grid := grid_layout(config, leaf):
        return RunningMoments((grid.before * grid.after,)) if config.normalize_observations else None
    if layout := image_layout(space):
        shape = (layout.height, layout.width, layout.before * layout.after)
        return RunningMoments(shape) if config.normalize_images else None
    return RunningMoments(space.shape) if config.normalize_observations and isinstance(space, gym.spaces.Box) else None


def _image(space: gym.spaces.Box, layout: ImageLayout, x: tf.Tensor) -> tf.Tensor:
    """Returns the images as [N, H, W, C], scaled to [0, 1] if the space is bounded."""
    x = _channels_last(layout, x)
    low, high = float(space.low.min()), float(space.high.max())
    return (x - low) * (1 / (high - low)) if 0 < high - low < NO_BOUND else x


def _channels_last(layout: ImageLayout, x: tf.Tensor) -> tf.Tensor:
    before, height, width, after = layout
    x = tf.transpose(tf.reshape(x, [-1, before, height * width, after]), [0, 2, 1, 3])
    return tf.cast(tf.reshape(x, [-1, height, width, before * after]), tf.float32)
