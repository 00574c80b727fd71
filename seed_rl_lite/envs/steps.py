"""The step format: one row for each environment, in Gymnasium's next-step autoreset.

A row holds an observation, with the reward and the ending that led to it. An episode's final observation
is an ordinary row. The action taken there is ignored, and the next row starts a new episode with reward 0.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.envs.source import EnvSource

_ALIGNMENT = 64


class Steps(NamedTuple):
    observation: list[np.ndarray]  # [N, ...] for each leaf
    action: list[np.ndarray]  # [N, ...] for each leaf: the answer to `observation`
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    done: np.ndarray  # [N], terminated or truncated
    info: dict[str, np.ndarray]  # [N, ...] for each of the source's columns

    @classmethod
    def allocate(cls, source: EnvSource, count: int, memory: Any = None) -> "Steps":
        """Lays the arrays out in `memory`, a buffer of `size_in_bytes`, or in memory of their own."""
        memory = bytearray(size_in_bytes(source, count)) if memory is None else memory
        arrays, offset = [], 0
        for shape, dtype in _layout(source, count):
            arrays.append(np.ndarray(shape, dtype, memory, offset))
            offset += _padded_size(shape, dtype)
        remaining = iter(arrays)
        observation = [next(remaining) for _ in source.spaces.observation_leaves]
        action = [next(remaining) for _ in source.spaces.action_leaves]
        info = {name: next(remaining) for name in source.columns}
        reward, terminated, done = remaining
        return cls(observation, action, reward, terminated, done, info)

    def rows(self, rows: slice) -> "Steps":
        """A view of some environments."""
        observation, action = [x[rows] for x in self.observation], [x[rows] for x in self.action]
        info = {name: x[rows] for name, x in self.info.items()}
        return Steps(observation, action, self.reward[rows], self.terminated[rows], self.done[rows], info)

    def results(self) -> list[np.ndarray]:
        """The arrays that environments write."""
        return [*self.observation, self.reward, self.terminated, self.done, *self.info.values()]


def size_in_bytes(source: EnvSource, count: int) -> int:
    return sum(_padded_size(shape, dtype) for shape, dtype in _layout(source, count))


def _layout(source: EnvSource, count: int) -> list[tuple[tuple[int, ...], Any]]:
    spaces = [leaf.space for leaf in source.spaces.observation_leaves + source.spaces.action_leaves]
    arrays = [((count, *x.shape), x.dtype) for x in (*spaces, *source.columns.values())]
    return [*arrays, ((count,), np.float32), ((count,), np.bool_), ((count,), np.bool_)]


def _padded_size(shape: tuple[int, ...], dtype: Any) -> int:
    return -(-math.prod(shape) * np.dtype(dtype).itemsize // _ALIGNMENT) * _ALIGNMENT
