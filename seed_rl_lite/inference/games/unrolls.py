"""Assembles the steps of players into unrolls. Each player's unroll grows at the pace of its own moves."""

import dataclasses

import numpy as np

from seed_rl_lite.envs.info import IS_NEW
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.feeds.unroll import Layout, Rollout
from seed_rl_lite.inference.inference import Decided


class PlayerUnrolls:
    """Builds the current unroll of each of one team's players in one group, and holds their recurrent states.

    Args:
        layout: The shapes of the team's rows.
        length: The number of steps in an unroll.
        steps: The team's view of the group's B slots.
        is_own: Which of the slots are the team's, [B].
        first: The index of the first of those among the team's environments.
        in_lockstep: Whether an absent player gets rows of padding, so that all unrolls are full at the same time.
    """

    def __init__(
        self, layout: Layout, length: int, steps: Steps, is_own: np.ndarray, first: int, in_lockstep: bool
    ) -> None:
        self._in_lockstep = in_lockstep
        self.steps, self.is_own, self._length = steps, is_own, length
        self._columns = np.maximum(is_own.cumsum() - 1, 0)  # Where each of the team's slots is in the rollout.
        self.numbers, count = first + self._columns, int(is_own.sum())
        self._rollout = rollout = layout.empty(length, count)
        rollout.env[0] = self.numbers[is_own]
        for leaf, rows in zip(layout.policy.spaces.observation_leaves, rollout.observation, strict=True):
            rows[:] = 0 if leaf.choices is None else leaf.space.start  # A player who never moves has only padding.
        self.state = np.zeros((len(is_own), layout.policy.state_size), np.float32)
        self._earlier_state = np.zeros_like(rollout.state[0])  # The state before each player's newest row.
        self._newest = np.full(count, -1)  # The time index of each player's newest row.
        targets = [*rollout.observation, rollout.reward, rollout.terminated, rollout.done]
        sources = [*steps.observation, steps.reward, steps.terminated, steps.done]
        self._copies = [*zip(targets, sources, strict=True)]
        self._copies += [(rollout.columns[name], steps.info[name]) for name in layout.from_info]

    def observe(self, is_learning: np.ndarray) -> bool:
        """Records the new rows of the slots [B] that the current policy plays. Returns whether an unroll is full."""
        is_new = self.is_own & ((self.steps.info[IS_NEW] > 0) | self._in_lockstep)
        slots = np.flatnonzero(is_new & is_learning)
        columns = self._columns[slots]
        self._newest[columns] = times = self._newest[columns] + 1
        for rows, values in self._copies:
            rows[times, columns] = values[slots]
        if self.state.size:
            self._earlier_state[columns] = self.state[slots]
            self.state[is_new & self.steps.done] = 0
        return bool((times == self._length).any())

    def acted(self, slots: np.ndarray, decided: Decided, version: int | None) -> None:
        """Gives the actor the actions for `slots`, and records them, unless `version` is None for an earlier policy."""
        for target, values in zip(self.steps.action, decided.action, strict=True):
            target[slots] = values
        if decided.state is not None:
            self.state[slots] = decided.state
        if version is not None:
            rollout, columns = self._rollout, self._columns[slots]
            times = self._newest[columns]
            rollout.action[times, columns], rollout.version[times, columns] = decided.draws, version
            for name, values in decided.columns.items():
                rollout.columns[name][times, columns] = values

    def take(self, unfinished_too: bool) -> Rollout:
        """Returns the full unrolls, and starts each player's next one from its newest row.

        An unfinished unroll ends as if it were truncated at its newest row, and is then padded. That row's own step
        belongs to the next unroll, so every step is in exactly one.
        """
        rollout, length = self._rollout, self._length
        columns = np.flatnonzero(unfinished_too | (self._newest == length))
        newest, times = np.maximum(self._newest[columns], 0), np.arange(length + 1)[:, None]
        taken = rollout.with_rows([rows[np.minimum(times, newest), columns] for rows in rollout.by_row()])
        taken.done |= (times >= newest) & (newest < length)
        taken.reward[times > newest], taken.terminated[times > newest] = 0, False
        others = {name: getattr(rollout, name)[:, columns] for name in ("version", "state", "env")}
        for rows in rollout.by_row():
            rows[0, columns] = rows[newest, columns]
        rollout.state[0, columns] = self._earlier_state[columns]
        self._newest[columns] = np.minimum(self._newest[columns], 0)
        return dataclasses.replace(taken, **others)

    def excuse_lag(self, version: int) -> None:
        """Counts the moves that `take` carried over as made by the weights of `version`, so that none is dropped."""
        self._rollout.version[0] = version

    def abandon(self) -> None:
        """Drops the partial unrolls. Each first row is kept as a truncation, so that the streams stay well-formed."""
        self._newest, self._rollout.done[0], self.state[:] = np.minimum(self._newest, 0), True, 0
