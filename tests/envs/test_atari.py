"""Limits and wrappers leave an Atari id's observations as they are."""

import gymnasium as gym
import numpy as np
import pytest

from seed_rl_lite.agents import UserError
from seed_rl_lite.evaluation.video import _camera
from tests.envs.stepping import source_of, stepped

LIMIT = [{"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 5}}]


class NeedsEmulator(gym.Wrapper):
    def step(self, action):
        self.unwrapped.ale.lives()
        return self.env.step(action)


@pytest.fixture(scope="module")
def usual():
    return stepped(source_of("ALE/Pong-v5"), 5).observation[0]


@pytest.mark.parametrize("settings", [{"env_kwargs": {"max_episode_steps": 5}}, {"env_wrappers": LIMIT}])
def test_a_limit_keeps_the_observations(usual, settings):
    source = source_of("ALE/Pong-v5", **settings)
    steps = stepped(source, 11)
    assert np.flatnonzero(steps.done).tolist() == [5, 11] and not steps.terminated.any()
    assert np.array_equal(steps.observation[0][:6], usual) and source.repeats * source.own_repeats == 4


def test_an_older_id_keeps_them_too_except_in_an_older_run():
    limited = {"env_kwargs": {"max_episode_steps": 5}}
    assert source_of("Pong-v4", **limited).spaces.observation.shape == (4, 84, 84)
    for settings in (limited, {"env_wrappers": LIMIT}):
        assert source_of("Pong-v4", env_mode="as_given", **settings).spaces.observation.shape == (210, 160, 3)


def test_wrappers_that_preprocess_get_the_screen_and_the_name_says_so():
    source = source_of("ALE/Pong-v5", env_wrappers="gymnasium.wrappers:GrayscaleObservation")
    assert (source.name, source.spaces.observation.shape) == ("ALE/Pong-v5 (unpreprocessed)", (210, 160))


def test_the_skip_of_a_wrapper_is_the_same_when_the_run_is_opened_again():
    wrappers = "gymnasium.wrappers:MaxAndSkipObservation,gymnasium.wrappers:GrayscaleObservation"
    for stored in (1, 4):
        assert source_of("PongNoFrameskip-v4", env_wrappers=wrappers, num_action_repeats=stored).own_repeats == 4


def test_a_wrapper_that_needs_the_emulator_is_refused_and_the_remedy_works():
    wrapper = f"{__name__}:NeedsEmulator"
    with pytest.raises(UserError, match="need the emulator or the raw screen, pass --vectorization=python"):
        source_of("ALE/Pong-v5", env_wrappers=wrapper)
    assert stepped(source_of("ALE/Pong-v5", env_wrappers=wrapper, vectorization="python"), 1).done.sum() == 0


def test_a_video_shows_the_screen_of_the_episodes_that_are_scored():
    source = source_of("ALE/Pong-v5", env_kwargs={"max_episode_steps": 2})
    filmed, fps, _ = _camera(source)
    assert np.array_equal(stepped(filmed, 7).observation[0], stepped(source, 7).observation[0])
    env = filmed.make()
    env.reset(seed=0)
    assert (env.render().shape, fps) == ((210, 160, 3), 15)
