"""Batches of demonstrations. Each unroll is a stretch of one episode, padded with filler."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.feeds.feed import Feed
from seed_rl_lite.feeds.recorded import Rows
from seed_rl_lite.feeds.tape import Tape
from seed_rl_lite.feeds.unroll import Rollout, Unroll
from seed_rl_lite.runs.folder import RunFolder
from seed_rl_lite.settings import require

from .config import BCConfig

_log = logging.getLogger(__name__)
_ENOUGH_HELD_OUT = 10_000  # Steps. No further episodes are held out, so that assessing costs the same for any dataset.


class Stretch(NamedTuple):
    episode: int
    first: int  # Its first step.


class Context(NamedTuple):
    """For each unroll, L steps of each of N other episodes of its task. Each is [1, B, N, L, ...]."""

    observation: list[np.ndarray]
    draws: np.ndarray
    present: np.ndarray  # False on padding.


class Lesson(NamedTuple):
    """The update's feedback on it is the state after each unroll, [1, B, S], if the policy has a memory."""

    unroll: Unroll
    context: Context | tuple[()]


class Demonstrations(Feed[Lesson]):
    """Without a memory, unrolls are drawn at random. With one, each column follows an episode and keeps its state."""

    config: BCConfig
    _tape: Tape | None = None

    def open(self, make_env: Callable[[], gym.Env]) -> None:
        config, self.wants_feedback = self.config, self.config.has_memory
        self._rows = Rows(self.layout, config.time_limits == "terminal")
        self._tape = tape = Tape(self._rows.dtype, RunFolder(config.logdir).path)
        self._task_of, self._held_out = list[int](), list[int]()
        self._tasks = [self._copied(dataset, task, tape) for task, dataset in enumerate(config.datasets())]
        self._lengths = np.array(tape.lengths)
        self._pools = self._tasks if config.context_episodes else [np.concatenate(self._tasks)]
        # So that each step is as likely to be learned from as any other of its pool.
        self._shares = [np.cumsum(self._stretches_in(pool) ** (not config.has_memory)) for pool in self._pools]
        self._lessons = self._course(self._lanes(self._drawn()), self.rng)
        if not self._held_out and config.held_out_fraction:
            _log.warning("there are too few episodes to hold any out, so the best policy is the last")

    def close(self) -> None:
        if self._tape is not None:
            self._tape.close()

    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[Lesson]:
        yield next(self._lessons)

    def held_out(self) -> Iterator[tuple[Lesson, int]]:
        runs: Iterable[Sequence[Stretch]] = map(self._stretches_of, self._held_out)
        if not self.config.has_memory:
            runs = ([stretch] for run in runs for stretch in run)
        for lesson in self._course(self._lanes(iter(runs)), np.random.default_rng(self.config.seed)):
            yield lesson, int(lesson.unroll.real.sum())

    def with_unroll(self, batch: Lesson, change: Callable[[Unroll], Unroll]) -> Lesson:
        return batch._replace(unroll=change(batch.unroll))

    def learned(self, feedback: np.ndarray) -> None:
        self._state[:] = feedback

    def _copied(self, dataset: Dataset, task: int, tape: Tape) -> np.ndarray:
        """Reads and checks all of a dataset. Returns the episodes that are not held out."""
        config, read = self.config, (dataset.episode(i, self.layout.policy.spaces) for i in range(len(dataset)))
        episodes = [tape.append(self._rows.of(episode)) for episode in read if len(episode.reward)]
        self._task_of += [task] * len(episodes)
        least = 2 if config.context_episodes else 1  # One to imitate, and another to show the task.
        require(len(episodes) >= least, f"the dataset {dataset.name} has {len(episodes)} episodes, and needs {least}")
        shuffled = np.random.default_rng([config.seed, task]).permutation(episodes)
        steps = np.cumsum([tape.lengths[episode] for episode in shuffled])
        enough = 1 + int(np.searchsorted(steps, _ENOUGH_HELD_OUT / len(config.dataset)))
        count = min(math.ceil(config.held_out_fraction * len(episodes)), len(episodes) - least, enough)
        self._held_out += shuffled[:count].tolist()
        return shuffled[count:]

    def _stretches_in(self, episodes: np.ndarray) -> np.ndarray:
        return -(-self._lengths[episodes] // self.config.unroll_length)

    def _stretches_of(self, episode: int) -> list[Stretch]:
        return [Stretch(episode, first) for first in range(0, self._lengths[episode], self.config.unroll_length)]

    def _drawn(self) -> Iterator[Sequence[Stretch]]:
        """Without end: whole episodes if the policy has a memory, and otherwise single stretches."""
        count, length = self.config.batch_size, self.config.unroll_length
        while True:
            pools, uniform = self.rng.integers(len(self._pools), size=count), self.rng.random(count)
            episodes = np.zeros(count, np.int64)
            for pool in np.unique(pools):
                shares, own = self._shares[pool], pools == pool
                episodes[own] = self._pools[pool][np.searchsorted(shares, uniform[own] * shares[-1], "right")]
            firsts = self.rng.integers(self._stretches_in(episodes)) * length
            for episode, first in zip(episodes.tolist(), firsts.tolist(), strict=True):
                yield self._stretches_of(episode) if self.config.has_memory else [Stretch(episode, first)]

    def _lanes(self, runs: Iterator[Sequence[Stretch]]) -> Iterator[list[Stretch | None]]:
        """Each column takes the next run when its own has ended."""
        lanes = [itertools.chain.from_iterable(runs) for _ in range(self.config.batch_size)]
        while any(stretches := [next(lane, None) for lane in lanes]):
            yield stretches

    def _course(self, batches: Iterator[list[Stretch | None]], rng: np.random.Generator) -> Iterator[Lesson]:
        config, state = self.config, self.layout.empty(1, self.config.batch_size).state
        assert self._tape is not None
        for stretches in batches:
            rows = self._rows.filler(config.batch_size, config.unroll_length + 1)
            for stretch, target in zip(stretches, rows.view(np.uint8), strict=True):
                if stretch:
                    self._tape.read(*stretch, target)
            state[0, [not (stretch and stretch.first) for stretch in stretches]] = 0
            rollout = self._rows.rollout(rows)
            self._state = rollout.state = state
            context = self._context(stretches, rng) if config.context_episodes else ()
            yield Lesson(rollout.unroll(~rollout.done[:-1]), context)

    def _context(self, stretches: Sequence[Stretch | None], rng: np.random.Generator) -> Context:
        most, size = self.config.context_episodes, min(self.config.context_steps, self._lengths.max())
        rows = self._rows.filler(len(stretches), most, size)
        assert self._tape is not None
        for stretch, targets in zip(stretches, rows.view(np.uint8), strict=True):
            if not stretch:
                continue
            task = self._tasks[self._task_of[stretch.episode]]
            drawn = task[rng.choice(len(task), min(most + 1, len(task)), replace=False)]
            others = drawn[drawn != stretch.episode][: rng.integers(most) + 1]
            for episode, target in zip(others.tolist(), targets, strict=False):
                if self._lengths[episode] <= size:
                    self._tape.read(episode, 0, target)
                    continue
                steps = rng.choice(self._lengths[episode], size, replace=False).tolist()
                for step, row in zip(steps, target.reshape(size, -1), strict=True):
                    self._tape.read(episode, step, row)
        *observation, _, draws, _, done = self._rows.fields(rows[None])
        return Context(observation, draws, ~done)
