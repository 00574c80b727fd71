"""Reward centering, the discount and lambda that follow the episodes, and sampling noise that is held."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import load_policy
from seed_rl_lite.agents.parts.policy_gradient.value_function import centering_shift
from tests.harness import BOX, make_agent, metrics, random_unroll, train
from tests.toy_envs import Counter


def mean_error(unroll, values, discounting):
    errors = unroll.rewards + np.where(unroll.terminated, 0, discounting) * values[1:] - values[:-1]
    return np.mean(errors[unroll.real])


@pytest.mark.parametrize("seed", range(3))
def test_the_shift_cancels_the_mean_td_error_and_never_overshoots_where_episodes_terminate(seed):
    unroll = random_unroll(make_agent(BOX, spaces.Discrete(2)), 20, 8, seed)
    values = tf.random.stateless_normal([21, 8], [seed, 0]) + 30
    endless = unroll._replace(terminated=tf.zeros_like(unroll.terminated))
    shift = centering_shift(endless, values, 0.99, tf.constant(0.0))
    assert mean_error(endless, values + shift, 0.99) == pytest.approx(0, abs=1e-4)
    for rate in (0.0, 0.001, 0.1):
        shift = centering_shift(unroll, values, 0.99, tf.constant(rate))
        assert 0 <= mean_error(unroll, values + shift, 0.99) / mean_error(unroll, values, 0.99) + 1e-5 < 1
    assert centering_shift(endless, values, 1.0, tf.constant(0.0)) == 0
    assert centering_shift(endless, values * np.inf, 0.99, tf.constant(0.0)) == 0


@pytest.mark.parametrize(("centering", "value"), [("auto", 100), (0.0, 4)])
def test_centering_alone_brings_the_values_to_their_level_where_all_episodes_are_truncated(tmp_path, centering, value):
    def env():
        return gym.wrappers.TransformObservation(Counter(8, "truncated"), np.zeros_like, Counter.observation_space)

    train(tmp_path, env, "a2c", reward_centering=centering, learning_rate=0, total_environment_frames=8000)
    assert load_policy(tmp_path, last=True).inspect([0])["value"] == pytest.approx(value, abs=5)


def horizon_after(length, terminates, episodes=50, actions=None, progress=(1.0,), **settings):
    agent = make_agent(BOX, actions or spaces.Discrete(2), "ppo", **settings)
    done = np.arange(length + 1)[:, None] == length
    unroll = random_unroll(agent, length, episodes, done=done)
    for fraction in progress:
        agent.horizon.observe(unroll._replace(terminated=unroll.history.done[1:] & terminates), fraction)
    return [float(agent.horizon.logs()[name]) for name in ("discounting", "lambda")]


@pytest.mark.parametrize(
    ("length", "terminates", "settings", "expected"),
    [
        (25, False, {}, [0.96, 0.84]),
        (25, True, {}, [0.995, 0.95]),
        (500, True, {}, [0.998, 0.95]),
        (2000, False, {}, [0.999, 0.95]),
        (2, False, {}, [0.9, 0.6]),
        (500, True, {"actions": BOX}, [0.998, 0.96]),
        (500, False, {"actions": BOX}, [0.998, 0.96 - 0.04 * 50 / 51]),
        (500, False, {"actions": BOX, "lambda_": 0.96}, [0.998, 0.96]),
        (25, False, {"actions": BOX}, [0.96, 0.84]),
        (25, True, {"actions": BOX, "progress": [0.0]}, [0.99, 0.96]),
        (24, True, {"actions": BOX, "progress": [0.15]}, [1 - 1 / 150, 0.96]),
        (25, True, {"actions": BOX, "progress": [0.3]}, [0.995, 0.96]),
        (25, True, {"actions": BOX, "progress": [1.0, 0.1]}, [0.995, 0.96]),  # A resume with ten times the budget.
        (25, True, {"actions": BOX, "progress": [0.0], "init_checkpoint": "run"}, [0.995, 0.96]),
        (25, False, {"lambda_": 0.95}, [0.96, 0.95]),
        (25, False, {"discounting": 0.995}, [0.995, 0.95]),
        (25, False, {"discounting": 0.99, "adapt_discounting": True}, [0.99, 0.95]),
        (25, False, {"lambda_": 1.0, "adapt_lambda": True}, [0.96, 1.0]),
    ],
)
def test_the_horizon_follows_the_episodes_unless_a_value_was_chosen(length, terminates, settings, expected):
    assert horizon_after(length, terminates, **settings) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("last_rewards", "unit", "settings", "horizon", "held"),
    [
        ([-11] * 4, 1, {}, 200, 0),
        ([-11] * 4, 1e-6, {}, 200, 0),
        ([-11] * 2, 1, {}, 350, 0.45),
        ([-9, 100] * 10, 1, {}, 500, 0.9),
        ([-11] * 4, 1, {"held_noise": 0.25}, 200, 0.9),
        ([-11] * 4, 1, {"discounting": 0.998}, 500, 0),
    ],
)
def test_crashes_keep_the_horizon_short_and_stop_held_noise_unless_those_were_chosen(
    last_rewards, unit, settings, horizon, held
):
    agent = make_agent(BOX, BOX, "ppo", **settings)
    unroll = random_unroll(agent, 500, 20, done=np.arange(501)[:, None] == 500)
    rewards, terminated = np.ones((500, 20), np.float32), np.zeros((500, 20), bool)
    rewards[-1, : len(last_rewards)], terminated[-1, : len(last_rewards)] = last_rewards, True
    for _ in range(2):
        agent.horizon.observe(
            unroll._replace(rewards=tf.constant(unit * rewards), terminated=tf.constant(terminated)), 1.0
        )
    logs, shares = agent.horizon.logs(), agent.held_noise(np.arange(8), 0)
    assert float(logs["crash_share"]) == pytest.approx(last_rewards.count(-11) / 20)
    assert 1 / (1 - float(logs["discounting"])) == pytest.approx(horizon, rel=1e-3)
    assert (0 if shares is None else shares.max()) == pytest.approx(held, abs=1e-6)


@pytest.mark.parametrize(("prize", "crashes"), [(0.0, 0), (1.0, 0), (0.01, 1)])
def test_a_final_penalty_among_sparse_rewards_is_a_crash_only_if_it_dwarfs_them(prize, crashes):
    agent = make_agent(BOX, BOX, "ppo")
    unroll = random_unroll(agent, 500, 4, done=np.arange(501)[:, None] == 500)
    rewards = np.zeros((500, 4), np.float32)
    rewards[7], rewards[-1] = prize, -1
    agent.horizon.observe(unroll._replace(rewards=tf.constant(rewards), terminated=unroll.history.done[1:]), 1.0)
    assert float(agent.horizon.logs()["crash_share"]) == crashes


@pytest.mark.no_export
@pytest.mark.parametrize("agent", ["ppo", "vtrace"])
def test_the_horizon_is_logged_survives_a_resume_and_is_not_passed_to_another_task(tmp_path, agent, capsys):
    short, run = functools.partial(Counter, 20, "truncated"), tmp_path / "run"
    train(run, short, agent, total_environment_frames=2000)
    assert metrics(run)[-1]["discounting"] < 0.98
    capsys.readouterr()
    train(run, short, agent, total_environment_frames=2060)
    assert "adapt_" not in capsys.readouterr().err
    assert (metrics(run)[-1]["discounting"], metrics(run)[-1]["lambda"]) == pytest.approx((0.95, 0.8), abs=0.01)
    train(run, short, agent, total_environment_frames=2200, discounting=0.8)
    assert metrics(run)[-1]["discounting"] == pytest.approx(0.8)
    assert "--adapt_discounting=false --adapt_lambda=false" in capsys.readouterr().err
    train(tmp_path / "other", Counter, agent, init_checkpoint=run, total_environment_frames=1)
    assert metrics(tmp_path / "other")[-1]["discounting"] == pytest.approx(0.995)


@pytest.mark.no_export
@pytest.mark.parametrize(("terminates", "horizon", "lambda_"), [(False, 20, 0.8), (True, 200, 0.95)])
def test_each_teams_horizon_adapts_in_full_whatever_its_size_and_actions(tmp_path, terminates, horizon, lambda_):
    train(tmp_path, "tests.toy_games:Crew", "ppo", env_kwargs={"terminates": terminates}, total_environment_frames=4000)
    last = metrics(tmp_path)[-1]
    for team in ("rower", "pilot"):
        assert 1 / (1 - last[f"discounting/{team}"]) == pytest.approx(horizon, rel=0.03)
        assert last[f"lambda/{team}"] == pytest.approx(lambda_, abs=0.005)


@pytest.mark.no_export
def test_a_quarter_of_the_environments_hold_their_noise_at_first_and_keep_its_distribution(tmp_path):
    envs = []

    class Noted(gym.Wrapper):
        def __init__(self):
            super().__init__(Counter(10_000))
            self.action_space, self.actions = spaces.Box(-np.inf, np.inf, (1,)), []
            envs.append(self)

        def step(self, action):
            self.actions.append(action[0])
            return super().step(0)

    sizes = {"num_envs": 32, "batch_size": 32, "unroll_length": 64, "total_environment_frames": 40_000, "num_epochs": 1}
    train(tmp_path, Noted, "ppo", learning_rate=0, **sizes)
    actions = np.array([env.actions[:1200] for env in envs if len(env.actions) >= 1200])

    def correlation(steps):
        return np.corrcoef(steps[..., :-1].ravel(), steps[..., 1:].ravel())[0, 1]

    holds = np.array([correlation(own[:300]) > 0.25 for own in actions])
    assert len(actions) == 32 and 7 <= holds.sum() <= 9
    assert abs(correlation(actions[~holds])) < 0.03 and abs(correlation(actions[holds, 700:])) < 0.05
    assert (actions[holds, :300].mean(), actions[holds, :300].std()) == pytest.approx((0, 0.6), abs=0.12)
