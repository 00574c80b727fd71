"""Decides which observation spaces are images or grids, and finds their spatial axes."""

import math
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.spaces import MASK_KEY, Leaf, Spaces

_SMALLEST_SIDE = 16  # A smaller grid is better served by the MLP.


class ImageLayout(NamedTuple):
    """An image's shape as [before, height, width, after]. The axes around the two spatial ones count as channels."""

    before: int
    height: int
    width: int
    after: int


def image_layout(space: gym.Space) -> ImageLayout | None:
    """Returns the layout of an image space, or None if the space is not an image.

    It recognises [H, W, C], [C, H, W], frame stacks [K, H, W, C] or [K, C, H, W], and uint8 [H, W].
    """
    if not isinstance(space, gym.spaces.Box):
        return None
    shape = space.shape
    if not (len(shape) in (3, 4) or (len(shape) == 2 and space.dtype == np.uint8)):
        return None
    axis = max(range(len(shape) - 1), key=lambda i: min(shape[i : i + 2]))
    if min(shape[axis : axis + 2]) < _SMALLEST_SIDE:
        return None
    return ImageLayout(math.prod(shape[:axis]), shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :]))


def has_images(spaces: Spaces) -> bool:
    """Returns whether any leaf of the observation is an image."""
    return any(image_layout(leaf.space) for leaf in spaces.observation_leaves)


def has_convolutions(config: RuntimeConfig, spaces: Spaces) -> bool:
    """Returns whether the default encoder applies a CNN to any leaf, as an image or as a grid."""
    return has_images(spaces) or any(grid_layout(config, leaf) for leaf in spaces.observation_leaves)


def grid_layout(config: RuntimeConfig, leaf: Leaf) -> ImageLayout | None:
    """Returns the layout of a leaf that `--cnn=grid` reads as a grid, or None for any other leaf.

    A grid has 2 to 4 axes, of which two neighbouring ones have at least 3 cells each.
    """
    is_array = isinstance(leaf.space, gym.spaces.Box | gym.spaces.MultiBinary)
    shape = leaf.space.shape if is_array and config.cnn == "grid" and leaf.path[:1] != (MASK_KEY,) else ()
    if not 2 <= len(shape) <= 4:
        return None
    axis = max(range(len(shape) - 1), key=lambda i: (min(shape[i : i + 2]), shape[i] == shape[i + 1]))
    if min(shape[axis : axis + 2]) < 3:
        return None
    return ImageLayout(math.prod(shape[:axis]), shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :]))
