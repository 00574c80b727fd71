"""Assembles the steps of groups into unrolls, and unrolls into batches."""

from collections.abc import Iterator

import numpy as np

from seed_rl_lite.envs.episodes import Episodes
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.feeds.unroll import Layout, Rollout
from seed_rl_lite.inference.inference import Decided


class UnrollBuilder:
    """Builds one group's current unroll step by step, and holds the group's recurrent state."""

    def __init__(self, layout: Layout, length: int, steps: Steps, first_env: int) -> None:
        size = len(steps.done)
        self.steps = steps
        self.envs = slice(first_env, first_env + size)
        self.rollout = rollout = layout.empty(length, size)
        rollout.env[0] = np.arange(first_env, first_env + size)
        self.state = np.zeros((size, layout.policy.state_size), np.float32)
        self._length = length
        self._finals = {name: np.zeros((length + 1, size)) for name in steps.info if name not in layout.from_info}
        info = [(self._finals | rollout.columns)[name] for name in steps.info]
        results = [*rollout.observation, rollout.reward, rollout.terminated, rollout.done, *info]
        self._copies = list(zip(results, steps.results(), strict=True))
        self._row = -1  # The time index of the newest observation.

    def observe(self) -> bool:
        """Records the group's newest step, and returns whether that completes the unroll."""
        self._row += 1
        for rows, values in self._copies:
            rows[self._row] = values
        return self._row == self._length

    @property
    def numbers(self) -> np.ndarray:
        """The index of each slot among the run's environments, [B]."""
        return self.rollout.env[0]

    def acted(self, decided: Decided, version: int) -> None:
        """Gives the actor its actions, and records them with the `version` of the weights that chose them."""
        rollout, row = self.rollout, self._row
        for target, values in zip(self.steps.action, decided.action, strict=True):
            target[:] = values
        rollout.action[row], rollout.version[row] = decided.draws, version
        for name, values in decided.columns.items():
            rollout.columns[name][row] = values
        if decided.state is not None:
            self.state = np.where(self.steps.done[:, None], np.float32(0), decided.state)

    def roll_over(self, episodes: Episodes) -> None:
        """Adds the finished unroll to `episodes`, and starts the next from its last row, so no transition is lost."""
        rollout = self.rollout
        real = ~rollout.done[:-1]
        finals = {name: rows[1:] for name, rows in self._finals.items()}
        episodes.add(self.envs, rollout.reward[1:], real, rollout.done[1:] & real, finals)
        for rows, _ in self._copies:
            rows[0] = rows[-1]
        rollout.state[0] = self.state
        self._row = 0

    def abandon(self, episodes: Episodes, version: int) -> None:
        """Drops the partial unroll. Its first row is kept as a truncation, so that the stream stays well-formed."""
        episodes.abandon(self.envs)
        self._row = min(self._row, 0)
        self.rollout.done[0], self.rollout.version[0] = True, version
        self.state = np.zeros_like(self.state)

    def truncate(self) -> None:
        """Ends the episodes at the newest row, and keeps the partial unroll for the next steps to continue."""
        if self._row >= 0:
            self.rollout.done[self._row] = True
        self.state = np.zeros_like(self.state)

    def pad(self) -> bool:
        """Completes a truncated unroll with padding. It returns False if there has never been a step."""
        if self._row < 0:
            return False
        rollout, rest = self.rollout, slice(self._row + 1, None)
        for rows in rollout.by_row():
            rows[rest] = rows[self._row]
        rollout.reward[rest], rollout.terminated[rest] = 0, False
        return True

    def trade_slots(self, idle: "UnrollBuilder") -> None:
        """Continues in the slots of a builder whose last unroll ended in padding, and leaves it the present ones.

        It is called between two unrolls. The stream in the present slots then ends as if it were truncated.
        """
        for ours, theirs in zip(self.rollout.by_row(), idle.rollout.by_row(), strict=True):
            theirs[0] = ours[0]
        self.rollout.env, idle.rollout.env = idle.rollout.env, self.rollout.env
        idle._row = 0
        idle.truncate()


class Batcher:
    """Packs unrolls into batches of a fixed width, whatever the size of a group."""

    def __init__(self, layout: Layout, length: int, width: int) -> None:
        self._empty = lambda: layout.empty(length, width)
        self._batch, self._width, self._filled = self._empty(), width, 0

    def add(self, rollout: Rollout) -> Iterator[Rollout]:
        """Copies `rollout` in, and yields each batch that it completes."""
        taken, size = 0, rollout.env.size
        while taken < size:
            count = min(size - taken, self._width - self._filled)
            for target, source in zip(self._batch.arrays(), rollout.arrays(), strict=True):
                target[:, self._filled : self._filled + count] = source[:, taken : taken + count]
            taken, self._filled = taken + count, self._filled + count
            if self._filled == self._width:
                batch, self._batch, self._filled = self._batch, self._empty(), 0
                yield batch
