"""A dataset's episodes as rows of the step format."""

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.datasets import Episode
from seed_rl_lite.envs.spaces import nest
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.unroll import Layout, Rollout


class Rows:
    """Makes records with a field for each array of `Rollout.by_row`."""

    def __init__(self, layout: Layout, limits_are_terminal: bool) -> None:
        columns = ", ".join([*layout.from_info, *layout.from_policy])
        require(not columns, f"a --dataset cannot fill the columns {columns}: leave out what declares them")
        self._example, self._limits_are_terminal, policy = layout.empty(1, 1), limits_are_terminal, layout.policy
        self.dtype = np.dtype([("", x.dtype, x.shape[2:]) for x in self._example.by_row()])
        specs = [tf.TensorSpec([None, *x.space.shape], x.space.dtype) for x in policy.spaces.action_leaves]
        draws = tf.function(lambda *x: policy.distribution.from_action(nest(policy.spaces.action, x)), autograph=False)
        self._draws = draws.get_concrete_function(*specs)

    def of(self, episode: Episode) -> np.ndarray:
        """[T + 1], the last of them final."""
        rows = np.zeros(len(episode.reward) + 1, self.dtype)
        *observation, reward, action, terminated, done = self.fields(rows)
        for field, values in zip(observation, episode.observation, strict=True):
            field[:] = values
        reward[1:], action[:-1] = episode.reward, self._draws(*episode.action)
        terminated[-1], done[-1] = episode.terminated or self._limits_are_terminal, True
        return rows

    def fields(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[name] for name in self.dtype.names or ()]

    def padding(self, *shape: int) -> np.ndarray:
        rows = np.zeros(shape, self.dtype)
        self.fields(rows)[-1][:] = True
        return rows

    def rollout(self, rows: np.ndarray) -> Rollout:
        """From [B, T + 1]. It shares their memory."""
        return self._example.with_rows(self.fields(rows.T))
