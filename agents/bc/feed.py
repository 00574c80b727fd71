"""A feed of demonstrations. Each unroll is a segment of one episode, padded to the unroll length."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.datasets import Dataset, open_datasets
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.datasets.episode_file import EpisodeFile
from seed_rl_lite.feeds.datasets.rows import Rows
from seed_rl_lite.feeds.unroll import Rollout
from seed_rl_lite.storage.folder import RunFolder

from ..extend import Feed, Unroll
from .config import BCConfig

_log = logging.getLogger(__name__)
_ENOUGH_HELD_OUT = 10_000  # About this many steps are held out at most, which bounds the cost of validation.


class Segment(NamedTuple):
    episode: int
    first: int  # The index of the segment's first step in the episode.


class Context(NamedTuple):
    """For each unroll, L steps from each of N other episodes of its task. Each array is [1, B, N, L, ...]."""

    observation: list[np.ndarray]
    draws: np.ndarray  # The actions, as pre-squash samples.
    present: np.ndarray  # False on padding.


class DemoBatch(NamedTuple):
    """A batch of demonstrations. For a recurrent policy, the update feeds back each unroll's last state, [1, B, S]."""

    unroll: Unroll
    context: Context | tuple[()]


class Demonstrations(Feed[DemoBatch]):
    """Yields batches of segments from the datasets.

    For a policy with no memory, segments are sampled at random. For a recurrent policy, each of the B slots in the
    batch follows one episode from start to end, and carries its state from one batch to the next.
    """

    config: BCConfig
    _file: EpisodeFile | None = None

    def open(self, make_env: Callable[[], gym.Env]) -> None:
        """Copies the datasets into an episode file in the run folder, and holds out episodes for validation."""
        config, self.wants_feedback = self.config, self.layout.policy.has_memory
        self._rows = Rows(self.layout, config.time_limits == "terminal")
        self._file = file = EpisodeFile(self._rows.dtype, RunFolder(config.logdir).path)
        self._task_of, self._held_out = list[int](), list[int]()
        datasets = open_datasets(config.dataset, config, make_env)
        self._tasks = [self._copy_in(dataset, task, file) for task, dataset in enumerate(datasets)]
        self._lengths = np.array(file.lengths)
        self._pools = self._tasks if config.context_episodes else [np.concatenate(self._tasks)]
        # Cumulative sampling weights, with which all steps of a pool are trained on equally often.
        self._shares = [
            np.cumsum(self._segments_in(pool) ** (not self.layout.policy.has_memory)) for pool in self._pools
        ]
        self._batches = self._batches_of(self._by_slot(self._sampled()), self.rng)
        if not self._held_out and config.held_out_fraction:
            _log.warning("there are too few episodes to hold any out, so the best policy is the last")

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[DemoBatch]:
        yield next(self._batches)

    def held_out(self) -> Iterator[tuple[DemoBatch, int]]:
        """Yields each validation batch, with its number of steps that are not padding."""
        runs: Iterable[Sequence[Segment]] = map(self._segments_of, self._held_out)
        if not self.layout.policy.has_memory:
            runs = ([segment] for run in runs for segment in run)
        for batch in self._batches_of(self._by_slot(iter(runs)), np.random.default_rng(self.config.seed)):
            yield batch, int(batch.unroll.real.sum())

    def with_unroll(self, batch: DemoBatch, change: Callable[[Unroll], Unroll]) -> DemoBatch:
        return batch._replace(unroll=change(batch.unroll))

    def learned(self, feedback: np.ndarray) -> None:
        """Stores the recurrent states [1, B, S] from which the next batch continues."""
        self._state[:] = feedback

    def _copy_in(self, dataset: Dataset, task: int, file: EpisodeFile) -> np.ndarray:
        """Checks a dataset and copies it into `file`. Returns the indices of the episodes that are not held out."""
        config, read = self.config, (self._rows.of(dataset, index) for index in range(len(dataset)))
        episodes = [file.append(rows) for rows in read if len(rows) > 1]
        self._task_of += [task] * len(episodes)
        least = 2 if config.context_episodes else 1  # One to imitate, and another to show the task.
        require(len(episodes) >= least, f"the dataset {dataset.name} has {len(episodes)} episodes, and needs {least}")
        shuffled = np.random.default_rng([config.seed, task]).permutation(episodes)
        steps = np.cumsum([file.lengths[episode] for episode in shuffled])
        enough = 1 + int(np.searchsorted(steps, _ENOUGH_HELD_OUT / len(config.dataset)))
        count = min(math.ceil(config.held_out_fraction * len(episodes)), len(episodes) - least, enough)
        self._held_out += shuffled[:count].tolist()
        return shuffled[count:]

    def _segments_in(self, episodes: np.ndarray) -> np.ndarray:
        return -(-self._lengths[episodes] // self.config.unroll_length)

    def _segments_of(self, episode: int) -> list[Segment]:
        return [Segment(episode, first) for first in range(0, self._lengths[episode], self.config.unroll_length)]

    def _sampled(self) -> Iterator[Sequence[Segment]]:
        """Yields random runs of segments for ever: whole episodes for a recurrent policy, otherwise single segments."""
        count, length = self.config.batch_size, self.config.unroll_length
        while True:
            pools, uniform = self.rng.integers(len(self._pools), size=count), self.rng.random(count)
            episodes = np.zeros(count, np.int64)
            for pool in np.unique(pools):
                shares, own = self._shares[pool], pools == pool
                episodes[own] = self._pools[pool][np.searchsorted(shares, uniform[own] * shares[-1], "right")]
            firsts = self.rng.integers(self._segments_in(episodes)) * length
            for episode, first in zip(episodes.tolist(), firsts.tolist(), strict=True):
                yield self._segments_of(episode) if self.layout.policy.has_memory else [Segment(episode, first)]

    def _by_slot(self, runs: Iterator[Sequence[Segment]]) -> Iterator[list[Segment | None]]:
        """Yields one segment for each slot of the batch. A slot takes the next run when its own has ended."""
        slots = [itertools.chain.from_iterable(runs) for _ in range(self.config.batch_size)]
        while any(segments := [next(slot, None) for slot in slots]):
            yield segments

    def _batches_of(self, batches: Iterator[list[Segment | None]], rng: np.random.Generator) -> Iterator[DemoBatch]:
        config, state = self.config, self.layout.empty(1, self.config.batch_size).state
        assert self._file is not None
        for segments in batches:
            rows = self._rows.padding(config.batch_size, config.unroll_length + 1)
            for segment, target in zip(segments, rows.view(np.uint8), strict=True):
                if segment:
                    self._file.read(*segment, target)
            state[0, [not (segment and segment.first) for segment in segments]] = 0
            rollout = self._rows.rollout(rows)
            self._state = rollout.state = state
            context = self._context(segments, rng) if config.context_episodes else ()
            yield DemoBatch(rollout.unroll(~rollout.done[:-1]), context)

    def _context(self, segments: Sequence[Segment | None], rng: np.random.Generator) -> Context:
        """Samples, for each segment, steps from up to `--context_episodes` other episodes of the same task."""
        most, size = self.config.context_episodes, min(self.config.context_steps, self._lengths.max())
        rows = self._rows.padding(len(segments), most, size)
        assert self._file is not None
        for segment, targets in zip(segments, rows.view(np.uint8), strict=True):
            if not segment:
                continue
            task = self._tasks[self._task_of[segment.episode]]
            sampled = task[rng.choice(len(task), min(most + 1, len(task)), replace=False)]
            others = sampled[sampled != segment.episode][: rng.integers(most) + 1]
            for episode, target in zip(others.tolist(), targets, strict=False):
                if self._lengths[episode] <= size:
                    self._file.read(episode, 0, target)
                    continue
                steps = rng.choice(self._lengths[episode], size, replace=False).tolist()
                for step, row in zip(steps, target.reshape(size, -1), strict=True):
                    self._file.read(episode, step, row)
        *observed, _, draws, _, done = self._rows.fields(rows[None])
        return Context(observed[: len(self.layout.policy.spaces.observation_leaves)], draws, ~done)
