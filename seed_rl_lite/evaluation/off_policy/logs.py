"""Logged episodes as flat arrays of steps, and their observations and actions as standardised vectors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.envs.spaces import Leaf, Spaces

LEAST_EPISODES = 10
MAX_WIDTH = 1000  # The limit on the entries of an observation and an action, with each category as one.
_CLIP = 6.0  # In standard deviations.


class Logs(NamedTuple):
    """Holds N steps of E episodes, in order, and their R observations.

    Attributes:
        spaces: The spaces of the policy that is to be evaluated.
        observation: [R, ...] for each leaf. An episode has one more than it has steps, if its last was logged.
        action: [N, ...] for each leaf.
        reward: [N].
        row: [N], the index of each step's observation. The next observation follows it.
        lengths: [E], the number of steps in each episode.
        terminated: [E], whether the episode terminated.
        has_final: [E], whether its final observation was logged.
    """

    spaces: Spaces
    observation: list[np.ndarray]
    action: list[np.ndarray]
    reward: np.ndarray
    row: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    has_final: np.ndarray

    @classmethod
    def read(cls, places: Sequence[tuple[Dataset, int]], spaces: Spaces) -> "Logs":
        """Reads the episodes with these indices in these datasets."""
        episodes, rows = [], 0
        for dataset, index in places:
            observation, _, action, reward, terminated = dataset.episode(index, spaces, whole=True)
            if len(reward):
                row, rows = rows + np.arange(len(reward)), rows + len(observation[0])
                has_final = len(observation[0]) > len(reward)
                episodes.append((observation, action, reward, row, len(reward), terminated.any(), has_final))
        observations, actions, rewards, indices, *others = zip(*episodes, strict=True)
        leaves = ([np.concatenate(leaf) for leaf in zip(*x, strict=True)] for x in (observations, actions))
        steps = np.concatenate(rewards, dtype=float), np.concatenate(indices)
        return cls(spaces, next(leaves), next(leaves), *steps, *map(np.array, others))

    @property
    def firsts(self) -> np.ndarray:
        """The index of each episode's first step, [E]."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.reward, self.firsts)


class Vectors:
    """Turns the leaves of observations or actions into vectors: one-hot categories, and standardised numbers.

    Args:
        leaves: The leaves of the space. Any further arrays, such as an action mask, are ignored.
        logged: The logged values [N, ...] of each leaf, which give the means and the standard deviations.
    """

    def __init__(self, leaves: Sequence[Leaf], logged: Sequence[np.ndarray]) -> None:
        self._leaves = leaves
        flat = self._flat(logged)
        self.is_category = np.repeat([leaf.choices is not None for leaf in leaves], list(map(_width, leaves)))
        std, self._mean = flat.std(0), flat.mean(0)
        std = np.where(np.ptp(flat, axis=0) > 0, std, 1e-3 * np.abs(self._mean) + 1e-30)
        self._std = np.where(self.is_category, 1 / math.sqrt(2), std)  # Two categories are 2 apart.

    def __call__(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Returns the vectors [N, D] of the leaves `values` [N, ...]."""
        return np.clip((self._flat(values) - self._mean) / self._std, -_CLIP, _CLIP).astype(np.float32)

    def _flat(self, values: Sequence[np.ndarray]) -> np.ndarray:
        parts = []
        for leaf, rows in zip(self._leaves, values, strict=False):
            rows = np.reshape(rows, (len(rows), -1))
            if leaf.choices is None:
                parts.append(rows)
            else:
                indices = (rows - np.ravel(leaf.space.start)).T
                parts += [x[:, None] == np.arange(size) for x, size in zip(indices, leaf.choices, strict=True)]
        return np.concatenate(parts, 1, dtype=float)


def why_unsuited(spaces: Spaces, episodes: int) -> str:
    """Returns why no estimate can be made from this many episodes in these spaces, or "" if one can."""
    if (width := sum(map(_width, spaces.own_leaves + spaces.action_leaves))) > MAX_WIDTH:
        return f"an observation and an action have {width:,} entries, and an estimate takes at most {MAX_WIDTH:,}"
    if episodes < LEAST_EPISODES:
        return f"there are {episodes} episodes to estimate from, and an interval needs {LEAST_EPISODES}"
    return ""


def _width(leaf: Leaf) -> int:
    return math.prod(leaf.space.shape) if leaf.choices is None else int(leaf.choices.sum())
