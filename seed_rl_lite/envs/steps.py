"""Defines the step format, which has one row for each slot and follows Gymnasium's next-step autoreset.

A row holds an observation, together with the reward and the end-of-episode flags of the step that led to it. An
episode's final observation is an ordinary row. The action chosen for it is ignored, and the next step starts a new
episode with reward 0.

In a game, each player has a slot, and a step writes only the slots of the players for whom something is new. The arrays
have the leaves of every team's spaces, one team after another, and a slot uses those of its own team.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.envs.source import EnvSource

_ALIGNMENT = 64


class Steps(NamedTuple):
    """The newest step of N slots, in arrays that the environments and the learner share."""

    observation: list[np.ndarray]  # [N, ...] for each leaf
    action: list[np.ndarray]  # [N, ...] for each leaf: the action chosen for `observation`
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    done: np.ndarray  # [N], terminated or truncated
    info: dict[str, np.ndarray]  # [N, ...] for each of the source's columns

    @classmethod
    def allocate(cls, source: EnvSource, count: int, memory: Any = None) -> "Steps":
        """Returns arrays for `count` slots, placed in `memory` (of `size_in_bytes`) or else in a new buffer."""
        memory = bytearray(size_in_bytes(source, count)) if memory is None else memory
        arrays, offset = [], 0
        for shape, dtype in _layout(source, count):
            arrays.append(np.ndarray(shape, dtype, memory, offset))
            offset += _padded_size(shape, dtype)
        remaining = iter(arrays)
        observation = [next(remaining) for team in source.teams for _ in team.spaces.observation_leaves]
        action = [next(remaining) for team in source.teams for _ in team.spaces.action_leaves]
        info = {name: next(remaining) for name in source.columns}
        reward, terminated, done = remaining
        return cls(observation, action, reward, terminated, done, info)

    def rows(self, rows: slice | np.ndarray) -> "Steps":
        """Returns the given rows. A slice gives a view that shares their memory, and indices give a copy."""
        observation, action = [x[rows] for x in self.observation], [x[rows] for x in self.action]
        info = {name: x[rows] for name, x in self.info.items()}
        return Steps(observation, action, self.reward[rows], self.terminated[rows], self.done[rows], info)

    def by_team(self, source: EnvSource) -> "list[Steps]":
        """Returns a view for each of `source.teams`, with all the rows but only that team's leaves."""
        observation, action = iter(self.observation), iter(self.action)
        return [
            self._replace(
                observation=[next(observation) for _ in team.spaces.observation_leaves],
                action=[next(action) for _ in team.spaces.action_leaves],
            )
            for team in source.teams
        ]

    def results(self) -> list[np.ndarray]:
        """Returns the arrays that the environments write, which are all but the actions."""
        return [*self.observation, self.reward, self.terminated, self.done, *self.info.values()]


def size_in_bytes(source: EnvSource, count: int) -> int:
    """Returns the size of the buffer that `Steps.allocate` needs for `count` slots."""
    return sum(_padded_size(shape, dtype) for shape, dtype in _layout(source, count))


def _layout(source: EnvSource, count: int) -> list[tuple[tuple[int, ...], Any]]:
    spaces = [leaf.space for team in source.teams for leaf in team.spaces.observation_leaves]
    spaces += [leaf.space for team in source.teams for leaf in team.spaces.action_leaves]
    arrays = [((count, *x.shape), x.dtype) for x in (*spaces, *source.columns.values())]
    return [*arrays, ((count,), np.float32), ((count,), np.bool_), ((count,), np.bool_)]


def _padded_size(shape: tuple[int, ...], dtype: Any) -> int:
    return -(-math.prod(shape) * np.dtype(dtype).itemsize // _ALIGNMENT) * _ALIGNMENT
