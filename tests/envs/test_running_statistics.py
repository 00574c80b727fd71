"""A wrapper with running statistics is refused if it changes observations, and bypassed if it changes rewards."""

import collections

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from pettingzoo.utils.wrappers import BaseParallelWrapper

from seed_rl_lite.agents import UserError, evaluate
from tests.envs.stepping import source_of, stepped
from tests.harness import train
from tests.toy_envs import Counter
from tests.toy_games import Relay


class Subclass(wrappers.NormalizeObservation):
    pass


class Centred(gym.ObservationWrapper):
    n = s = 0

    def observation(self, observation):
        self.n, self.s = self.n + 1, self.s + observation
        return observation - self.s / self.n


class CentredInEachEpisode(Centred):
    def reset(self, **arguments):
        self.n = self.s = 0
        return super().reset(**arguments)


class Peak:
    largest = 1e-9

    def __call__(self, value):
        self.largest = np.maximum(self.largest, np.abs(value))
        return value / self.largest


class RewardScaler(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.peak = Peak()

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, self.peak(reward) / 2, *rest


class PlayersScaler(BaseParallelWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.peak = Peak()

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {player: self.peak(x) for player, x in rewards.items()}, *rest


class Noisy(gym.ObservationWrapper):
    def __init__(self, env, seed):
        super().__init__(env)
        self.rng = np.random if seed is None else np.random.default_rng(seed)

    def observation(self, observation):
        return observation + self.rng.random()


class Lagging(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.recent = collections.deque(maxlen=4)

    def observation(self, observation):
        self.recent.append(observation.copy())
        return self.recent[0]


class FadingBonus(gym.RewardWrapper):
    steps = 0

    def reward(self, reward):
        self.steps += 1
        return reward + 1 / self.steps


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


def vector(member=lambda env: env, outside=lambda env: env, kind=gym.vector.SyncVectorEnv):
    return lambda num_envs: outside(kind([lambda: member(Counter())] * num_envs))


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: wrappers.TimeLimit(wrappers.NormalizeObservation(Counter()), 9), "NormalizeObservation"),
        (lambda: Subclass(Counter()), "Subclass"),
        (lambda: Centred(Counter()), "Centred"),
        (lambda: wrappers.TransformObservation(Counter(), Peak(), None), "TransformObservation"),
        (vector(outside=wrappers.vector.NormalizeObservation), "NormalizeObservation"),
        (vector(outside=lambda env: wrappers.vector.TransformObservation(env, Peak())), "TransformObservation"),
        (vector(Centred), "Centred"),
        (vector(Subclass, kind=gym.vector.AsyncVectorEnv), "Subclass"),
    ],
)
def test_statistics_of_observations_are_refused_except_in_an_older_run(make, name):
    with pytest.raises(UserError, match=f"the wrapper {name} changes observations by running statistics.*remove it"):
        source_of(make)
    assert source_of(make, env_mode="as_given").spaces.observation.shape == (1,)


@pytest.mark.parametrize(
    "wrap", [frozen, CentredInEachEpisode, lambda env: Noisy(env, None), lambda env: Noisy(env, 0), Lagging]
)
def test_other_state_in_a_wrapper_is_not_refused(wrap):
    assert source_of(lambda: wrap(Counter())).spaces.observation.dtype == np.float32


def tripled(env):
    return wrappers.TransformReward(env, lambda reward: 3 * reward)


def clipped(env):
    return wrappers.TransformReward(wrappers.NormalizeReward(tripled(env)), lambda reward: np.clip(reward, -2, 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.NormalizeReward(tripled(Counter())),
        lambda: wrappers.TimeLimit(clipped(Counter()), 9),
        lambda: RewardScaler(tripled(Counter())),
        vector(clipped),
        vector(tripled, lambda env: wrappers.vector.ClipReward(wrappers.vector.NormalizeReward(env), -1, 1)),
    ],
)
def test_the_rewards_are_the_tasks_own(make):
    assert stepped(source_of(make), 5).reward[:, 0].tolist() == [0, 3, 3, 3, 0, 3]
    assert stepped(source_of(make, env_mode="as_given"), 1).reward[1, 0] != 3


def test_a_normaliser_in_another_process_is_refused():
    with pytest.raises(UserError, match=r"rescales rewards with NormalizeReward.*use a SyncVectorEnv"):
        source_of(vector(clipped, kind=gym.vector.AsyncVectorEnv))


def test_the_rewards_of_players_are_the_games_own():
    def act(steps):
        steps.action[0][:] = range(3)

    assert stepped(source_of(lambda: PlayersScaler(Relay())), 5, act=act).reward.sum(0).tolist() == [2, 50, 100]


def test_shaping_is_kept_unless_it_follows_a_normaliser():
    assert stepped(source_of(lambda: FadingBonus(Counter())), 2).reward[:, 0].tolist() == [0, 2, 1.5]
    with pytest.raises(UserError, match="FadingBonus alters rewards that NormalizeReward has rescaled"):
        source_of(lambda: FadingBonus(wrappers.NormalizeReward(Counter())))


@pytest.mark.no_export
def test_training_and_evaluation_report_the_same_returns(tmp_path):
    result = train(tmp_path, "tests.toy_envs:Counter", "a2c", env_wrappers="gymnasium.wrappers:NormalizeReward")
    assert result.episode_return == evaluate(tmp_path)["mean_return"] == 3


def in_a_closure():
    peak = Peak()
    return wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: peak(x), None)


class Plain(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))
        self.mu, self.n = np.zeros(3), 0

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.n += 1
        self.mu += (observation - self.mu) / self.n
        return observation - self.mu, *rest


class Holder(Counter):
    def __init__(self):
        super().__init__()
        self.simulator = wrappers.NormalizeObservation(gym.make("Pendulum-v1"))


class ShapedScaler(RewardScaler):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, self.peak(reward) - 3, *rest


class Smoothed(gym.ObservationWrapper):
    y = 0

    def observation(self, observation):
        self.y = 0.7 * self.y + 0.3 * observation
        return self.y


def test_hidden_statistics_are_refused_and_a_smoothing_filter_is_not():
    for make in (in_a_closure, Plain, Holder, lambda: ShapedScaler(Counter())):
        with pytest.raises(UserError, match="by running statistics"):
            source_of(make)
    assert source_of(lambda: Smoothed(gym.make("Pendulum-v1"))).has_env
