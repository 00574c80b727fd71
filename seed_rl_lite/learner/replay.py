"""Replay: each environment's stream of rows in a ring, from which items of a few steps are cut."""

import numpy as np

from seed_rl_lite.learner.agent import Samples, Unroll
from seed_rl_lite.learner.config import ReplayConfig
from seed_rl_lite.learner.sum_tree import SumTree
from seed_rl_lite.learner.unrolls import Columns
from seed_rl_lite.networks.policy import History

_MIN_PRIORITY = 1e-6


class Replay:
    """An item is `item_length` steps from one environment: an n-step transition, or a sequence.

    Items overlap, and a row is stored once. So is an image: the next observation is simply the next row.
    """

    def __init__(self, config: ReplayConfig, example: Columns, rng: np.random.Generator) -> None:
        self._config, self._rng = config, rng
        self._rows, self._stride = config.rows_per_env, config.item_stride
        size = config.num_envs * self._rows
        self._arrays = [np.zeros((size, *x.shape[2:]), x.dtype) for x in (*example.results(), example.action)]
        self._states = np.zeros((size // self._stride, example.state.shape[-1]), np.float32)
        self._tree = SumTree(len(self._states))
        self._cursors = np.zeros(config.num_envs, np.int64)  # Steps that each environment has added.
        self._highest_priority = 1.0
        self.steps_added = 0

    @property
    def is_ready(self) -> bool:
        return self.steps_added >= self._config.replay_buffer_min_size and self._tree.total > 0

    @property
    def bytes_per_item(self) -> int:
        return (self._config.item_length + 1) * sum(array[0].nbytes for array in self._arrays)

    def add(self, batch: Columns) -> None:
        remaining = np.arange(batch.env.size)
        while remaining.size:  # A fast environment may have several unrolls in one batch.
            _, first = np.unique(batch.env[0, remaining], return_index=True)
            self._append(batch, remaining[first])
            remaining = np.delete(remaining, first)
        self.steps_added += int((~batch.done[:-1]).sum())

    def sample(self, batches: int) -> tuple[np.ndarray, Samples]:
        """The items, [K, B], and their contents. The greatest weight in each minibatch is 1."""
        items = self._tree.sample(batches * self._config.batch_size, self._rng).reshape(batches, -1)
        envs, starts = np.divmod(items[:, None] * self._stride, self._rows)
        rows = self._index(envs, starts + np.arange(self._config.item_length + 1)[:, None])  # [K, L + 1, B]
        *observation, reward, terminated, done, action = (array.take(rows, axis=0) for array in self._arrays)
        history = History(observation, reward, done, action, self._states[items[:, None]])
        real = ~done[:, :-1]
        unroll = Unroll(history, terminated[:, 1:], real, np.zeros((*real.shape, 0), np.float32))
        priorities = self._tree.get(items)
        weights = (priorities.min(-1, keepdims=True) / priorities) ** self._config.importance_sampling_exponent
        return items, Samples(unroll, weights.astype(np.float32))

    def reprioritize(self, items: np.ndarray, errors: np.ndarray) -> None:
        if self._config.priority_exponent:
            finite = np.isfinite(errors)
            priorities = (errors[finite].astype(np.float64) + _MIN_PRIORITY) ** self._config.priority_exponent
            self._tree.set(items[finite], priorities)
            self._highest_priority = priorities.max(initial=self._highest_priority)

    def _append(self, batch: Columns, columns: np.ndarray) -> None:
        """Adds one unroll each for different environments. Its last row is rewritten as the next one's first."""
        envs = batch.env[0, columns]
        steps = self._cursors[envs] + np.arange(len(batch.done))[:, None]  # [T + 1, B]
        rows = self._index(envs, steps)
        for array, values in zip(self._arrays, (*batch.results(), batch.action), strict=True):
            array[rows] = values[:, columns]
        self._states[rows[0] // self._stride] = batch.state[0, columns]
        self._cursors[envs] = steps[-1]

        starts = steps[1:] - self._config.item_length  # Of the items that these rows complete.
        completed = self._index(envs, starts)[(starts >= 0) & (starts % self._stride == 0)]
        if not self._config.has_memory:
            completed = completed[~self._arrays[-2][completed]]  # A transition from a final row is filler.
        self._tree.set(rows[:: self._stride].ravel() // self._stride, 0.0)
        self._tree.set(completed // self._stride, self._highest_priority)

    def _index(self, envs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return envs * self._rows + steps % self._rows
