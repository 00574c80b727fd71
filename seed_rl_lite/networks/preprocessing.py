"""Converts raw observations to float32 network inputs with a magnitude of about 1."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.images import ImageLayout, grid_layout, layout_of
from seed_rl_lite.envs.spaces import Leaf, Spaces
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.normaliser import Normaliser
from seed_rl_lite.networks.pixels import PixelScale, channels_last, observe_cells, sampled_frames
from seed_rl_lite.networks.policy import History
from seed_rl_lite.networks.statistics import RunningMoments, Scalar

_CLIP = 10.0  # In standard deviations. A feature that has been constant so far must not swamp the others.
_MIN_IMAGE_STD = 0.03  # As a fraction of the pixels' range.
_MAX_GAIN = 32.0
_LATENT = "latent/{}"


class Preprocessor(Part):
    """Turns images into [N, H, W, C] or an add-on's encoding, discrete leaves into one-hots, and standardises Boxes.

    A leaf whose normaliser has seen no data becomes 0, so that unscaled values never reach the network. The items
    of a set share their statistics, and its padding becomes 0. A graph's links become one-hots, [N, E, 2, S].

    With `amplify`, a one-hot vector of size n is multiplied by √n. Its entries then have a mean square of 1, like
    standardised inputs. Without that, the states of a large space would all look alike to an untrained network.
    """

    def __init__(self, spaces: Spaces, config: RuntimeConfig, amplify: bool = False) -> None:
        self._spaces, self._config = spaces, config
        discrete = any(leaf.choices is not None for leaf in spaces.observation_leaves)
        self.amplified = Scalar(float(amplify and config.normalize_observations)) if discrete else None
        leaves = spaces.observation_leaves
        self._presence = {i: at for each in spaces.sets for i, at in each.presence().items()}
        self._links = {each.links: leaves[each.present].space.shape[0] for each in spaces.sets if each.links}
        self._layouts = [layout_of(config, leaf) for leaf in leaves]
        images = {i: layout for i, layout in enumerate(self._layouts) if layout and not grid_layout(config, leaves[i])}
        self.scales = {i: PixelScale(leaves[i].space, x, config.normalize_observations) for i, x in images.items()}
        self.moments = [self._new_moments(index) for index in range(len(leaves))]
        # An add-on trains these image encoders, keyed by leaf. Each returns a list whose first entry is the encoding.
        make = config.image_encoder()
        self.latents = {i: make(layout) for i, layout in images.items() if make}

    @property
    def statistics(self) -> list[RunningMoments]:
        """Returns all the running statistics."""
        return [x for x in (*self.moments, *(scale.normaliser for scale in self.scales.values())) if x is not None]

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
            elif index in self._presence:
                inputs.append(self._items(index, x, observation[self._presence[index]]))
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
        leaf = self._spaces.observation_leaves[index]
        return self._transform(index, tf.reshape(x, [-1, *leaf.space.shape]), leaf)

    def pixel_units(self, index: int) -> tuple[tf.Tensor | float, tf.Tensor | float]:
        """Returns the mean and the scale that standardise image leaf `index`, as `(image - mean) * scale`."""
        if (moments := self.moments[index]) is None:
            return 0.0, 1.0
        # All pixels share one standard deviation. Otherwise, those that rarely change would be amplified the most.
        scale = tf.math.rsqrt(tf.maximum(tf.reduce_mean(moments.variance), _MIN_IMAGE_STD**2))
        return tf.convert_to_tensor(moments.mean), scale * tf.sign(moments.count)

    def observe(self, observation: Sequence[tf.Tensor], real: tf.Tensor) -> None:
        """Updates the statistics from leaves [T, B, ...]. Nothing else changes them."""
        for index, (layout, moments, x) in enumerate(zip(self._layouts, self.moments, observation, strict=True)):
            if scale := self.scales.get(index):
                if counter := moments or scale.normaliser:
                    frames = sampled_frames(x, real, counter.count.value)
                    self._fused(functools.partial(_observe_images, scale, moments), *frames)
            elif isinstance(moments, Normaliser) and layout:  # All cells share statistics, as they share a kernel.
                observe_cells(moments, layout, x, real)
            elif moments is not None and index in self._presence:
                moments.observe(x, real[..., None] & (tf.cast(observation[self._presence[index]], tf.float32) > 0))
            elif moments is not None:
                moments.observe(x, real)

    def _items(self, index: int, x: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        """Returns a leaf of a set preprocessed item by item, as [N, S, ...], with 0 on padding."""
        leaf = self._spaces.observation_leaves[index]
        size, *shape = leaf.space.shape
        if index in self._links:
            rows = tf.one_hot(tf.reshape(tf.cast(x, tf.int32), [-1, 2]), self._links[index])
        else:
            rows = self._transform(index, tf.reshape(x, [-1, *shape]), leaf.item)
        is_real = tf.reshape(tf.cast(present, tf.float32), [-1, *[1] * (rows.shape.rank - 1)]) > 0
        return tf.reshape(tf.where(is_real, rows, 0.0), [-1, size, *rows.shape[1:]])

    def _new_moments(self, index: int) -> RunningMoments | None:
        leaf, layout = self._spaces.observation_leaves[index], self._layouts[index]
        if leaf.by_item and (index not in self._presence or index in self._links):
            return None
        space = leaf.item.space if leaf.by_item else leaf.space
        if layout and index in self.scales:
            return RunningMoments(_shape(layout)) if self._config.normalize_images else None
        wanted = self._config.normalize_observations and (layout or isinstance(space, gym.spaces.Box))
        return Normaliser(_shape(layout)[2:] if layout else space.shape, space.dtype) if wanted else None

    def _transform(self, index: int, x: tf.Tensor, leaf: Leaf) -> tf.Tensor:
        moments = self.moments[index]
        if leaf.choices is not None:
            indices = tf.cast(tf.reshape(x, [-1, len(leaf.choices)]), tf.int64) - np.ravel(leaf.space.start).tolist()
            one_hots = tf.concat([tf.one_hot(indices[:, i], int(n)) for i, n in enumerate(leaf.choices)], -1)
            gains = np.minimum(np.sqrt(np.repeat(leaf.choices, leaf.choices)), _MAX_GAIN).astype(np.float32)
            return one_hots if self.amplified is None else one_hots * (1 + self.amplified.amount * (gains - 1))
        if index in self.scales:

            def image(x: tf.Tensor, mean: tf.Tensor | float, scale: tf.Tensor | float) -> tf.Tensor:
                dtype = tf.bfloat16 if self._config.mixed_precision else tf.float32
                return tf.cast((self.scales[index](x) - mean) * scale, dtype)

            # XLA cannot read the scale's variables from another device.
            run = image if self.scales[index].weights else functools.partial(self._fused, image)
            return run(x, *self.pixel_units(index))
        x = channels_last(layout, x) if (layout := self._layouts[index]) else x
        return moments.standardised(x, _CLIP) if isinstance(moments, Normaliser) else tf.cast(x, tf.float32)

    def _fused(self, function: Callable[..., Any], pixels: tf.Tensor, *others: Any) -> Any:
        """Calls `function` under XLA, which reads the pixels once instead of four times.

        An export has an unknown batch size, and calls it without XLA.
        """
        fuse = self._config.xla != "off" and tf.inside_function() and pixels.shape.is_fully_defined()
        return (tf.function(function, autograph=False, jit_compile=True) if fuse else function)(pixels, *others)


def _observe_images(scale: PixelScale, moments: RunningMoments | None, images: tf.Tensor, real: tf.Tensor) -> None:
    scale.observe(images, real)
    if moments is not None:
        moments.observe(scale(images), real)


def _shape(layout: ImageLayout) -> tuple[int, int, int]:
    return layout.height, layout.width, layout.before * layout.after
