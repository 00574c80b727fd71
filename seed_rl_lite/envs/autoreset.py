"""Finds out when a vector environment resets its sub-environments."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.layers import layers
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.envs.vector_info import entry_of, member_info
from seed_rl_lite.errors import BadData

_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")  # Gymnasium's, Gym's and SB3's.
_TELLING_ENDS = 8  # So many episodes must end on their first observation before that counts as a sign.


def declared_mode(env: Any) -> gym.vector.AutoresetMode | None:
    """Returns the autoreset mode that a vector environment declares, or None.

    The `metadata` that all vector environments inherit does not count, because ale-py writes its own mode there.
    """
    own = {} if env.metadata is gym.vector.VectorEnv.metadata else env.metadata
    mode = own.get("autoreset_mode", getattr(env.unwrapped, "autoreset_mode", None))
    return None if mode is None else gym.vector.AutoresetMode(mode)


def final_observation(spaces: Spaces, info: Any, member: int, keys: Sequence[str]) -> Any:
    """Returns the final observation that `info` has for a sub-environment under one of `keys`, or None."""
    for key in keys:
        batch = info.get(key) if isinstance(info, Mapping) else None
        if isinstance(batch, tuple) and isinstance(spaces.observation, gym.spaces.Tuple):
            return entry_of(batch, member, tuples_nest=True)
        if (final := member_info(info, member, [key]).get(key)) is not None:
            return final
    return None


class NextStepCheck:
    """Watches a vector environment that declares no mode, and is therefore read as next-step, for signs of same-step.

    Args:
        name: The environment's name in messages.
        spaces: The spaces of one sub-environment.
        env: The vector environment.
        steps: Its rows of the step arrays, which hold the first observations.
    """

    def __init__(self, name: str, spaces: Spaces, env: Any, steps: Any) -> None:
        self._name, self._spaces, self._steps = name, spaces, steps
        self._observed = steps.observation[: len(spaces.own_leaves)]
        self._first = [rows.copy() for rows in self._observed]
        self._has_own_rewards = not any(isinstance(x, gym.vector.VectorRewardWrapper) for x in layers(env))
        self._has_own_observations = not any(isinstance(x, gym.vector.VectorObservationWrapper) for x in layers(env))
        self._ended_on_first = np.zeros(len(steps.done), bool)
        self._telling_ends: float = 0

    def check(self, info: Any, starts: np.ndarray) -> None:
        """Raises `BadData` if the newest step shows same-step autoreset. `starts` marks the rows that ended before."""
        steps = self._steps
        for row in np.flatnonzero(starts).tolist():
            is_first = self._shows(row, [first[row] for first in self._first])
            is_restart = is_first and not self._ended_on_first[row]
            if not is_restart and (steps.done[row] or (steps.reward[row] and self._has_own_rewards)):
                self._refuse("the step after an episode's end has a reward or another end")
            self._telling_ends += 1 if self._ended_on_first[row] and not is_first else -np.inf
            if self._telling_ends >= _TELLING_ENDS:
                self._refuse("each episode ends on its first observation, and the next begins on another")
        for row in np.flatnonzero(steps.done).tolist():
            self._ended_on_first[row] = self._shows(row, [first[row] for first in self._first])
            final = final_observation(self._spaces, info, row, _FINAL_KEYS) if self._has_own_observations else None
            if final is not None and not self._shows(row, [leaf.pick(final) for leaf in self._spaces.own_leaves]):
                self._refuse("its info has a final observation other than the one returned")

    def _shows(self, row: int, leaves: Sequence[Any]) -> bool:
        pairs = zip(self._observed, leaves, strict=True)
        return all(np.array_equal(rows[row].ravel(), np.asarray(x, rows.dtype).ravel()) for rows, x in pairs)

    def _refuse(self, sign: str) -> None:
        raise BadData(
            f"{self._name} declares no autoreset mode, and seems to reset in the same step, since {sign}: give it "
            'metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP} and info["final_obs"], or '
            "NEXT_STEP if it resets in the next step"
        )
