import functools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import UserError
from seed_rl_lite.agents.parts.off_policy.transitions import n_step_transitions
from seed_rl_lite.envs.goals import GoalRules
from seed_rl_lite.envs.spaces import Spaces
from tests.harness import make_agent, saved, train
from tests.toy_envs import AnySpaces, Reach, goal_space

pytestmark = pytest.mark.no_export
ROWS, STEPS = 20, 3


class Clock(gym.Env):
    """Goals are 1000 x the environment's number + a time. The methods are written for batches."""

    observation_space, action_space = goal_space(spaces.Box(-1, np.inf, (1,))), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"achieved_goal": np.float32([seed]), "desired_goal": np.float32([-1])}, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal)[:, 0]


class EndingClock(Clock):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        """For one pair only: of a batch it would say whether all of them match."""
        return bool(np.linalg.norm(achieved_goal - desired_goal) == 0)


def samples_of(env, strategy, ratio=1.0):
    """Random episodes end in turn by a time limit, a crash and their goal, and some outlast the buffer."""
    rng, sizes = np.random.default_rng(0), {"num_envs": 2, "unroll_length": 4, "replay_buffer_size": 2 * ROWS}
    settings = {"hindsight_ratio": ratio, "hindsight_strategy": strategy, "n_steps": STEPS, "batch_size": 64}
    agent = make_agent(env.observation_space, env.action_space, "dqn", updates_per_step=0.25, **sizes | settings)
    feed, clocks = agent.feed(agent.config, agent.layout, rng), [0, 0]
    feed.open(env)
    finals = [np.cumsum(rng.choice([2, 3, 5, 9, 30], 80)) - 1 for _ in clocks]
    for _ in range(60):
        batch = agent.layout.empty(4, 2)
        for column, number in enumerate(rng.integers(2, size=2)):
            times = clocks[number] + np.arange(5)
            episodes = np.searchsorted(finals[number], times)
            done, achieved = np.isin(times, finals[number]), 1000 * number + times
            desired = np.where(episodes % 3 == 2, 1000 * number + finals[number][episodes], -1)
            batch.observation[0][:, column, 0], batch.observation[1][:, column, 0] = achieved, desired
            batch.done[:, column], batch.terminated[:, column] = done, done & (episodes % 3 > 0)
            batch.reward[:, column], batch.env[0, column] = -np.abs(achieved - desired), number
            clocks[number] += 4
        for stacked in feed.batches(batch, ~batch.done[:-1]):
            yield stacked.unroll, finals, clocks


@pytest.mark.parametrize("env", [Clock, EndingClock])
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_goals_come_from_what_is_held_of_the_episode_and_every_reward_and_end_follows_them(env, strategy):
    seen = set()
    for stacked, finals, clocks in samples_of(env, strategy):
        unroll = tf.nest.map_structure(lambda x: x[0], stacked)
        reward, discount, later = n_step_transitions(tf.nest.map_structure(tf.constant, unroll), 0.5)
        achieved, goals = (leaf[0, :, 0].astype(int) for leaf in unroll.history.observation[:2])
        assert (later.observation[1].numpy()[0, :, 0] == goals).all()
        results = zip(reward.numpy()[0], discount.numpy()[0], later.observation[0].numpy()[0, :, 0] % 1000, strict=True)
        for (number, start), goal, result in zip(np.transpose(np.divmod(achieved, 1000)), goals, results, strict=True):
            goal, episode = goal - 1000 * number, np.searchsorted(finals[number], start)
            final, first = finals[number][episode], finals[number][episode - 1] + 1 if episode else 0
            newest, oldest = min(final, clocks[number]), max(first, clocks[number] - ROWS + 1)
            assert {"future": start + 1, "final": newest, "episode": oldest}[strategy] <= goal <= newest
            seen |= {"newest"} if goal == newest else {"oldest"} if goal == oldest else {"between"}
            met = env is EndingClock and start < goal <= start + STEPS
            end = goal if met else min(start + STEPS, final)
            over = met or (end == final and episode % 3 in ((1,) if env is EndingClock else (1, 2)))
            paid = sum(-abs(time - goal) * 0.5**k for k, time in enumerate(range(start + 1, end + 1)))
            assert result == (paid, 0 if over else 0.5 ** (end - start), end)
    assert len(seen) == {"future": 2, "final": 1, "episode": 3}[strategy]


