"""Pads the `Sequence` and `Graph` parts of an observation to arrays of a fixed size.

A set becomes a Dict of its `items` and of `present`, which is 1 for each real item. A graph becomes a Dict of `nodes`,
`present`, `edge_links`, `edge_present`, and `edges` if they have features.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from seed_rl_lite.config.runtime import MOST_ITEMS
from seed_rl_lite.errors import require

EDGES_PER_NODE = 8  # A graph has room for this many times `--max_set_size` edges.
Path = tuple[str | int, ...]
_ARRAYS = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


class SetOptions(NamedTuple):
    """Holds the settings that decide how sets are read.

    Attributes:
        size: The number of rows to which each set is padded.
        action_set: The key of the set whose items the actions pick, or "".
    """

    size: int
    action_set: str = ""


class SetFault(Exception):
    """A set does not fit its space. The arguments are the fault and a remedy."""


class SetTooLarge(SetFault):
    """A set has more items or edges than its padded size."""


def sets_in(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields the path and the space of each `Sequence` and `Graph` in `space`."""
    if isinstance(space, gym.spaces.Sequence | gym.spaces.Graph):
        yield path, space
    for key, child in _children(space).items():
        yield from sets_in(child, (*path, key))


def name_of(path: Path) -> str:
    """Returns the name of the set at `path`, as in `--action_set`. An observation that is one set is `observation`."""
    return "/".join(map(str, path)) or "observation"


def check_items(space: Any) -> None:
    """Raises a `UserError` unless the items, nodes and edges of every set in `space` consist of arrays."""

    def check(part: Any, path: Path) -> None:
        require(
            part is None or isinstance(part, (*_ARRAYS, gym.spaces.Dict, gym.spaces.Tuple)),
            f"{name_of(path)} is a {type(part).__name__} space in each item, which has no fixed array shape: wrap the "
            "environment to drop it, or to encode it as a Box, Discrete, MultiDiscrete or MultiBinary",
        )
        for key, child in _children(part).items():
            check(child, (*path, key))

    for path, own in sets_in(space):
        for part in (own.node_space, own.edge_space) if isinstance(own, gym.spaces.Graph) else (own.feature_space,):
            check(part, path)


def padded_space(space: Any, size: int) -> Any:
    """Returns `space` with a Dict of arrays in the place of each set."""
    if isinstance(space, gym.spaces.Sequence):
        return gym.spaces.Dict([("items", _rows(space.feature_space, size)), ("present", gym.spaces.MultiBinary(size))])
    if isinstance(space, gym.spaces.Graph):
        edges = size * EDGES_PER_NODE
        parts = [("nodes", _rows(space.node_space, size)), ("present", gym.spaces.MultiBinary(size))]
        parts += [] if space.edge_space is None else [("edges", _rows(space.edge_space, edges))]
        links = gym.spaces.Box(0, size - 1, (edges, 2), np.int32)
        return gym.spaces.Dict([*parts, ("edge_links", links), ("edge_present", gym.spaces.MultiBinary(edges))])
    return _rebuilt(space, lambda child: padded_space(child, size)) if any(sets_in(space)) else space


def padded(space: Any, observation: Any, size: int, is_batch: bool = False) -> Any:
    """Returns an `observation` of `space`, or a vector environment's batch of them, as one of `padded_space`.

    Raises:
        SetFault: A set is malformed, or has more than `size` items.
    """
    for path, own in sets_in(space):
        name = name_of(path)
        try:
            given = functools.reduce(operator.getitem, path, observation)
            arrays = _stacked([_set(own, x, size, name) for x in given]) if is_batch else _set(own, given, size, name)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            fault = f"an observation whose {name} is missing or does not fit its {type(own).__name__} space ({error})"
            raise SetFault(fault, "give it the structure of its space") from None
        observation = _replaced(observation, path, arrays)
    return observation


def counts(space: Any, value: Any) -> tuple[int, int]:
    """Returns the numbers of items and of edges in one `value` of a `Sequence` or a `Graph`."""
    if isinstance(space, gym.spaces.Graph):
        return len(value.nodes), 0 if value.edge_links is None else len(value.edge_links)
    item = space.feature_space
    while _is_stacked(item, value, space.stack):
        key, item = next(iter(_children(item).items()))
        value = value[key]
    return len(value), 0


