"""The run's seed reaches everything that an environment samples from."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.agents import UserError
from seed_rl_lite.envs.suites.envpool import seeded
from tests.envs.stepping import source_of, stepped
from tests.toy_envs import Counter
from tests.toy_games import Relay


class Sampling(Counter):
    def __init__(self):
        super().__init__()
        self.starts = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return self.starts.sample(), {}


class SamplingWrapper(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(0, 1, (1,))

    def observation(self, observation):
        return self.observation_space.sample()


class SamplingGame(Relay):
    possible_agents = ("early", "stayer")

    def __init__(self):
        super().__init__()
        self.own = {player: spaces.Box(0, 1, (1,)) for player in self.possible_agents}

    def observation_space(self, agent):
        return self.own[agent]

    def _observe(self, agents):
        return {player: self.own[player].sample() for player in agents}


def wrapped():
    return SamplingWrapper(Counter())


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Sampling, {}),
        (wrapped, {"num_action_repeats": 2}),
        (SamplingGame, {}),
        (lambda num_envs: gym.vector.SyncVectorEnv([wrapped] * num_envs), {}),
        ("envpool:CartPole-v1", {"env_kwargs": {"render_mode": "rgb_array"}}),
    ],
)
def test_the_seed_decides_the_first_observations(env, settings):
    source = source_of(env, **settings)
    first, again, other = (stepped(source, 0, 2, seed).observation[0][0] for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).all() and (first[0] != first[1]).all()


def test_spaces_that_are_sampled_in_another_process_are_refused():
    with pytest.raises(UserError, match="--seed misses: use a SyncVectorEnv"):
        source_of(lambda num_envs: gym.vector.AsyncVectorEnv([wrapped] * num_envs))


def test_a_seeded_pool_still_renders():
    pool = source_of("envpool:CartPole-v1", env_kwargs={"render_mode": "rgb_array"}).make_vector(num_envs=1)
    pool = seeded(pool, 3)
    pool.reset()
    assert np.ndim(pool.render()) == 4
