"""Nested spaces as flat lists of leaves, which is how every buffer and graph holds them."""

import functools
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from seed_rl_lite.settings import require

MASK_KEY = "action_mask"
_ARRAY_SPACES = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


class Leaf(NamedTuple):
    path: tuple[str | int, ...]
    space: Any

    def name(self, role: str) -> str:
        """Its name in the SavedModel and in messages, such as `observation_arm_0`."""
        return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(map(str, (role, *self.path))))

    def pick(self, value: Any) -> Any:
        return functools.reduce(operator.getitem, self.path, value)

    @property
    def choices(self) -> np.ndarray | None:
        """How many values each entry of a Discrete or MultiDiscrete takes, flat; None for other spaces."""
        if isinstance(self.space, gym.spaces.Discrete):
            return np.ravel(self.space.n).astype(np.int64)
        return self.space.nvec.ravel().astype(np.int64) if isinstance(self.space, gym.spaces.MultiDiscrete) else None


def leaves(space: gym.Space, path: tuple[str | int, ...] = ()) -> list[Leaf]:
    if isinstance(space, gym.spaces.Dict):
        return [leaf for key, child in space.spaces.items() for leaf in leaves(child, (*path, key))]
    if isinstance(space, gym.spaces.Tuple):
        return [leaf for index, child in enumerate(space.spaces) for leaf in leaves(child, (*path, index))]
    return [Leaf(path, space)]


def nest(space: gym.Space, values: Iterable[Any]) -> Any:
    """Arranges one value for each leaf in the structure of `space`."""

    def build(node: gym.Space, remaining: Iterator[Any]) -> Any:
        if isinstance(node, gym.spaces.Dict):
            return {key: build(child, remaining) for key, child in node.spaces.items()}
        if isinstance(node, gym.spaces.Tuple):
            return tuple(build(child, remaining) for child in node.spaces)
        return next(remaining)

    return build(space, iter(values))


class Spaces:
    """An environment's two spaces, checked to be ones that can be trained on."""

    def __init__(self, observation: gym.Space, action: gym.Space) -> None:
        self.observation, self.action = observation, action
        self.observation_leaves = _checked_leaves(observation, "observation")
        self.action_leaves = _checked_leaves(action, "action")
        self.choice_sizes = [int(n) for leaf in self.action_leaves if leaf.choices is not None for n in leaf.choices]
        self.mask_leaves = [i for i, leaf in enumerate(self.observation_leaves) if leaf.path[:1] == (MASK_KEY,)]
        mask_size = sum(int(np.prod(self.observation_leaves[i].space.shape)) for i in self.mask_leaves)
        require(
            not self.mask_leaves or mask_size == sum(self.choice_sizes),
            f"the observation's {MASK_KEY} has {mask_size} entries, but the action space has "
            f"{sum(self.choice_sizes)} discrete choices: give it one entry for each, or rename it",
        )

    def summary(self) -> list[str]:
        """What a checkpoint must have in common with the environment that it resumes on."""
        return [
            f"{leaf.name(role)} {leaf.space.dtype}{list(leaf.space.shape)}" + _meaning(leaf, role)
            for role, group in (("observation", self.observation_leaves), ("action", self.action_leaves))
            for leaf in group
        ]


def _meaning(leaf: Leaf, role: str) -> str:
    """What, beside the shape, decides how the network's numbers relate to the environment's."""
    if leaf.choices is not None:
        return f" of {leaf.choices.tolist()} from {np.ravel(leaf.space.start).tolist()}"
    if role == "action" and isinstance(leaf.space, gym.spaces.Box):
        return f" from {leaf.space.low.tolist()} to {leaf.space.high.tolist()}"
    return ""


def _checked_leaves(space: gym.Space, role: str) -> list[Leaf]:
    found = leaves(space)
    require(bool(found), f"the {role} space is empty: give it at least one Box or discrete space")
    names = [leaf.name(role) for leaf in found]
    for leaf, name in zip(found, names, strict=True):
        require(
            isinstance(leaf.space, _ARRAY_SPACES),
            f"{name} is a {type(leaf.space).__name__} space, which has no fixed array shape: wrap the "
            "environment to encode it as a Box, Discrete, MultiDiscrete or MultiBinary, padding if need be",
        )
        require(0 not in leaf.space.shape, f"{name} has no entries: leave it out of the space")
        require(all(type(key) in (str, int) for key in leaf.path), f"the keys of {name} must be str or int")
        require(names.count(name) == 1, f"two parts of the {role} would both be named {name}: rename one key")
    return found
