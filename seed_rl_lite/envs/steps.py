"""The step format: one row for each environment, in Gymnasium's next-step autoreset.

A row holds an observation, with the reward and the ending that led to it. An episode's final observation
is an ordinary row. The action taken there is ignored, and the next row starts a new episode with reward 0.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.envs.spaces import Spaces

_ALIGNMENT = 64


class Steps(NamedTuple):
    observation: list[np.ndarray]  # [N, ...] for each leaf
    action: list[np.ndarray]  # [N, ...] for each leaf: the answer to `observation`
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    done: np.ndarray  # [N], terminated or truncated

    @classmethod
    def allocate(cls, spaces: Spaces, count: int, memory: Any = None) -> "Steps":
        """Lays the arrays out in `memory`, a buffer of `size_in_bytes`, or in memory of their own."""
        memory = bytearray(size_in_bytes(spaces, count)) if memory is None else memory
        arrays, offset = [], 0
        for shape, dtype in _layout(spaces, count):
            arrays.append(np.ndarray(shape, dtype, memory, offset))
            offset += _padded_size(shape, dtype)
        split = len(spaces.observation_leaves)
        return cls(arrays[:split], arrays[split:-3], *arrays[-3:])

    def rows(self, rows: slice) -> "Steps":
        """A view of some environments."""
        observation, action = [x[rows] for x in self.observation], [x[rows] for x in self.action]
        return Steps(observation, action, self.reward[rows], self.terminated[rows], self.done[rows])

    def results(self) -> list[np.ndarray]:
        """The arrays that environments write."""
        return [*self.observation, self.reward, self.terminated, self.done]


def size_in_bytes(spaces: Spaces, count: int) -> int:
    return sum(_padded_size(shape, dtype) for shape, dtype in _layout(spaces, count))


def _layout(spaces: Spaces, count: int) -> list[tuple[tuple[int, ...], Any]]:
    arrays = [
        ((count, *leaf.space.shape), leaf.space.dtype) for leaf in spaces.observation_leaves + spaces.action_leaves
    ]
    return [*arrays, ((count,), np.float32), ((count,), np.bool_), ((count,), np.bool_)]


def _padded_size(shape: tuple[int, ...], dtype: Any) -> int:
    return -(-math.prod(shape) * np.dtype(dtype).itemsize // _ALIGNMENT) * _ALIGNMENT
