"""Defines groups: environments that step together and write directly into their rows of the step arrays."""

import abc
import contextlib
import logging
import random
import traceback
import weakref
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.columns import summed_keys
from seed_rl_lite.envs.groups.checks import StepChecker
from seed_rl_lite.envs.info import InfoWriter
from seed_rl_lite.envs.layers import Proxy, seed_spaces
from seed_rl_lite.envs.masks import MaskReader, current_mask, is_maskable
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import nest
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData, one_line

_log = logging.getLogger(__name__)
_BOOLEANS = (bool, np.bool_)
_in_use: weakref.WeakValueDictionary[int, Any] = (
    weakref.WeakValueDictionary()
)  # This process's environments, by `id()`.


class TeamRows:
    """Reads and writes a group's rows in the spaces of one team. An environment that is no game has one team.

    Attributes:
        checker: The object that writes and checks observations and rewards.
        info: The object that writes the values and masks from `info`.
    """

    def __init__(self, source: EnvSource, steps: Steps, first: int) -> None:
        self._spaces = spaces = source.spaces
        self._steps, self.checker = steps, StepChecker(source, steps, first)
        mask = MaskReader(source.name, spaces, steps.observation[-1]) if spaces.mask_input else None
        expects_no_mask = not spaces.mask_leaves and is_maskable(spaces.action) and not source.as_given
        self.info = InfoWriter(source.name, source.columns, steps.info, mask, expects_no_mask)

    def actions(self) -> Sequence[Any]:
        """Returns one action for each row. They are copies, because an environment may keep a reference."""
        spaces = self._spaces
        columns = [
            array.tolist() if isinstance(leaf.space, gym.spaces.Discrete) else list(array.copy())
            for leaf, array in zip(spaces.action_leaves, self._steps.action, strict=True)
        ]
        if not spaces.action_leaves[0].path:
            return columns[0]
        return [nest(spaces.action, row) for row in zip(*columns, strict=True)]

    def fill_with_padding(self) -> None:
        """Gives every row an arbitrary valid observation, whose mask allows all actions."""
        leaves = zip(self._spaces.observation_leaves, self._steps.observation, strict=True)
        for index, (leaf, rows) in enumerate(leaves):
            rows[:] = index in self._spaces.mask_leaves if leaf.choices is None else leaf.space.start