def test_the_ratio_is_the_share_that_is_relabelled():
    goals = np.concatenate([x.history.observation[1][:, 0].ravel() for x, *_ in samples_of(Clock, "future", 0.25)])
    others = np.concatenate([x.history.observation[1][:, 0].ravel() for x, *_ in samples_of(Clock, "future", 1e-9)])
    assert (goals == -1).mean() / (others == -1).mean() == pytest.approx(0.75, abs=0.12)


class Anywhere(AnySpaces):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.reshape(achieved_goal == desired_goal, (len(info), -1)).all(-1)


@pytest.mark.parametrize(
    "goal",
    [
        spaces.Discrete(3, start=2),
        spaces.Box(0, 255, (16, 16), np.uint8),
        spaces.MultiDiscrete([[2], [3]]),
        spaces.MultiBinary(3),
    ],
)
def test_goals_may_be_of_any_array_space_and_rewards_that_they_do_not_explain_are_named(tmp_path, caplog, goal):
    env = functools.partial(Anywhere, goal_space(goal), spaces.Discrete(2))
    train(tmp_path, env, "c51", hindsight_ratio=0.5, cnn="small")
    assert saved(tmp_path)["descent/steps"] > 0
    assert caplog.text.count("where compute_reward gives") == 1


class FixedGoal(Reach):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = np.float32([1, 1])
        return self._observe(), {}


def test_the_normaliser_makes_room_for_relabelled_goals_where_the_task_has_only_one(tmp_path, caplog):
    train(tmp_path, FixedGoal, "ddpg", hindsight_ratio=0.8)
    assert (saved(tmp_path)["policy/preprocessor/moments/1/variance"] > 0.1).all()
    assert "compute_reward" not in caplog.text


class NeedsInfo(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["cost"]


def with_goals(achieved, desired, kind=Anywhere):
    observation = spaces.Dict(observation=achieved, achieved_goal=achieved, desired_goal=desired)
    return functools.partial(kind, observation, spaces.Box(-1, 1))


@pytest.mark.parametrize(
    ("env", "agent", "settings", "message"),
    [
        ("Pendulum-v1", "sac", {}, r'no goals to relabel.*"achieved_goal".*compute_reward\(achieved_goal'),
        ("Pendulum-v1", "tdm", {"hindsight_ratio": 0}, "no goals to relabel"),
        (with_goals(spaces.Box(0, 1), spaces.Box(0, 1), AnySpaces), "sac", {}, "has no compute_reward"),
        (with_goals(spaces.Discrete(3), spaces.Discrete(2)), "sac", {}, "cannot stand in for the desired_goal"),
        (with_goals(spaces.Box(0, 1), spaces.Box(0, 1, dtype=int)), "sac", {}, "cannot stand in"),
        (with_goals(spaces.Discrete(2), spaces.Discrete(2)), "tdm", {}, "must be Boxes"),
        (NeedsInfo, "sac", {}, "compute_reward gave no number.*info is empty"),
        (Clock, "r2d2", {}, "cannot relabel a stored recurrent state"),
        (Reach, "tdm", {"n_steps": 3}, "one step ahead"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, env, agent, settings, message):
    with pytest.raises(UserError, match=message) as refusal:
        train(tmp_path / "run", env, agent, **{"hindsight_ratio": 0.8} | settings)
    assert "\n" not in str(refusal.value) and not (tmp_path / "run").exists()


def test_a_method_for_single_goals_is_not_mistaken_for_a_batched_one():
    class Single(Reach):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return -np.abs(achieved_goal - desired_goal).sum(0)  # On a batch, that is one number for each dimension.

    rules = GoalRules(Spaces(Reach.observation_space, Reach.action_space), lambda: gym.Wrapper(Single()))
    assert rules.reward(np.float32([[1, 2], [3, 4]]), np.zeros((2, 2), np.float32)).tolist() == [-3, -7]
