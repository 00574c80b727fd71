"""Returns, lengths and final `info` of finished episodes."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seed_rl_lite.envs.info import GAME_COLUMNS, InfoMeans, metric_columns, of_games

WINDOW = 100
_OPENING = 16  # Episodes by which the start of a run is judged, at the least.


class Episodes:
    """Follows every environment through its unrolls, and keeps the last `WINDOW` episodes."""

    def __init__(
        self,
        num_envs: int,
        info_keys: Iterable[str] = (),
        recent: Iterable[Iterable[float]] = (),
        recent_info: Mapping[str, Sequence[Any]] | None = None,
        seats: int = 1,
    ) -> None:
        """`num_envs` counts rows, of which one environment takes up `seats`."""
        self.info = InfoMeans(metric_columns(info_keys), WINDOW, recent_info or {})
        self.recent = collections.deque(map(tuple, recent), maxlen=WINDOW)  # (return, length)
        self._running = np.zeros((num_envs, 2))
        # The first returns of each environment, since the first to come in at all are those of short episodes.
        self.opening: list[float] = []
        self._owners, count = np.arange(num_envs) // seats, -(-num_envs // seats)
        self._openings_due = np.full(count, 0 if self.recent else -(-_OPENING // count))
        self.later_count = len(self.recent)  # Of the other episodes.

    def add(
        self, envs: slice, rewards: np.ndarray, real: np.ndarray, ends: np.ndarray, finals: Mapping[str, np.ndarray]
    ) -> None:
        """Takes [T, B] steps: unclipped rewards, whether they are real and end an episode, and the final columns."""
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

    def _summed(self, envs: slice, steps: np.ndarray, columns: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The totals of `steps` [T, B, 2] over the episodes that end at those places, which are in order of columns."""
        totals = np.cumsum(steps, axis=0, dtype=np.float64) + self._running[envs]
        at_end, same_env = totals[times, columns], columns[1:] == columns[:-1]
        finished = at_end.copy()
        finished[1:][same_env] -= at_end[:-1][same_env]
        running = totals[-1].copy()
        running[columns] = running[columns] - at_end  # Where a column repeats, its last end counts.
        self._running[envs] = running
        return finished

    def abandon(self, envs: slice) -> None:
        self._running[envs] = 0

    @property
    def mean_return(self) -> float | None:
        return self._mean(0)

    @property
    def mean_length(self) -> float | None:
        return self._mean(1)

    def _mean(self, column: int) -> float | None:
        return sum(episode[column] for episode in self.recent) / len(self.recent) if self.recent else None
