"""Summing the cost of an episode."""

import gymnasium as gym
import numpy as np
import pytest

from seed_rl_lite.agents import PPOConfig
from seed_rl_lite.envs.columns import COST_SO_FAR, EPISODE_COST
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.errors import BadData
from seed_rl_lite.evaluation.playing import evaluation_group


class Wears(gym.Env):
    """Its four steps cost 1, 2, 3 and 4. The cost in the info of a reset does not count."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {"wear": 100.0}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), 0.0, self.time == 4, False, {"wear": self.time * self.unit}


def vector(mode):
    return lambda num_envs: gym.vector.SyncVectorEnv([Wears] * num_envs, autoreset_mode=mode)


def totals(make, steps, **settings):
    config = PPOConfig(**{"cost_limit": 1, "cost_key": "wear"} | settings)
    group, found = evaluation_group(make_source(config, make).filling(config.columns()), 2, 0), []
    group.start()
    for _ in range(steps):
        was_done = group.steps.done.copy()
        group.step()
        for row in np.flatnonzero(group.steps.done & ~was_done)[:1]:
            found.append([group.steps.info[name][row] for name in (COST_SO_FAR, EPISODE_COST)])
    group.close()
    return found


@pytest.mark.parametrize(
    ("make", "steps", "settings"),
    [(Wears, 9, {}), (Wears, 5, {"num_action_repeats": 3}), (vector("NextStep"), 9, {}), (vector("SameStep"), 8, {})],
)
def test_each_step_counts_once(make, steps, settings):
    assert totals(make, steps, **settings) == [[10, 10], [10, 10]]


def test_a_missing_or_infinite_cost_is_refused():
    with pytest.raises(BadData, match=r"info\['cost'\] missing.*--cost_key"):
        totals(Wears, 1, cost_key="cost")
    with pytest.raises(BadData, match="= inf"):
        totals(lambda: Wears(np.inf), 1)
