"""Converts a dataset's episodes to the rows that updates read."""

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.envs.spaces import nest
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.unroll import Layout, Rollout


class Rows:
    """Builds rows as NumPy structured arrays, with one field for each array of `Rollout.by_row`."""

    def __init__(self, layout: Layout, limits_are_terminal: bool) -> None:
        require(
            not layout.from_policy,
            f"a --dataset cannot fill the columns {', '.join(layout.from_policy)}, which come from the policy that "
            "acted: remove the add-on or flag that needs them",
        )
        self._spaces, self._columns = layout.policy.spaces, list(layout.from_info.values())
        self._example, self._limits_are_terminal, policy = layout.empty(1, 1), limits_are_terminal, layout.policy
        self.dtype = np.dtype([("", x.dtype, x.shape[2:]) for x in self._example.by_row()])
        specs = [tf.TensorSpec([None, *x.space.shape], x.space.dtype) for x in policy.spaces.action_leaves]
        draws = tf.function(lambda *x: policy.distribution.from_action(nest(policy.spaces.action, x)), autograph=False)
        self._draws = draws.get_concrete_function(*specs)

    def of(self, dataset: Dataset, index: int) -> np.ndarray:
        """Returns the rows [T + 1] of an episode of T steps. The last row holds its final observation."""
        episode = dataset.episode(index, self._spaces, self._columns)
        rows = np.zeros(len(episode.reward) + 1, self.dtype)
        *observed, reward, action, terminated, done = self.fields(rows)
        for field, values in zip(observed, episode.observation + episode.columns, strict=True):
            field[:] = values
        if len(episode.reward):
            reward[1:], action[:-1], terminated[1:] = episode.reward, self._draws(*episode.action), episode.terminated
        terminated[-1], done[-1] = terminated[-1] or self._limits_are_terminal, True
        return rows

    def fields(self, rows: np.ndarray) -> list[np.ndarray]:
        """Returns a view of each field of `rows`, in the order of `Rollout.by_row`."""
        return [rows[name] for name in self.dtype.names or ()]

    def padding(self, *shape: int) -> np.ndarray:
        """Returns an array of padding rows, which are zero except that `done` is true."""
        rows = np.zeros(shape, self.dtype)
        self.fields(rows)[-1][:] = True
        return rows

    def rollout(self, rows: np.ndarray) -> Rollout:
        """Returns a time-major `Rollout` that shares the memory of `rows` [B, T + 1]."""
        return self._example.with_rows(self.fields(rows.T))