def _set(space: Any, value: Any, size: int, name: str) -> dict[str, Any]:
    items, edges = counts(space, value)
    if (needed := max(items, -(-edges // EDGES_PER_NODE))) > size:
        what = f"{items} items" if items > size else f"{edges} edges"
        raise SetTooLarge(
            f"{what} in {name}, which need --max_set_size={needed} or more",
            f"raise it from {size} to fit the largest set that can occur"
            if needed <= MOST_ITEMS
            else f"that flag cannot exceed {MOST_ITEMS:,}, so wrap the environment to keep fewer",
        )
    present = (np.arange(size) < items).view(np.int8)
    if isinstance(space, gym.spaces.Sequence):
        return {"items": _filled(space.feature_space, value, items, size, space.stack), "present": present}
    room = size * EDGES_PER_NODE
    links = np.zeros((room, 2), np.int32)
    if edges:
        given = np.asarray(value.edge_links)
        if given.shape != (edges, 2) or given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= items:
            fault = f"edge_links in {name} that are not pairs of indices of its {items} nodes"
            raise SetFault(fault, "give integers of shape [edges, 2]")
        links[:edges] = given
    arrays = {"nodes": _filled(space.node_space, value.nodes, items, size, True), "present": present}
    if space.edge_space is not None:
        arrays["edges"] = _filled(space.edge_space, value.edges if edges else (), edges, room, True)
    return arrays | {"edge_links": links, "edge_present": (np.arange(room) < edges).view(np.int8)}


def _filled(item: Any, values: Any, count: int, size: int, stack: bool) -> Any:
    """Pads `count` items to `size` rows. It keeps their dtype, so that the step's checks see any that do not fit."""
    if children := _children(item):
        stacked = _is_stacked(item, values, stack)
        return {
            key: _filled(child, values[key] if stacked else [x[key] for x in values], count, size, stack and stacked)
            for key, child in children.items()
        }
    rows = np.asarray(values) if count else np.zeros((0, *item.shape), item.dtype)
    if [n for n in rows.shape[1:] if n != 1] != [n for n in item.shape if n != 1] or len(rows) != count:
        raise ValueError(f"shape {rows.shape}, not {(count, *item.shape)}")
    filled = np.zeros((size, *item.shape), np.result_type(rows, item.dtype))
    filled[:count] = rows.reshape(count, *item.shape)
    if hasattr(item, "start"):
        filled[count:] = item.start
    return filled


def _is_stacked(item: Any, values: Any, stack: bool) -> bool:
    """Returns whether `values` holds nested items by key, with an array for each."""
    return isinstance(values, Mapping) if isinstance(item, gym.spaces.Dict) else stack and bool(_children(item))


def _rows(item: Any, size: int) -> Any:
    """Returns the space of `size` items. An empty Dict or Tuple is left for `Spaces` to refuse."""
    if _children(item):
        return _rebuilt(item, lambda child: _rows(child, size))
    if not isinstance(item, _ARRAYS):
        return item

    def repeated(values: Any) -> np.ndarray:
        return np.repeat(np.asarray(values)[None], size, 0)

    if isinstance(item, gym.spaces.Box):
        return gym.spaces.Box(repeated(item.low), repeated(item.high), dtype=item.dtype.type)
    if isinstance(item, gym.spaces.MultiBinary):
        return gym.spaces.MultiBinary([size, *item.shape])
    choices = item.n if isinstance(item, gym.spaces.Discrete) else item.nvec
    return gym.spaces.MultiDiscrete(repeated(choices), item.dtype, start=repeated(item.start))


def _children(space: Any) -> Mapping[Any, Any]:
    if isinstance(space, gym.spaces.Dict):
        return space.spaces
    return dict(enumerate(space.spaces)) if isinstance(space, gym.spaces.Tuple) else {}


def _rebuilt(space: Any, change: Callable[[Any], Any]) -> gym.Space:
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(key, change(child)) for key, child in space.spaces.items()])
    return gym.spaces.Tuple(map(change, space.spaces))


def _replaced(value: Any, path: Path, new: Any) -> Any:
    if not path:
        return new
    children = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
    return children | {path[0]: _replaced(value[path[0]], path[1:], new)}


def _stacked(members: list[Any]) -> Any:
    if isinstance(members[0], dict):
        return {key: _stacked([member[key] for member in members]) for key in members[0]}
    return np.stack(members)
