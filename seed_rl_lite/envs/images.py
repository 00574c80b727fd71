"""Decides which observation spaces are images or grids, and finds their spatial axes."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.spaces import MASK_KEY, Leaf, Spaces
from seed_rl_lite.errors import require

_SMALLEST_IMAGE, _SMALLEST_GRID = 16, 3  # The shortest side. An image below the first is better served by the MLP.
_BOARD_SIDES = range(5, 33)  # Below these an MLP sees enough, and above them a stride of 1 costs too much.
_BYTE, _WIDEST_FLOATS = 255, 2.0  # The widest ranges of a board's integers and floats.
_FEW_CHANNELS = 4  # An axis of at most this length holds channels, unless the shape allows nothing else.
_FAR_SHORTER = 3  # So does an axis that is this many times shorter than two neighbouring ones.


class ImageLayout(NamedTuple):
    """An image's shape as [before, height, width, after]. The axes around the two spatial ones count as channels."""

    before: int
    height: int
    width: int
    after: int


def image_layout(space: gym.Space, channels: str = "auto") -> ImageLayout | None:
    """Returns the layout of an image space, or None if the space is not an image, which `channels` never changes.

    It recognises [H, W, C], [C, H, W], frame stacks [K, H, W, C] or [K, C, H, W], and uint8 [H, W].
    """
    return next(iter(_image_layouts(space, channels)), None)


def grid_layout(config: RuntimeConfig, leaf: Leaf) -> ImageLayout | None:
    """Returns the layout of a leaf that `--cnn=grid` reads as a grid, or None for any other leaf.

    A grid has 2 to 4 axes, of which two neighbouring ones have at least 3 cells each.
    """
    return next(iter(_grid_layouts(leaf, config.image_channels)), None) if config.cnn == "grid" else None


def has_boards(spaces: Spaces, channels: str = "auto") -> bool:
    """Returns whether the observation has a board, and nothing that `--cnn=grid` would read badly or refuse.

    A board is a grid with sides of 5 to 32 cells, whose cells are all alike.
    """
    sides = []
    for leaf in spaces.observation_leaves:
        if layouts := _grid_layouts(leaf, channels):
            if len(layouts) > 1 or not _has_like_cells(leaf.space, layouts[0]):
                return False
            sides.append(sorted((layouts[0].height, layouts[0].width)))
    return all(long <= _BOARD_SIDES[-1] for _, long in sides) and any(short in _BOARD_SIDES for short, _ in sides)


def layout_of(config: RuntimeConfig, leaf: Leaf) -> ImageLayout | None:
    """Returns the layout of a grid or an image, or None for any other leaf. An ambiguous shape is a `UserError`."""
    if leaf.by_item:
        return None
    grids = _grid_layouts(leaf, config.image_channels) if config.cnn == "grid" else []
    layouts = grids or _image_layouts(leaf.space, config.image_channels)
    readings = " or ".join(f"{x.height} by {x.width} with {x.before * x.after} channels" for x in layouts)
    require(
        len(layouts) < 2,
        f"the {leaf.name('observation')} of shape {leaf.space.shape} may have its channels last or first ({readings}): "
        "pass --image_channels=last or --image_channels=first",
    )
    return next(iter(layouts), None)


def has_images(spaces: Spaces) -> bool:
    """Returns whether any leaf of the observation is an image."""
    return any(image_layout(leaf.space) for leaf in spaces.observation_leaves if not leaf.by_item)


def has_convolutions(config: RuntimeConfig, spaces: Spaces) -> bool:
    """Returns whether the default encoder applies a CNN to any leaf, as an image or as a grid."""
    return has_images(spaces) or any(grid_layout(config, leaf) for leaf in spaces.observation_leaves)


def _has_like_cells(space: Any, layout: ImageLayout) -> bool:
    """Returns whether an array is neither a picture nor a table, whose columns could not share a normaliser."""
    if isinstance(space, gym.spaces.MultiBinary):
        return True
    low, high = (np.reshape(x, layout).astype(float) for x in (space.low, space.high))
    if any((x != x[:, :1, :1]).any() for x in (low, high)):
        return False
    span = np.max(high - low)
    if space.dtype.kind == "f":
        return len(space.shape) > 2 and span <= _WIDEST_FLOATS and not image_layout(space)
    return bool(span < _BYTE if image_layout(space) else span <= _BYTE)


def _image_layouts(space: gym.Space, channels: str) -> list[ImageLayout]:
    shape = space.shape if isinstance(space, gym.spaces.Box) else ()
    if not (len(shape) in (3, 4) or (len(shape) == 2 and space.dtype == np.uint8)):
        return []
    if channels == "widest":
        return sorted(_possible(shape, _SMALLEST_IMAGE).values(), key=lambda x: -_side(x))[:1]
    return _likely(shape, _SMALLEST_IMAGE, channels)


def _grid_layouts(leaf: Leaf, channels: str) -> list[ImageLayout]:
    is_array = isinstance(leaf.space, gym.spaces.Box | gym.spaces.MultiBinary) and not leaf.by_item
    shape = leaf.space.shape if is_array and leaf.path[:1] != (MASK_KEY,) else ()
    if not 2 <= len(shape) <= 4:
        return []
    if channels == "widest":
        return sorted(_possible(shape, _SMALLEST_GRID).values(), key=lambda x: (-_side(x), x.height != x.width))[:1]
    # A small cube, such as MinAtar's (10, 10, 10), follows Gymnasium's convention.
    is_cube = channels == "auto" and min(shape) == max(shape) < _SMALLEST_IMAGE
    return _likely(shape, _SMALLEST_GRID, "last" if is_cube else channels)


def _possible(shape: tuple[int, ...], smallest: int) -> dict[int, ImageLayout]:
    """Returns a layout for each pair of neighbouring axes that are long enough, by the first axis of the pair."""
    return {
        axis: ImageLayout(math.prod(shape[:axis]), shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :]))
        for axis in range(len(shape) - 1)
        if min(shape[axis : axis + 2]) >= smallest
    }


def _likely(shape: tuple[int, ...], smallest: int, channels: str) -> list[ImageLayout]:
    """Returns the layouts that the shape leaves open. `--image_channels` applies to each shape that allows it."""
    layouts = _possible(shape, smallest)
    if layouts and channels != "auto":
        wanted = len(shape) - (2 if channels == "first" else 3)
        return [layouts[min(layouts, key=lambda axis: abs(axis - wanted))]]
    widest = max(map(_side, layouts.values()), default=0)
    plausible = [x for x in layouts.values() if _side(x) > _FEW_CHANNELS] or list(layouts.values())
    plausible = [x for x in plausible if _FAR_SHORTER * _side(x) > widest]
    return [x for x in plausible if x.height == x.width] or plausible


def _side(layout: ImageLayout) -> int:
    return min(layout.height, layout.width)
