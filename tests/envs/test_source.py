import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.images import image_layout
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData, UserError
from tests.toy_envs import AnySpaces, Counter

BOX = spaces.Box(0, 1, (2,))


def started(source, size=1):
    group = make_group(source, Steps.allocate(source, size), 0, (0,))
    group.start()
    return group


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(5), "observation is a Text space.*wrap"),
        (spaces.Dict(words=spaces.OneOf([BOX])), "observation_words is a OneOf space.*wrap"),
        (spaces.Discrete(10**6), "1,000,000 discrete choices, and the limit is 262,144"),
        (spaces.Dict(action_mask=spaces.MultiBinary(3)), "3 entries, but the action space has 2"),
    ],
)
def test_unusable_spaces_are_refused_with_a_remedy(space, message):
    with pytest.raises(UserError, match=message):
        make_source(RuntimeConfig(), lambda: AnySpaces(space, spaces.Discrete(2)))


def test_a_vector_version_without_autoreset_is_refused_and_python_stepping_is_the_way_out():
    def make_vector(num_envs):
        return gym.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode=gym.vector.AutoresetMode.DISABLED)

    gym.register("SameStep-v0", Counter, vector_entry_point=make_vector)
    with pytest.raises(UserError, match=r"SAME_STEP.*--vectorization=python"):
        make_source(RuntimeConfig(env_name="SameStep-v0"))
    assert make_source(RuntimeConfig(env_name="SameStep-v0", vectorization="python")).make_vector is None


def test_an_environments_own_vector_version_is_preferred():
    assert type(started(make_source(RuntimeConfig(env_name="CartPole-v1")), 3).envs[0]).__name__ == "CartPoleVectorEnv"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(UserError, match=r"pip install '\.\[atari\]'"):
        make_source(RuntimeConfig(env_name="ALE/NotYetRegistered-v5"))


def test_repeats_sum_rewards_and_stop_at_the_end_of_the_episode():
    group = started(
        make_source(RuntimeConfig(env_name="tests.toy_envs:Counter-v0", env_kwargs={"length": 5}, num_action_repeats=3))
    )
    seen = []
    for _ in range(3):
        group.step()
        seen.append((group.steps.observation[0].item(), group.steps.reward.item(), group.steps.done.item()))
    assert seen == [(3, 3, False), (5, 2, True), (0, 0, False)]


def test_atari_scores_are_unclipped_and_a_game_outlasts_its_lives():
    group, rewards = started(make_source(RuntimeConfig(env_name="ALE/SpaceInvaders-v5"))), []
    group.steps.action[0][:] = 1  # Fire.
    while not group.steps.done[0]:
        group.step()
        rewards.append(group.steps.reward.item())
    assert max(rewards) >= 5
    assert len(rewards) > 400  # Standing still, a life lasts under 300 steps.


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (BOX, np.float32(0.5), r"of shape \(\), not \(2,\)"),
        (spaces.Discrete(3, start=2), 1, "outside its space"),
        (
            spaces.Dict(action_mask=spaces.MultiBinary(2)),
            {"action_mask": np.zeros(2, np.int8)},
            "allows no action",
        ),
    ],
)
def test_observations_that_would_be_misread_are_errors(space, observation, message):
    env = AnySpaces(space, spaces.Discrete(2))
    env.reset = lambda seed: (observation, {})
    with pytest.raises(BadData, match=message):
        started(make_source(RuntimeConfig(), lambda: env))


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((4, 84, 84), (4, 84, 84, 1)),
        ((210, 160, 3), (1, 210, 160, 3)),
        ((4, 64, 48, 3), (4, 64, 48, 3)),
        ((32, 32), (1, 32, 32, 1)),
        ((7, 7, 3), None),
        ((128,), None),
    ],
)
def test_images_are_recognised_with_channels_first_or_last(shape, layout):
    assert image_layout(spaces.Box(0, 255, shape, np.uint8)) == layout


def test_an_id_that_only_an_entry_point_registers_is_found(tmp_path, monkeypatch):
    (tmp_path / "plugged.py").write_text(
        "import gymnasium as gym\ndef register(): gym.register('Plugged/Counter-v0', 'tests.toy_envs:Counter')"
    )
    (about := tmp_path / "plugged-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: plugged\nVersion: 1")
    (about / "entry_points.txt").write_text("[gymnasium.envs]\nPlugged = plugged:register\nBroken = absent:register")
    monkeypatch.syspath_prepend(tmp_path)
    assert make_source(RuntimeConfig(env_name="Plugged/Counter-v0")).name == "Plugged/Counter-v0"
    with pytest.raises(UserError, match="Registering the ids of absent failed with ModuleNotFoundError"):
        make_source(RuntimeConfig(env_name="Broken/Counter-v0"))


class TwoRewards(Counter):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.float32([reward, -1]), *rest


class Weighed(gym.RewardWrapper):
    def reward(self, reward):
        return reward @ [3, 1]


def test_a_vector_reward_is_refused_and_the_remedy_works():
    with pytest.raises(BadData, match=r"weigh its parts in .* a gymnasium.RewardWrapper.*--env_wrappers"):
        started(make_source(RuntimeConfig(), TwoRewards)).step()
    group = started(make_source(RuntimeConfig(env_wrappers=f"{__name__}:Weighed"), TwoRewards))
    group.step()
    assert group.steps.reward.tolist() == [2]


def test_a_vector_only_source_says_how_to_get_a_single_environment():
    with pytest.raises(UserError, match=r"give --env_name an id or a function that makes one gymnasium\.Env"):
        make_source(RuntimeConfig(env_name="tests.toy_envs:reporting_vector")).make()
    assert isinstance(make_source(RuntimeConfig(env_name="tests.toy_envs:Reporting")).make(), gym.Env)
