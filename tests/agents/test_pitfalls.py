"""The faults that other tests rule out for V-trace, for the methods with a feed, a state or a reward of their own."""

import functools

import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.agents import TrainingError, evaluate
from seed_rl_lite.learner.trainer import Trainer
from tests.export.test_export import ACTIONS, assert_export_equals_live_policy
from tests.harness import checkpoint, flat, metrics, saved, train
from tests.toy_envs import AnySpaces, AsGoals, Counter, Faulty

METHODS = {
    "feudal": ("feudal", {}),
    "naf": ("naf", {}),
    "tdm": ("tdm", {}),
    "hindsight": ("sac", {"hindsight_ratio": 0.8}),
    "curiosity": ("vtrace", {"curiosity": "rnd"}),
    "replayed curiosity": ("ddpg", {"curiosity": "rnd"}),
}
every_method = pytest.mark.parametrize(("agent", "settings"), METHODS.values(), ids=METHODS)


def counting(kind=Counter, *arguments, **settings):
    return lambda: AsGoals(kind(*arguments, **settings))


@every_method
@pytest.mark.no_export
def test_returns_and_lengths_are_the_environments_own(tmp_path, agent, settings):
    train(tmp_path, counting(ending="truncated"), agent, **settings)
    last = metrics(tmp_path)[-1]
    assert (last["episode_return"], last["episode_length"], last["skipped_updates"]) == (3, 3, 0)
    assert evaluate(tmp_path, counting())["mean_return"] == 3


@pytest.mark.no_export
@pytest.mark.parametrize(("agent", "settings"), [METHODS["naf"], ("ddpg", {"hindsight_ratio": 0.8})])
@pytest.mark.parametrize(("ending", "value"), [("terminated", 1), ("both", 1), ("truncated", 2)])
def test_only_a_time_limit_bootstraps(tmp_path, agent, settings, ending, value):
    """Every step pays 1 and ends the episode where it began, so at a discount of a half it is worth 1 or 2."""

    def still():
        env = AsGoals(Counter(1, ending))
        env._observe = lambda time: {"observation": [0.0] * 3, "achieved_goal": [0.0], "desired_goal": [0.0]}
        return env

    fast = {"learning_rate": 0.02, "polyak": 0.8, "updates_per_step": 1.0, "total_environment_frames": 600}
    train(tmp_path, still, agent, discounting=0.5, **settings | fast)
    assert metrics(tmp_path)[-1]["Q/value"] == pytest.approx(value, abs=0.25)


@pytest.mark.parametrize("name", ["feudal", "curiosity"])
@pytest.mark.no_export
def test_a_reward_on_the_last_step_of_each_unroll_is_learned(tmp_path, name):
    agent, settings = METHODS[name]
    env = counting(length=8, pays_at_end_only=True)
    train(tmp_path, env, agent, total_environment_frames=20_000, learning_rate=0.01, **settings)
    assert evaluate(tmp_path, env, sample=True, num_episodes=50)["mean_return"] > 0.9


@every_method
def test_the_export_acts_as_the_live_policy_within_odd_bounds_and_on_large_observations(tmp_path, agent, settings):
    class Paying(AnySpaces):
        compute_reward = AsGoals.compute_reward

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 1.0, *rest

    bounded = [spaces.Box(np.float32([0, -5, 2]), np.float32([1, 20, 2])), spaces.Box(-2, 3, (2, 2))]
    actions = spaces.Tuple(bounded + ACTIONS * (agent in ("feudal", "vtrace")))
    goal = spaces.Box(999, 1001, (2,))
    observations = spaces.Dict(achieved_goal=goal, desired_goal=goal, observation=spaces.Discrete(19, start=2))
    assert_export_equals_live_policy(tmp_path, observations, actions, agent, kind=Paying, **settings)
    assert metrics(tmp_path)[-1]["skipped_updates"] == 0


@pytest.mark.no_export
@every_method
def test_nan_data_is_named_and_spares_the_checkpoint(tmp_path, agent, settings):
    with pytest.raises(TrainingError, match=r"environment \d of .* NaN or infinite reward"):
        train(tmp_path, counting(Faulty, "nan_reward", 30), agent, **settings)
    assert checkpoint(tmp_path).record["updates"] > 0 and np.isfinite(flat(saved(tmp_path))).all()


@pytest.mark.no_export
@every_method
def test_no_step_that_is_trained_on_spans_a_lost_actor(tmp_path, monkeypatch, caplog, agent, settings):
    gaps, learn = [], Trainer._learn

    def spy(self, batch, *rest):
        unroll = getattr(batch, "unroll", batch)
        gaps.extend(np.diff(unroll.history.observation[0][..., 0], axis=-2)[unroll.real])
        return learn(self, batch, *rest)

    monkeypatch.setattr(Trainer, "_learn", spy)
    env = counting(Faulty, "exit", once=tmp_path / "failed")
    uneven = {"num_envs": 3, "num_actors": 2, "total_environment_frames": 1500}
    assert train(tmp_path, env, agent, **settings | uneven).steps >= 1500
    assert "exited with status 7" in caplog.text and set(gaps) == {1}


@pytest.mark.no_export
@every_method
def test_a_seed_repeats_and_a_run_continues(tmp_path, agent, settings):
    run = functools.partial(train, env=counting(), agent=agent, deterministic=True, **settings)
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        run(tmp_path / name, seed=seed)
    first, again, other = (flat(saved(tmp_path / name)) for name in ("first", "again", "other"))
    assert (first == again).all() and (first != other).any()

    before = checkpoint(tmp_path / "first")
    run(tmp_path / "first", seed=1, total_environment_frames=400)
    after = checkpoint(tmp_path / "first")
    counters = [name for name in before.variables if name.endswith("steps") or name.endswith("moments/0/count")]
    assert counters and all(after.variables[name] > before.variables[name] for name in counters)
    assert after.variables["policy/preprocessor/moments/0/count"] >= after.record["steps"] >= 400
