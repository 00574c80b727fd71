"""Steps groups that consist of one vector environment."""

from typing import Any

import numpy as np

from seed_rl_lite.envs.autoreset import NextStepCheck, declared_mode, final_observation
from seed_rl_lite.envs.groups.checks import StepChecker
from seed_rl_lite.envs.groups.group import EnvGroup
from seed_rl_lite.envs.spaces import nest
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.envs.suites import envpool
from seed_rl_lite.errors import BadData


class VectorGroup(EnvGroup):
    """Steps a vector environment with next-step autoreset, which already matches the step format."""

    def _start(self) -> None:
        observation, info = self._make_and_reset()
        self._checker.write_all(observation)
        self._info.write_vector(info, starts=~self.steps.done, ends=self.steps.done)
        is_assumed = declared_mode(self.envs[0]) is None and not self._source.as_given
        self._assumed = (
            NextStepCheck(self._source.name, self._source.spaces, self.envs[0], self.steps) if is_assumed else None
        )

    def _step(self) -> None:
        starts = self.steps.done.copy()
        info = self._step_into([array.copy() for array in self.steps.action], self.steps, self._checker)
        if self._assumed:
            self._assumed.check(info, starts)
        self.steps.reward[starts] = 0  # A reward wrapper also changes the 0 of a reset.
        self._info.write_vector(info, starts, self.steps.done)

    def _make_and_reset(self) -> Any:
        assert self._source.make_vector is not None
        self._busy_with[0] = self._first
        env = self._source.make_vector(num_envs=len(self.steps.done) // self._source.seats)
        is_pool = envpool.is_pool(env)
        self._keep(envpool.seeded(env, self._seed_of(self._first)) if is_pool else env)
        return self._first_reset(self.envs[0], 0, seeded=not is_pool)

    def _step_into(self, actions: list[np.ndarray], steps: Steps, checker: StepChecker) -> Any:
        """Steps the vector environment, writes a row of `steps` for each sub-environment, and returns the info."""
        self._busy_with[0] = self._first
        observation, reward, terminated, truncated, info = self.envs[0].step(nest(self._source.spaces.action, actions))
        checker.write_all(observation)
        checker.put(steps.reward, slice(None), reward, "rewards")
        checker.put(steps.terminated, slice(None), terminated, "terminations")
        checker.put(steps.done, slice(None), truncated, "truncations")
        np.logical_or(steps.done, steps.terminated, out=steps.done)
        return info


class SameStepGroup(VectorGroup):
    """Steps a vector environment with same-step autoreset.

    One step may then return both an episode's final observation and the next one's first, and a sub-environment cannot
    be paused. So each sub-environment has two slots, which its episodes use in turn. The idle slot holds padding.
    """

    def _start(self) -> None:
        self._members = Steps.allocate(self._source, len(self.steps.done) // 2)
        self._member_checker = StepChecker(self._source, self._members, self._first)
        self._write = self._checker.writer()
        self._rows = np.arange(0, len(self.steps.done), 2)  # The row that each sub-environment currently uses.
        self._fill_with_padding()
        observation, info = self._make_and_reset()
        self._member_checker.write_all(observation)
        self._write_active_rows(info, starts=np.ones(len(self._rows), bool))

    def _step(self) -> None:
        steps, members, rows = self.steps, self._members, self._rows
        info = self._step_into([array[rows] for array in steps.action], members, self._member_checker)
        steps.reward[:], steps.terminated[:], steps.done[:] = 0, False, True
        steps.reward[rows], steps.terminated[rows] = members.reward, members.terminated
        for member in np.flatnonzero(members.done).tolist():
            if (final := final_observation(self._source.spaces, info, member, ["final_obs"])) is None:
                raise BadData(
                    f"{self._source.name} uses SAME_STEP, but an episode ended without info['final_obs']: put each "
                    "sub-environment's final observation there, or reset it in the next step and declare NEXT_STEP"
                )
            self._write(rows[member], final)
            ended = [x.get("final_info") for x in info] if isinstance(info, list) else info.get("final_info")
            self._info.write(rows[member], self._info.of_member(ended, member), starts=False, ends=True)
        self._rows = rows ^ members.done
        self._write_active_rows(info, starts=members.done)

    def _write_active_rows(self, info: Any, starts: np.ndarray) -> None:
        for target, values in zip(self.steps.observation, self._members.observation, strict=True):
            target[self._rows] = values
        self.steps.done[self._rows] = False
        self._info.check_for_mask(info)
        for member, row in enumerate(self._rows.tolist()) if self._info.reads_every_step else ():
            self._info.write(row, self._info.of_member(info, member), starts[member], ends=False)
