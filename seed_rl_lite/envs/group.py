"""Environments that step together and write straight into their rows of the step arrays."""

import abc
import random
from collections.abc import MutableSequence, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.checks import StepChecker
from seed_rl_lite.envs.info import InfoWriter
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import nest
from seed_rl_lite.envs.steps import Steps


class EnvGroup(abc.ABC):
    """Environments `first`, `first + 1`, ... Each is seeded from `seed` and its own number.

    Before calling into an environment, a group writes its number to `busy_with[0]`. When that lies in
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
        self._checker = StepChecker(source, steps, first)
        self._info = InfoWriter(source.name, source.columns, steps.info)
        self._observed = list(zip(source.spaces.observation_leaves, steps.observation, strict=True))

    def start(self) -> None:
        """Makes the environments and writes their first observations."""
        self.steps.reward[:], self.steps.terminated[:], self.steps.done[:] = 0, False, False
        self._start()
        self._checker.check()

    def step(self) -> None:
        """Takes the actions in `steps` and writes what follows."""
        self._step()
        self._checker.check()

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _start(self) -> None: ...

    @abc.abstractmethod
    def _step(self) -> None: ...

    def _seed_of(self, number: int) -> int:
        # 30 bits, since ale-py adds each member's index and keeps the sum in an int32.
        return int(np.random.SeedSequence([*self._seed, number]).generate_state(1)[0] >> 2)

    def _write(self, rows: int | slice, observation: Any) -> None:
        for leaf, array in self._observed:
            array[rows] = leaf.pick(observation)


class PythonGroup(EnvGroup):
    """Single environments in a plain loop, which costs far less for each than `SyncVectorEnv` does."""

    envs: Sequence[gym.Env] = ()

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _start(self) -> None:
        for row in range(len(self.steps.done)):
            self._busy_with[0] = self._first + row
            env = self._source.make()
            env = _RepeatAction(env, self._source.repeats) if self._source.repeats > 1 else env
            self.envs = [*self.envs, env]
            observation, info = env.reset(seed=self._seed_of(self._first + row))
            self._checker.check_shapes(observation)
            self._write(row, observation)
            self._info.write(row, info, starts=True, ends=False)

    def _step(self) -> None:
        steps, busy_with, first = self.steps, self._busy_with, self._first
        write = self._write if self._observed[0][0].path else steps.observation[0].__setitem__
        rewards, ends, dones = [], [], steps.done.tolist()
        every_step = self._info.reads_every_step
        for row, (env, action) in enumerate(zip(self.envs, self._actions(), strict=True)):
            busy_with[0] = first + row
            reward: Any
            if starts := dones[row]:
                observation, info = env.reset()
                reward, terminated, truncated = 0.0, False, False
            else:
                observation, reward, terminated, truncated, info = env.step(action)
            write(row, observation)
            rewards.append(reward)
            ends.append(terminated)
            dones[row] = done = terminated or truncated
            if done or every_step:
                self._info.write(row, info, starts, done)
        try:
            steps.reward[:], steps.terminated[:], steps.done[:] = rewards, ends, dones
        except ValueError:  # Some environments give these as arrays of one element.
            for array, values in ((steps.reward, rewards), (steps.terminated, ends), (steps.done, dones)):
                array[:] = [np.asarray(value).item() for value in values]

    def _actions(self) -> Sequence[Any]:
        """One action for each environment, copied, since an environment may keep it."""
        spaces = self._source.spaces
        columns = [
            array.tolist() if isinstance(leaf.space, gym.spaces.Discrete) else list(array.copy())
            for leaf, array in zip(spaces.action_leaves, self.steps.action, strict=True)
        ]
        if not spaces.action_leaves[0].path:
            return columns[0]
        return [nest(spaces.action, row) for row in zip(*columns, strict=True)]


class VectorGroup(EnvGroup):
    """An environment's own vector version."""

    env: gym.vector.VectorEnv | None = None

    def close(self) -> None:
        if self.env is not None:
            self.env.close()

    def _start(self) -> None:
        assert self._source.make_vector is not None
        self._busy_with[0] = self._first
        self.env = self._source.make_vector(num_envs=len(self.steps.done))
        observation, info = self.env.reset(seed=self._seed_of(self._first))
        self._checker.check_shapes(observation, self.steps.done.shape)
        self._write(slice(None), observation)
        self._info.write_vector(info, starts=~self.steps.done, ends=self.steps.done)

    def _step(self) -> None:
        assert self.env is not None
        steps = self.steps
        self._busy_with[0] = self._first
        actions = nest(self._source.spaces.action, [array.copy() for array in steps.action])
        observation, steps.reward[:], steps.terminated[:], truncated, info = self.env.step(actions)
        ends = np.logical_or(steps.terminated, truncated)
        self._info.write_vector(info, starts=steps.done, ends=ends)
        steps.done[:] = ends
        self._write(slice(None), observation)


def seed_global_generators(seed: Sequence[int], first: int) -> None:
    """For environments that draw from `random` or `np.random` rather than from their own generator."""
    state = int(np.random.SeedSequence([*seed, first, 1]).generate_state(1)[0])
    random.seed(state)
    np.random.seed(state)


def make_group(
    source: EnvSource,
    steps: Steps,
    first: int,
    seed: Sequence[int],
    busy_with: MutableSequence[int] | None = None,
) -> EnvGroup:
    kind = PythonGroup if source.make_vector is None else VectorGroup
    return kind(source, steps, first, seed, [first] if busy_with is None else busy_with)


class _RepeatAction(gym.Wrapper):
    def __init__(self, env: gym.Env, repeats: int) -> None:
        super().__init__(env)
        self._repeats = repeats

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total: Any = 0.0
        for _ in range(self._repeats):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
