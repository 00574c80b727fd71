"""Tracks the returns, lengths and final `info` of finished episodes."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seed_rl_lite.envs.info import GAME_COLUMNS, PLAYER_RETURN, InfoMeans, metric_columns, of_games

WINDOW = 100
_OPENING = 16  # At least this many episodes are used to measure the performance at the start of a run.


class Episodes:
    """Accumulates every environment's episodes across unrolls, and keeps the last `WINDOW` that finished.

    Attributes:
        recent: The (return, length) of each of the last `WINDOW` episodes.
        info: The means of values from those episodes' final `info`, and of each player's returns.
        opening: The returns of each environment's first episodes. They are counted per environment, because the first
            episodes to finish overall are biased towards short ones.
        later_count: The number of finished episodes after the opening ones.
    """

    def __init__(
        self,
        num_envs: int,
        info_keys: Iterable[str] = (),
        recent: Iterable[Iterable[float]] = (),
        recent_info: Mapping[str, Sequence[Any]] | None = None,
        seats: int = 1,
        players: Sequence[Any] = (),
        cost_key: str | None = None,
    ) -> None:
        """Tracks `num_envs` slots, of which each environment takes `seats`. The `recent` arguments resume a run."""
        self._of_players = [f"return/{player}" for player in players]
        self.info = InfoMeans([*metric_columns(info_keys, cost_key), *self._of_players], WINDOW, recent_info or {})
        self.recent = collections.deque(map(tuple, recent), maxlen=WINDOW)
        self._running = np.zeros((num_envs, 2))
        self.opening: list[float] = []
        self._owners, count = np.arange(num_envs) // seats, -(-num_envs // seats)
        self._openings_due = np.full(count, 0 if self.recent else -(-_OPENING // count))
        self.later_count = len(self.recent)

    def add(
        self, envs: slice, rewards: np.ndarray, real: np.ndarray, ends: np.ndarray, finals: Mapping[str, np.ndarray]
    ) -> None:
        """Records T steps of B slots.

        Args:
            envs: The B slots that the steps come from.
            rewards: The unclipped rewards, [T, B].
            real: The mask, which is false on padding, [T, B].
            ends: Whether each step ends an episode, [T, B].
            finals: The `FromFinalInfo` columns by name, [T, B] each.
        """
        if GAME_COLUMNS.keys() <= finals.keys():
            ends, totals = of_games(ends, finals)
            columns, times = np.nonzero(ends.T)
            finished = totals[times, columns]
        else:
            columns, times = np.nonzero(ends.T)
            finished = self._summed(envs, np.stack([rewards * real, real], -1), columns, times)
        self.later_count += len(finished)
        order = np.argsort(times, kind="stable")
        if self._openings_due.any():
            for owner, total in zip(self._owners[envs][columns[order]], finished[order, 0].tolist(), strict=True):
                if self._openings_due[owner]:
                    self._openings_due[owner] -= 1
                    self.opening.append(total)
                    self.later_count -= 1
        latest = order[-WINDOW:]
        self.recent.extend(map(tuple, finished[latest].tolist()))
        for name, values in finals.items() if latest.size else ():
            self.info.add(name, values[times[latest], columns[latest]].tolist())

    def add_games(self, envs: slice, finals: Mapping[str, np.ndarray]) -> None:
        """Records the games that ended in T steps of the slots `envs`, given their `FromFinalInfo` columns, [T, B]."""
        ends = np.isfinite(finals["game/length"])
        self.add(envs, ends, ends, ends, finals)
        returns = finals[PLAYER_RETURN].reshape(-1, len(self._of_players))[ends.ravel()[:: len(self._of_players)]]
        for name, own in zip(self._of_players, returns.T, strict=True):
            self.info.add(name, own[~np.isnan(own)].tolist())

    def _summed(self, envs: slice, steps: np.ndarray, columns: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Sums `steps` [T, B, 2] over each episode that ends at (`times`, `columns`), which are sorted by column."""
        totals = np.cumsum(steps, axis=0, dtype=np.float64) + self._running[envs]
        at_end, same_env = totals[times, columns], columns[1:] == columns[:-1]
        finished = at_end.copy()
        finished[1:][same_env] -= at_end[:-1][same_env]
        running = totals[-1].copy()
        running[columns] = running[columns] - at_end  # If a column has several ends, the last one is used.
        self._running[envs] = running
        return finished

    def abandon(self, envs: slice) -> None:
        """Discards the unfinished episodes of the slots `envs`."""
        self._running[envs] = 0

    @property
    def mean_return(self) -> float | None:
        """The mean return of the recent episodes, or None if none has finished."""
        return self._mean(0)

    @property
    def mean_length(self) -> float | None:
        """The mean length of the recent episodes in steps, or None if none has finished."""
        return self._mean(1)

    def _mean(self, column: int) -> float | None:
        return sum(episode[column] for episode in self.recent) / len(self.recent) if self.recent else None