class EnvGroup(abc.ABC):
    """A group of environments that step together.

    Args:
        source: The description from which the environments are made.
        steps: The group's rows of the step arrays.
        first: The number of the group's first slot.
        seed: The integers from which, together with its own number, each environment is seeded.
        busy_with: Before calling into an environment, the group writes its number to `busy_with[0]`. If that lies in
            shared memory, the learner can name the environment that crashed or hangs.
    """

    def __init__(
        self,
        source: EnvSource,
        steps: Steps,
        first: int,
        seed: Sequence[int],
        busy_with: MutableSequence[int],
    ) -> None:
        self.steps = steps
        self._source, self._first, self._seed, self._busy_with = source, first, seed, busy_with
        self._teams = [
            TeamRows(team, own, first) for team, own in zip(source.teams, steps.by_team(source), strict=True)
        ]
        self._checker, self._info = self._teams[0].checker, self._teams[0].info
        self.envs: list[Any] = []

    def start(self, calls: Sequence[EnvCall] = ()) -> None:
        """Makes the environments, replays the earlier `calls` on them, and writes their first observations."""
        self.steps.reward[:], self.steps.terminated[:], self.steps.done[:] = 0, False, False
        self._calls = calls
        self._checked(self._start)

    def step(self) -> None:
        """Steps the environments with the actions in `steps`, and writes the results there."""
        self._checked(self._step)

    def call(self, call: EnvCall) -> str:
        """Applies `call` to each environment, and returns the first error's message, or "" if there was none."""
        for number, env in enumerate(self.envs, self._first):
            self._busy_with[0] = number
            try:
                call.apply(env)
            except Exception as error:
                fault = f"calling {call.method} on environment {number} of {self._source.name} failed"
                return f"{fault} with {one_line(error)}\n{traceback.format_exc()}".rstrip()
        return ""

    def closing(self) -> Iterator[str]:
        """Closes the environments one at a time, and yields for each a warning if that failed, or else ""."""
        while self.envs:
            env = self.envs.pop()
            self._busy_with[0] = number = self._first + len(self.envs)
            _in_use.pop(id(env.unwrapped), None)
            try:
                env.close()
            except Exception as error:
                yield f"closing environment {number} of {self._source.name} failed with {one_line(error)}"
            else:
                yield ""

    def close(self) -> None:
        """Closes all the environments, and logs any failures."""
        for warning in filter(None, self.closing()):
            _log.warning("%s", warning)

    @abc.abstractmethod
    def _start(self) -> None: ...

    @abc.abstractmethod
    def _step(self) -> None: ...

    def _checked(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (ValueError, TypeError) as error:
            self._checker.explain(error, self._busy_with[0] - self._first)
            raise
        for team in self._teams:
            team.checker.check()
        if self._source.limits_are_terminal:
            self.steps.terminated[:] = self.steps.done

    def _fill_with_padding(self) -> None:
        """Marks every row as padding, which is `done` and holds an arbitrary valid observation."""
        self.steps.done[:] = True
        for team in self._teams:
            team.fill_with_padding()

    def _keep(self, env: Any) -> None:
        if id(env.unwrapped) in _in_use:
            raise BadData(
                f"making {self._source.name} gave the same {type(env.unwrapped).__name__} object twice, so its "
                "episodes would be mixed up: create a new one on each call"
            )
        _in_use[id(env.unwrapped)] = env.unwrapped
        seed_spaces(env, self._seed_of(self._first + len(self.envs) * self._source.seats) + 1)
        self.envs.append(env)

    def _first_reset(self, env: Any, row: int, seeded: bool = True) -> Any:
        """Replays the earlier calls, then resets the environment and returns its first (observation, info).

        If there are calls, it also resets before them, because they were originally made on an environment that had
        been reset.
        """
        seed = self._seed_of(self._first + row) if seeded else None
        if self._calls:
            env.reset(seed=seed)
        for call in self._calls:
            call.apply(env)
        return self._checker.opened(env.reset(seed=seed), row)

    def _seed_of(self, number: int) -> int:
        """Returns a seed of only 30 bits, because ale-py adds each sub-environment's index to it in an int32."""
        return int(np.random.SeedSequence([*self._seed, number]).generate_state(1)[0] >> 2)


class PythonGroup(EnvGroup):
    """Steps single environments in a plain loop, which has far less overhead than `SyncVectorEnv`."""

    def _start(self) -> None:
        self._write = self._checker.writer()
        for row in range(len(self.steps.done)):
            self._busy_with[0] = self._first + row
            env = self._source.make()
            self._keep(_RepeatAction(env, self._source) if self._source.repeats > 1 else env)
            observation, info = self._first_reset(self.envs[row], row)
            self._write(row, observation)
            self._info.write(row, info, starts=True, ends=False)

    def _step(self) -> None:
        steps, busy_with, first, write, checker = self.steps, self._busy_with, self._first, self._write, self._checker
        rewards, ends, dones = [], [], steps.done.tolist()
        every_step = self._info.reads_every_step
        for row, (env, action) in enumerate(zip(self.envs, self._teams[0].actions(), strict=True)):
            busy_with[0] = first + row
            if starts := dones[row]:
                observation, info = checker.opened(env.reset(), row)
                reward, terminated, truncated = 0.0, False, False
            else:
                observation, reward, terminated, truncated, info = env.step(action)
            write(row, observation)
            if type(terminated) not in _BOOLEANS or type(truncated) not in _BOOLEANS:
                terminated, truncated = checker.flag(row, terminated), checker.flag(row, truncated)
            rewards.append(reward)
            ends.append(terminated)
            dones[row] = done = terminated or truncated
            if done or every_step:
                self._info.write(row, info, starts, done)
        self._info.check_for_mask(info)
        checker.put_rewards(rewards)
        steps.terminated[:], steps.done[:] = ends, dones


def seed_global_generators(seed: Sequence[int], first: int) -> None:
    """Seeds `random` and `np.random`, for environments that use them rather than their own generator."""
    state = int(np.random.SeedSequence([*seed, first, 1]).generate_state(1)[0])
    random.seed(state)
    np.random.seed(state)


class _RepeatAction(Proxy):
    """Repeats each action, and sums rewards and costs. It stops if the episode ends or the mask forbids the action."""

    def __init__(self, env: Any, source: EnvSource) -> None:
        is_masked = bool(source.spaces.mask_leaves) and not source.as_given
        super().__init__(env, _repeats=source.repeats, _spaces=source.spaces, _is_masked=is_masked)
        vars(self)["_summed"] = set(summed_keys(source.columns).values())

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total: Any = 0.0
        sums: dict[str, Any] = {}
        for _ in range(self._repeats):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            for key in self._summed:
                with contextlib.suppress(LookupError, TypeError):  # The info's reader reports what is wrong.
                    sums[key] = sums.get(key, 0.0) + info[key]
            if terminated or truncated or (self._is_masked and not self._allows(action, observation, info)):
                break
        return observation, total, terminated, truncated, {**info, **sums} if sums else info

    def _allows(self, action: Any, observation: Any, info: Any) -> bool:
        try:
            mask = current_mask(self._spaces, observation, info)[None]
            return self._spaces.allows(mask, [leaf.pick(action) for leaf in self._spaces.action_leaves])[0]
        except (LookupError, TypeError, ValueError):  # The step's checks then say what is wrong with the mask.
            return False
