"""A vector environment is read in the autoreset mode that it has, or is refused."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.agents import TrainingError, UserError
from tests.envs.stepping import source_of, stepped
from tests.toy_envs import Counter, Reporting

SAME_STEP = gym.vector.AutoresetMode.SAME_STEP


class Clocks(gym.vector.VectorEnv):
    """Episodes last 3 steps, which pay `pays`. It declares its mode only if `mode` is given."""

    single_observation_space, single_action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, same_step, pays=(5, 1, 1), key=None, mode=None, reset_pays=0):
        self.num_envs, self.same_step, self.pays, self.key = num_envs, same_step, (reset_pays, *pays), key
        self.metadata = {"autoreset_mode": mode} if mode else self.metadata

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._each([0.0]), {}

    def step(self, actions):
        self.time = (self.time + 1) % 4
        reward, ends = self.pays[self.time], self.time == 3
        info = {self.key: self._each([3.0])} if ends and self.key else {}
        self.time *= not (ends and self.same_step)
        return self._each([self.time]), self._each(reward), self._each(False), self._each(ends), info

    def _each(self, value):
        return np.array([value] * self.num_envs)


def played(count=40, env_mode="standard", **arguments):
    return stepped(source_of(functools.partial(Clocks, **arguments), env_mode=env_mode), count)


@pytest.mark.parametrize(
    ("arguments", "sign"),
    [
        ({"key": "final_obs"}, "has a final observation"),
        ({"key": "final_observation", "pays": (0, 0, 1)}, "has a final observation"),
        ({}, "has a reward"),
        ({"pays": (0, 0, 1)}, "ends on its first observation"),
    ],
)
def test_an_undeclared_same_step_environment_is_refused(arguments, sign, monkeypatch):
    monkeypatch.setitem(gym.vector.VectorEnv.metadata, "autoreset_mode", "NextStep")  # As ale-py leaves it.
    with pytest.raises(TrainingError, match=f"declares no autoreset mode.*{sign}.*SAME_STEP"):
        played(same_step=True, **arguments)


def test_the_remedies_give_the_whole_return():
    with pytest.raises(TrainingError, match=r"without info\['final_obs'\]: put each"):
        played(same_step=True, mode=SAME_STEP)
    assert played(6, same_step=True, mode=SAME_STEP, key="final_obs").reward.sum(0).tolist() == [7, 7]


@pytest.mark.parametrize("arguments", [{}, {"key": "final_obs"}, {"reset_pays": 1}, {"pays": (0, 0, 0)}])
def test_an_undeclared_next_step_environment_is_not_refused(arguments):
    assert played(same_step=False, **arguments).done.sum() == 10


def test_an_older_run_goes_on_with_an_undeclared_same_step_environment():
    assert played(6, "as_given", same_step=True).done.sum() == 2


def test_a_reset_cannot_overwrite_the_final_observation():
    def source(kind):
        return source_of(lambda num_envs: kind([Counter] * num_envs, autoreset_mode=SAME_STEP))

    with pytest.raises(UserError, match=r"overwrites its final observation.*use a SyncVectorEnv"):
        source(gym.vector.AsyncVectorEnv)
    assert stepped(source(gym.vector.SyncVectorEnv), 3).observation[0][-1, :, 0].tolist() == [3, 0]


@pytest.mark.parametrize("mode", [gym.vector.AutoresetMode.NEXT_STEP, SAME_STEP])
def test_info_may_be_a_list(mode):
    def make(num_envs):
        return gym.wrappers.vector.DictInfoToList(gym.vector.SyncVectorEnv([Reporting] * num_envs, autoreset_mode=mode))

    assert stepped(source_of(make, info_keys="level"), 2).info["info/level"][-1, 0] == 2
