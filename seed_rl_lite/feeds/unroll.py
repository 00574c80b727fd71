"""The two forms of a batch of steps: `Unroll` for updates, and `Rollout` for collection."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.columns import Column, FromInfo
from seed_rl_lite.errors import require
from seed_rl_lite.networks.policy import History, Policy


class Unroll(NamedTuple):
    """Holds T consecutive steps from each of B environments, which may cross episode boundaries.

    T steps take T + 1 rows, because the last row holds the observation to bootstrap from.

    Attributes:
        history: [T + 1, B, ...], the rows. The last row's action and its `FromPolicy` columns are undefined.
        rewards: [T, B], the reward to learn from after each action. It is clipped, and includes the add-ons' bonuses.
        terminated: [T, B], true where the step terminates its episode. It is false for a truncation.
        real: [T, B], the mask that is false on padding.
    """

    history: History
    rewards: tf.Tensor
    terminated: tf.Tensor
    real: tf.Tensor

    @property
    def now(self) -> History:
        """Returns the `History` of the T rows at which an action was taken."""
        return self.history.rows(0, -1)

    @property
    def actions(self) -> tf.Tensor:
        """Returns the actions as pre-squash samples, [T, B, draw_size]."""
        return self.history.action[:-1]

    def first_step(self) -> "Unroll":
        """Returns an `Unroll` with only the first step, so that T is 1."""
        return Unroll(self.history.rows(0, 2), self.rewards[:1], self.terminated[:1], self.real[:1])


@dataclasses.dataclass
class Rollout:
    """Holds B collected unrolls as NumPy arrays, with the environment and the weights that produced each.

    Attributes:
        observation: One array [T + 1, B, ...] for each leaf of the observation space.
        reward: [T + 1, B], the reward that came with the observation.
        terminated: [T + 1, B], true where the observation is a terminal state.
        done: [T + 1, B], true where the observation is the last of its episode, by termination or truncation.
        action: [T + 1, B, draw_size], the actions as pre-squash samples.
        columns: One array [T + 1, B, ...] for each declared column, by name.
        version: [T, B], the version of the weights that acted, which is the number of updates they had received.
        state: [1, B, S], the recurrent state before row 0.
        env: [1, B], the index of each unroll's environment.
    """

    observation: list[np.ndarray]
    reward: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    action: np.ndarray
    columns: dict[str, np.ndarray]
    version: np.ndarray
    state: np.ndarray
    env: np.ndarray

    def by_row(self) -> list[np.ndarray]:
        """Returns the arrays that have T + 1 rows."""
        return [*self.observation, *self.columns.values(), self.reward, self.action, self.terminated, self.done]

    def arrays(self) -> list[np.ndarray]:
        return [*self.by_row(), self.version, self.state, self.env]

    def with_rows(self, by_row: Sequence[np.ndarray]) -> "Rollout":
        """Returns a new `Rollout` from arrays in the order of `by_row`. Its states and versions are zero."""
        *arrays, reward, action, terminated, done = by_row
        leaves, (rows, width) = len(self.observation), done.shape
        columns = dict(zip(self.columns, arrays[leaves:], strict=True))
        version, env = np.zeros((rows - 1, width), np.int64), np.arange(width)[None]
        state = np.zeros((1, width, self.state.shape[-1]), np.float32)
        return Rollout(arrays[:leaves], reward, terminated, done, action, columns, version, state, env)

    def waves(self) -> Iterator[np.ndarray]:
        """Yields the unrolls' indices, in sets that contain no environment twice.

        A fast environment may have several unrolls in the batch. They come in successive sets, in order.
        """
        remaining = np.arange(self.env.size)
        if len(set(self.env[0].tolist())) == remaining.size:
            yield remaining
            return
        while remaining.size:
            _, first = np.unique(self.env[0, remaining], return_index=True)
            yield remaining[first]
            remaining = np.delete(remaining, first)

    def unroll(self, real: np.ndarray) -> Unroll:
        """Returns an `Unroll` that shares these arrays, with the mask `real` [T, B]."""
        history = History(self.observation, self.reward, self.done, self.action, self.state, self.columns)
        return Unroll(history, self.reward[1:], self.terminated[1:], real)


class Layout:
    """Describes the shapes and dtypes of a run's rows, which follow from its policy and its declared columns."""

    def __init__(self, policy: Policy, columns: Mapping[str, Column]) -> None:
        self.policy = policy
        self.from_info = {name: column for name, column in columns.items() if isinstance(column, FromInfo)}
        self.from_policy = {name: column.key for name, column in columns.items() if name not in self.from_info}
        for key in self.from_policy.values():
            offered = ", ".join(policy.column_shapes)
            require(key in policy.column_shapes, f"FromPolicy({key!r}) is unknown: the policy gives {offered}")

    def empty(self, length: int, width: int) -> Rollout:
        """Returns a `Rollout` of zeros, with T = `length` steps and B = `width` unrolls."""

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
