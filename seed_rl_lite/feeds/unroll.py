"""Steps as an update sees them, and as they are collected."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.columns import Column, FromInfo
from seed_rl_lite.errors import require
from seed_rl_lite.networks.policy import History, Policy


class Unroll(NamedTuple):
    """T steps of B environments, in T + 1 rows. The last row only serves to bootstrap from."""

    history: History  # [T + 1, B, ...]; the last row's action, and its columns from the policy, are undefined
    rewards: tf.Tensor  # [T, B], to learn from: following each action, clipped, and with the add-ons' bonuses
    terminated: tf.Tensor  # [T, B], step t ends the episode for good
    real: tf.Tensor  # [T, B], step t is no padding

    @property
    def now(self) -> History:
        """The T rows at which an action was taken."""
        return self.history.rows(0, -1)

    @property
    def actions(self) -> tf.Tensor:
        """[T, B, draw_size]."""
        return self.history.action[:-1]

    def first_step(self) -> "Unroll":
        return Unroll(self.history.rows(0, 2), self.rewards[:1], self.terminated[:1], self.real[:1])


@dataclasses.dataclass
class Rollout:
    """Unrolls side by side in NumPy, with where each came from."""

    observation: list[np.ndarray]  # [T + 1, B, ...]
    reward: np.ndarray  # [T + 1, B]
    terminated: np.ndarray  # [T + 1, B]
    done: np.ndarray  # [T + 1, B]
    action: np.ndarray  # [T + 1, B, draw_size]
    columns: dict[str, np.ndarray]  # [T + 1, B, ...]
    version: np.ndarray  # [T, B], of the weights that acted
    state: np.ndarray  # [1, B, S]
    env: np.ndarray  # [1, B]

    def by_row(self) -> list[np.ndarray]:
        """The arrays that have T + 1 rows."""
        return [*self.observation, *self.columns.values(), self.reward, self.action, self.terminated, self.done]

    def arrays(self) -> list[np.ndarray]:
        return [*self.by_row(), self.version, self.state, self.env]

    def with_rows(self, by_row: Sequence[np.ndarray]) -> "Rollout":
        """One of the same kind with these arrays, in the order of `by_row`, and no state."""
        *arrays, reward, action, terminated, done = by_row
        leaves, (rows, width) = len(self.observation), done.shape
        columns = dict(zip(self.columns, arrays[leaves:], strict=True))
        version, env = np.zeros((rows - 1, width), np.int64), np.arange(width)[None]
        state = np.zeros((1, width, self.state.shape[-1]), np.float32)
        return Rollout(arrays[:leaves], reward, terminated, done, action, columns, version, state, env)

    def waves(self) -> Iterator[np.ndarray]:
        """Its unrolls' indices, in sets that have no environment twice. A fast one may have several, in order."""
        remaining = np.arange(self.env.size)
        while remaining.size:
            _, first = np.unique(self.env[0, remaining], return_index=True)
            yield remaining[first]
            remaining = np.delete(remaining, first)

    def unroll(self, real: np.ndarray) -> Unroll:
        history = History(self.observation, self.reward, self.done, self.action, self.state, self.columns)
        return Unroll(history, self.reward[1:], self.terminated[1:], real)


class Layout:
    """What a run's rows hold: that follows from its policy and its declared columns."""

    def __init__(self, policy: Policy, columns: Mapping[str, Column]) -> None:
        self.policy = policy
        self.from_info = {name: column for name, column in columns.items() if isinstance(column, FromInfo)}
        self.from_policy = {name: column.key for name, column in columns.items() if name not in self.from_info}
        for key in self.from_policy.values():
            offered = ", ".join(policy.column_shapes)
            require(key in policy.column_shapes, f"FromPolicy({key!r}) names nothing: the policy gives {offered}")

    def empty(self, length: int, width: int) -> Rollout:
        def array(rows: int, shape: tuple[int, ...] = (), dtype: Any = np.float32) -> np.ndarray:
            return np.zeros((rows, width, *shape), dtype)

        policy, rows = self.policy, length + 1
        return Rollout(
            [array(rows, leaf.space.shape, leaf.space.dtype) for leaf in policy.spaces.observation_leaves],
            reward=array(rows),
            terminated=array(rows, dtype=bool),
            done=array(rows, dtype=bool),
            action=array(rows, (policy.distribution.draw_size,)),
            columns={name: array(rows, column.shape, column.dtype) for name, column in self.from_info.items()}
            | {name: array(rows, policy.column_shapes[key]) for name, key in self.from_policy.items()},
            version=array(length, dtype=np.int64),
            state=array(1, (policy.state_size,)),
            env=array(1, dtype=np.int64),
        )
