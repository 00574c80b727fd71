"""The replay buffer, which keeps a ring buffer of rows for each environment and samples short runs of steps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_rl_lite.feeds.replay.config import ReplaySizes
from seed_rl_lite.feeds.replay.frames import FrameTable
from seed_rl_lite.feeds.replay.repacking import repacked
from seed_rl_lite.feeds.replay.sum_tree import SumTree
from seed_rl_lite.feeds.stacks import LEAST_BYTES
from seed_rl_lite.feeds.unroll import Rollout, Unroll
from seed_rl_lite.networks.policy import History

_MIN_PRIORITY = 1e-6
_ROWS_AT_ONCE = 64


class Sample(NamedTuple):
    """Holds one minibatch from the `Replay` feed.

    For prioritised replay, the update must return each item's error [B] as `Report.feedback`. It sets the priorities.

    Attributes:
        unroll: B sampled items. Each is an n-step transition, or a sequence if the policy has a memory.
        weights: [1, B], the importance weights that correct for prioritised sampling. The largest is 1.
    """

    unroll: Unroll
    weights: tf.Tensor


class Places(NamedTuple):
    """Locates items and their episodes, by row numbers that count from the start of each environment's stream.

    An item's episode is the one to which its first row belongs. Each field has one entry for each item.

    Attributes:
        env: The index of the item's environment.
        start: The item's first row.
        episode_start: The episode's first row, which may have been overwritten.
        oldest: The episode's first row that is still in the buffer.
        newest: The episode's final row, or its latest row if it has not ended.
    """

    env: np.ndarray
    start: np.ndarray
    episode_start: np.ndarray
    oldest: np.ndarray
    newest: np.ndarray


class Buffer:
    """Stores rows, and samples items of `item_length` consecutive steps: n-step transitions or sequences.

    Items overlap, but each row is stored only once. So is each image, because the next observation is the next row.
    Large observations go to a `FrameTable`, which also stores each frame of a frame stack once.
    """

    def __init__(self, sizes: ReplaySizes, example: Rollout, rng: np.random.Generator) -> None:
        self._config = config = sizes.config
        self._rng, self._column_names, self._has_memory = rng, list(example.columns), sizes.has_memory
        self._rows, self._stride, self._length = sizes.rows_per_env, sizes.item_stride, sizes.item_length
        size = config.num_envs * self._rows
        self._frames = {
            leaf: FrameTable(size, x.shape[2:], x.dtype)
            for leaf, x in enumerate(example.observation)
            if x[0, 0].nbytes >= LEAST_BYTES
        }
        self._arrays: list[Any] = [
            self._frames.get(i) or np.zeros((size, *x.shape[2:]), x.dtype) for i, x in enumerate(example.by_row())
        ]
        self._states = np.zeros((size // self._stride, example.state.shape[-1]), np.float32)
        self._tree = SumTree(len(self._states))
        self._cursors = np.zeros(config.num_envs, np.int64)  # The number of steps that each environment has added.
        self._episodes = _EpisodeIndex(config.num_envs, self._rows) if config.hindsight_ratio else None
        self._highest_priority = 1.0
        self._is_closed = np.zeros(config.num_envs, bool)  # True where the next unroll begins a new episode.
        self._example = example
        self.steps_added = 0

    @property
    def is_ready(self) -> bool:
        return self.steps_added >= self._config.replay_buffer_min_size and self._tree.total > 0

    @property
    def bytes_per_item(self) -> int:
        return (self._length + 1) * sum(x[0, 0].nbytes for x in self._example.by_row())

    def add(self, batch: Rollout) -> None:
        """Stores a round of unrolls. New items get the highest priority seen so far."""
        for leaf, frames in self._frames.items():
            frames.recognise(batch.observation[leaf], batch.done)
        if self._is_closed.any():
            self._end_episodes()
        for unrolls in batch.waves():
            self._append(batch, unrolls)
        self.steps_added += int((~batch.done[:-1]).sum())

    def sample(self, batches: int) -> tuple[np.ndarray, Sample]:
        """Samples K = `batches` minibatches, and returns the items' indices [K, B] and a `Sample` stacked over K.

        The largest importance weight in each minibatch is 1.
        """
        items = self._tree.sample(batches * self._config.batch_size, self._rng).reshape(batches, -1)
        envs, starts = np.divmod(items[:, None] * self._stride, self._rows)
        rows = self._index(envs, starts + np.arange(self._length + 1)[:, None])  # [K, L + 1, B]
        *arrays, reward, action, terminated, done = (array.take(rows, axis=0) for array in self._arrays)
        leaves = len(arrays) - len(self._column_names)
        columns = dict(zip(self._column_names, arrays[leaves:], strict=True))
        history = History(arrays[:leaves], reward, done, action, self._states[items[:, None]], columns)
        priorities = self._tree.get(items)
        weights = (priorities.min(-1, keepdims=True) / priorities) ** self._config.importance_sampling_exponent
        unroll = Unroll(history, reward[:, 1:], terminated[:, 1:], ~done[:, :-1])
        return items, Sample(unroll, weights.astype(np.float32)[:, None])

    def places(self, items: np.ndarray) -> Places:
        """Returns where the `items` and their episodes lie in their environments' streams."""
        assert self._episodes is not None, "only a run with hindsight tracks episodes"
        envs, positions = np.divmod(items * self._stride, self._rows)
        cursors = self._cursors[envs]
        starts = cursors - (cursors - positions) % self._rows
        first, last = self._episodes.span(envs, starts)
        return Places(envs, starts, first, np.maximum(first, cursors - self._rows + 1), last)

    def observed(self, leaf: int, envs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Returns one leaf of the observations that the environments `envs` have at the rows `steps`."""
        return self._arrays[leaf].take(self._index(envs, steps), axis=0)

    def reprioritize(self, items: np.ndarray, errors: np.ndarray) -> None:
        """Sets the priorities of `items` from their absolute `errors`, skipping any error that is not finite."""
        finite = np.isfinite(errors)
        priorities = (errors[finite].astype(np.float64) + _MIN_PRIORITY) ** self._config.priority_exponent
        self._tree.set(items[finite], priorities)
        self._highest_priority = priorities.max(initial=self._highest_priority)

    def break_off(self) -> None:
        """Marks the stored episodes as ended, because the next unrolls will not continue them."""
        self._is_closed = self._cursors > 0

    def contents(self) -> dict[str, np.ndarray]:
        """Returns the arrays to save: the counters, the layout, and views of the rows that have been filled."""
        filled = min(self._rows, int(self._cursors.max()) + self._stride)
        counters = {"cursors": self._cursors, "steps": self.steps_added, "highest_priority": self._highest_priority}
        tables = {name: x[:, : filled * x.shape[1] // self._rows] for name, x in self._tables().items()}
        for leaf, frames in self._frames.items():
            tables |= frames.contents(f"rows_{leaf}")
        return {name: np.asarray(x) for name, x in counters.items()} | tables | {"layout": np.array(self._layout())}

    def refill(self, contents: Mapping[str, np.ndarray]) -> None:
        """Restores the `contents` of a buffer, and truncates its unfinished episodes.

        If that buffer had another layout, its steps are added anew, and all get the same priority.
        """
        if contents["layout"].item() != self._layout():
            for rollout in repacked(contents, self._example, self._config, self._rows):
                self.add(rollout)
            self.steps_added = int(contents["steps"])
            return self.break_off()
        tables = self._tables()
        whole = [leaf for leaf in self._frames if f"rows_{leaf}_frames" not in contents]
        for name in tables.keys() - {f"rows_{leaf}" for leaf in whole}:
            values = contents[name]
            tables[name][:, : values.shape[1]] = values
        for leaf, frames in self._frames.items():
            if leaf not in whole:
                frames.refill(contents, f"rows_{leaf}")
            elif contents["cursors"].any():
                self._split_into(frames, contents[f"rows_{leaf}"])
        self._tree.rebuild()
        self._cursors, self.steps_added = contents["cursors"], int(contents["steps"])
        self._highest_priority = float(contents["highest_priority"])
        self.break_off()

    def _split_into(self, frames: FrameTable, observations: np.ndarray) -> None:
        """Fills `frames` from observations [environments, rows, ...] that were saved whole."""
        first = observations[:, :_ROWS_AT_ONCE]
        done = self._arrays[-1].reshape(len(observations), -1)[:, : first.shape[1]]
        frames.recognise(first.swapaxes(0, 1), done.T)
        for env, own in enumerate(observations):
            for start in range(0, len(own), _ROWS_AT_ONCE):
                steps = np.arange(start, min(len(own), start + _ROWS_AT_ONCE))
                frames[self._index(np.array(env), steps)] = own[steps]

    def _tables(self) -> dict[str, np.ndarray]:
        """Returns views of the stored arrays, each with the environments as its first axis."""
        arrays = {f"rows_{i}": x.slots if i in self._frames else x for i, x in enumerate(self._arrays)}
        arrays |= {"states": self._states, "priorities": self._tree.leaves[: len(self._states)]}
        envs = self._config.num_envs
        tables = {name: x.reshape(envs, len(x) // envs, *x.shape[1:]) for name, x in arrays.items()}
        return tables | ({} if self._episodes is None else self._episodes.tables)

    def _layout(self) -> str:
        shapes = {name: (x.shape, x.dtype.str) for name, x in self._tables().items()}
        for leaf, x in self._frames.items():
            shapes[f"rows_{leaf}"] = ((self._config.num_envs, self._rows, *x.shape[1:]), x.dtype.str)
        return repr((shapes, self._column_names, self._length, bool(self._config.priority_exponent)))

    def _end_episodes(self) -> None:
        """Truncates the closed episodes, and pads up to the next unroll, which overwrites the last padding row."""
        envs = np.flatnonzero(self._is_closed)
        rows = self._index(envs, self._cursors[envs])
        padding = self._example.with_rows([np.stack([x.take(rows, axis=0)] * (self._stride + 1)) for x in self._arrays])
        padding.env[0], padding.done[:], padding.terminated[1:], padding.reward[1:] = envs, True, False, 0
        self._append(padding, np.arange(len(envs)))
        self._is_closed[:] = False

    def _append(self, batch: Rollout, unrolls: np.ndarray) -> None:
        """Adds at most one unroll per environment. The next unroll's first row will overwrite its last row."""
        envs = batch.env[0, unrolls]
        steps = self._cursors[envs] + np.arange(len(batch.done))[:, None]  # [T + 1, B]
        rows = self._index(envs, steps)
        for array, values in zip(self._arrays, batch.by_row(), strict=True):
            array[rows] = values[:, unrolls]
        self._states[rows[0] // self._stride] = batch.state[0, unrolls]
        self._cursors[envs] = steps[-1]
        if self._episodes is not None:
            self._episodes.add(envs, steps, batch.done[:, unrolls])

        starts = steps[1:] - self._length  # The first rows of the items that the new rows complete.
        completed = self._index(envs, starts)[(starts >= 0) & (starts % self._stride == 0)]
        if not self._has_memory:
            completed = completed[~self._arrays[-1][completed]]  # A transition from a final row is padding.
        overwritten = rows[:: self._stride].ravel()
        self._tree.leaves[overwritten // self._stride] = 0.0
        self._tree.leaves[completed // self._stride] = self._highest_priority
        self._tree.refresh(np.concatenate([overwritten, completed]) // self._stride)

    def _index(self, envs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return envs * self._rows + steps % self._rows


class _EpisodeIndex:
    """Numbers each environment's episodes, and records their first and last rows.

    The numbers wrap around at `rows`, since a ring buffer cannot hold more episodes than rows.
    """

    def __init__(self, envs: int, rows: int) -> None:
        self._rows = rows
        self._numbers, self._firsts, self._lasts = np.zeros((3, envs, rows), np.int64)
        self.tables = {"episode_numbers": self._numbers, "episode_firsts": self._firsts, "episode_lasts": self._lasts}

    def add(self, envs: np.ndarray, steps: np.ndarray, done: np.ndarray) -> None:
        """Records new rows. `steps` and `done` are [T + 1, B], and their first row repeats the last one added."""
        envs = np.broadcast_to(envs, steps.shape)
        numbers = (self._numbers[envs[0], steps[0] % self._rows] + done.cumsum(0) - done) % self._rows
        self._numbers[envs, steps % self._rows] = numbers
        self._firsts[envs[1:][done[:-1]], numbers[1:][done[:-1]]] = steps[1:][done[:-1]]
        last = done | (steps == steps[-1])
        self._lasts[envs[last], numbers[last]] = steps[last]

    def span(self, envs: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first and last row of the episodes that contain the rows `steps`."""
        numbers = self._numbers[envs, steps % self._rows]
        return self._firsts[envs, numbers], self._lasts[envs, numbers]
