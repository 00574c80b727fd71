"""Replay: each environment's stream of rows in a ring, from which items of a few steps are cut."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from seed_rl_lite.feeds.config import ReplayBufferConfig
from seed_rl_lite.feeds.feed import Feed
from seed_rl_lite.feeds.sum_tree import SumTree
from seed_rl_lite.feeds.unroll import Layout, Rollout, Unroll
from seed_rl_lite.networks.towers import History
from seed_rl_lite.settings import require

_MIN_PRIORITY = 1e-6
# More updates in one call save little, and would only let priorities go stale and samples fill memory.
_MAX_UPDATES_PER_CALL = 32
_MAX_BYTES_PER_CALL = 32e6


class Sample(NamedTuple):
    """A minibatch. The update's feedback on it is each item's error, [B], from which its priority follows."""

    unroll: Unroll
    weights: tf.Tensor  # [1, B], importance weights


class Replay(Feed[Sample]):
    """Stores each round, then yields the minibatches that its steps have earned.

    Acting waits when it gets too far ahead of this, so updates per step hold at any speed of the actors.
    """

    config: ReplayBufferConfig
    stacked = True

    def __init__(self, config: ReplayBufferConfig, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(config, layout, rng)
        self.buffer = Buffer(config, layout.empty(1, 1), rng)
        per_round = config.updates_per_step * config.num_envs * config.unroll_length
        fitting = _MAX_BYTES_PER_CALL / (self.buffer.bytes_per_item * config.batch_size)
        self._per_call = max(1, int(min(per_round, fitting, _MAX_UPDATES_PER_CALL)))
        self._owed = 0.0
        self.wants_feedback = bool(config.priority_exponent) or type(self).learned is not Replay.learned

    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[Sample]:
        assert collected is not None and real is not None
        self.buffer.add(collected)
        if self.buffer.is_ready:
            self._owed += self.config.updates_per_step * int(real.sum())
            while self._owed >= self._per_call:
                self._owed -= self._per_call
                self._items, samples = self.buffer.sample(self._per_call)
                yield samples

    def why_idle(self) -> str:
        if self.buffer.is_ready:
            return "raise --updates_per_step or --total_environment_frames"
        return (
            f"learning waits for --replay_buffer_min_size={self.config.replay_buffer_min_size} steps, in whole items, "
            f"and the buffer got {self.buffer.steps_added:,}: lower that, or raise --total_environment_frames"
        )

    def with_unroll(self, batch: Sample, change: Callable[[Unroll], Unroll]) -> Sample:
        return batch._replace(unroll=change(batch.unroll))

    def learned(self, feedback: np.ndarray | None) -> None:
        if self.config.priority_exponent:
            require(
                np.shape(feedback) == self._items.shape,  # type: ignore[arg-type]
                "--priority_exponent needs the update's feedback to be each item's error, of shape [B]",
            )
            self.buffer.reprioritize(self._items, np.abs(feedback))  # type: ignore[arg-type]


class Buffer:
    """An item is `item_length` steps from one environment: an n-step transition, or a sequence.

    Items overlap, and a row is stored once. So is an image: the next observation is simply the next row.
    """

    def __init__(self, config: ReplayBufferConfig, example: Rollout, rng: np.random.Generator) -> None:
        self._config, self._rng, self._column_names = config, rng, list(example.columns)
        self._rows, self._stride = config.rows_per_env, config.item_stride
        size = config.num_envs * self._rows
        self._arrays = [np.zeros((size, *x.shape[2:]), x.dtype) for x in example.by_row()]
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

    def add(self, batch: Rollout) -> None:
        remaining = np.arange(batch.env.size)
        while remaining.size:  # A fast environment may have several unrolls in one batch.
            _, first = np.unique(batch.env[0, remaining], return_index=True)
            self._append(batch, remaining[first])
            remaining = np.delete(remaining, first)
        self.steps_added += int((~batch.done[:-1]).sum())

    def sample(self, batches: int) -> tuple[np.ndarray, Sample]:
        """The items, [K, B], and their contents, stacked. The greatest weight in each minibatch is 1."""
        items = self._tree.sample(batches * self._config.batch_size, self._rng).reshape(batches, -1)
        envs, starts = np.divmod(items[:, None] * self._stride, self._rows)
        rows = self._index(envs, starts + np.arange(self._config.item_length + 1)[:, None])  # [K, L + 1, B]
        *arrays, reward, action, terminated, done = (array.take(rows, axis=0) for array in self._arrays)
        leaves = len(arrays) - len(self._column_names)
        columns = dict(zip(self._column_names, arrays[leaves:], strict=True))
        history = History(arrays[:leaves], reward, done, action, self._states[items[:, None]], columns)
        priorities = self._tree.get(items)
        weights = (priorities.min(-1, keepdims=True) / priorities) ** self._config.importance_sampling_exponent
        unroll = Unroll(history, reward[:, 1:], terminated[:, 1:], ~done[:, :-1])
        return items, Sample(unroll, weights.astype(np.float32)[:, None])

    def reprioritize(self, items: np.ndarray, errors: np.ndarray) -> None:
        finite = np.isfinite(errors)
        priorities = (errors[finite].astype(np.float64) + _MIN_PRIORITY) ** self._config.priority_exponent
        self._tree.set(items[finite], priorities)
        self._highest_priority = priorities.max(initial=self._highest_priority)

    def _append(self, batch: Rollout, unrolls: np.ndarray) -> None:
        """Adds one unroll each for different environments. Its last row is rewritten as the next one's first."""
        envs = batch.env[0, unrolls]
        steps = self._cursors[envs] + np.arange(len(batch.done))[:, None]  # [T + 1, B]
        rows = self._index(envs, steps)
        for array, values in zip(self._arrays, batch.by_row(), strict=True):
            array[rows] = values[:, unrolls]
        self._states[rows[0] // self._stride] = batch.state[0, unrolls]
        self._cursors[envs] = steps[-1]

        starts = steps[1:] - self._config.item_length  # Of the items that these rows complete.
        completed = self._index(envs, starts)[(starts >= 0) & (starts % self._stride == 0)]
        if not self._config.has_memory:
            completed = completed[~self._arrays[-1][completed]]  # A transition from a final row is filler.
        self._tree.set(rows[:: self._stride].ravel() // self._stride, 0.0)
        self._tree.set(completed // self._stride, self._highest_priority)

    def _index(self, envs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return envs * self._rows + steps % self._rows
