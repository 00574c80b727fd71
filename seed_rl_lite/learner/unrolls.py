"""From the steps of groups to batches of unrolls."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.learner.agent import Unroll
from seed_rl_lite.learner.episodes import Episodes
from seed_rl_lite.networks.policy import History, Policy


@dataclasses.dataclass
class Columns:
    """Unrolls side by side, each in a column of every array."""

    observation: list[np.ndarray]  # [T + 1, B, ...]
    reward: np.ndarray  # [T + 1, B]
    terminated: np.ndarray  # [T + 1, B]
    done: np.ndarray  # [T + 1, B]
    action: np.ndarray  # [T + 1, B, draw_size]
    behaviour: np.ndarray  # [T, B, param_size]
    version: np.ndarray  # [T, B], of the weights that acted
    state: np.ndarray  # [1, B, S]
    env: np.ndarray  # [1, B]

    @classmethod
    def empty(cls, policy: Policy, length: int, width: int) -> "Columns":
        def array(rows: int, shape: tuple[int, ...] = (), dtype: object = np.float32) -> np.ndarray:
            return np.zeros((rows, width, *shape), dtype)  # type: ignore[call-overload]

        return cls(
            [array(length + 1, leaf.space.shape, leaf.space.dtype) for leaf in policy.spaces.observation_leaves],
            reward=array(length + 1),
            terminated=array(length + 1, dtype=bool),
            done=array(length + 1, dtype=bool),
            action=array(length + 1, (policy.distribution.draw_size,)),
            behaviour=array(length, (policy.distribution.param_size,)),
            version=array(length, dtype=np.int64),
            state=array(1, (policy.state_size,)),
            env=array(1, dtype=np.int64),
        )

    def results(self) -> list[np.ndarray]:
        """The arrays that match `Steps.results`."""
        return [*self.observation, self.reward, self.terminated, self.done]

    def arrays(self) -> list[np.ndarray]:
        return [*self.results(), self.action, self.behaviour, self.version, self.state, self.env]

    def unroll(self, real: np.ndarray) -> Unroll:
        history = History(self.observation, self.reward, self.done, self.action, self.state)
        return Unroll(history, self.terminated[1:], real, self.behaviour)


class Track:
    """One group's unroll in the making, and its recurrent state."""

    def __init__(self, policy: Policy, length: int, steps: Steps, first_env: int) -> None:
        size = len(steps.done)
        self.steps = steps
        self.envs = slice(first_env, first_env + size)
        self.columns = Columns.empty(policy, length, size)
        self.columns.env[0] = np.arange(first_env, first_env + size)
        self.state = np.zeros((size, policy.state_size), np.float32)
        self._length = length
        self._copies = list(zip(self.columns.results(), steps.results(), strict=True))
        self._row = -1  # Of the newest observation.

    def observe(self) -> bool:
        """Records the group's newest step, and says whether that completes the unroll."""
        self._row += 1
        for rows, values in self._copies:
            rows[self._row] = values
        return self._row == self._length

    def acted(self, draws: np.ndarray, parameters: np.ndarray, state: np.ndarray, version: int) -> None:
        columns, row = self.columns, self._row
        columns.action[row], columns.behaviour[row], columns.version[row] = draws, parameters, version
        if state.size:
            self.state = np.where(self.steps.done[:, None], np.float32(0), state)

    def roll_over(self, episodes: Episodes) -> None:
        """Makes the last row the first of the next unroll, so that no transition falls between them."""
        columns = self.columns
        real = ~columns.done[:-1]
        episodes.add(self.envs, columns.reward[1:], real, columns.done[1:] & real)
        for rows, _ in self._copies:
            rows[0] = rows[-1]
        columns.state[0] = self.state
        self._row = 0

    def abandon(self, episodes: Episodes, version: int) -> None:
        """Drops the partial unroll. Its first row stays, as a time limit, so the stream remains well-formed."""
        episodes.abandon(self.envs)
        self._row = min(self._row, 0)
        self.columns.done[0], self.columns.version[0] = True, version
        self.state = np.zeros_like(self.state)


class Batcher:
    """Packs unrolls into batches of a fixed width, whatever the size of a group."""

    def __init__(self, policy: Policy, length: int, width: int) -> None:
        self._empty = lambda: Columns.empty(policy, length, width)
        self._batch, self._width = self._empty(), width
        self.filled = 0

    def add(self, columns: Columns) -> Iterator[Columns]:
        """Copies `columns` in, and yields each batch that they complete."""
        taken, size = 0, columns.env.size
        while taken < size:
            count = min(size - taken, self._width - self.filled)
            for target, source in zip(self._batch.arrays(), columns.arrays(), strict=True):
                target[:, self.filled : self.filled + count] = source[:, taken : taken + count]
            taken, self.filled = taken + count, self.filled + count
            if self.filled == self._width:
                batch, self._batch, self.filled = self._batch, self._empty(), 0
                yield batch
