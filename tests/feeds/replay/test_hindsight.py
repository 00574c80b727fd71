import functools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import TrainingError, UserError
from seed_rl_lite.agents.parts.off_policy.transitions import n_step_transitions
from seed_rl_lite.envs.goals import GoalRules
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.feeds.replay.hindsight import Hindsight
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


class EndlessClock(Clock):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return False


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


@pytest.mark.parametrize("env", [EndlessClock, EndingClock])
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


@pytest.mark.parametrize("strategy", ["future", "episode"])
def test_without_compute_terminated_the_collected_steps_show_that_reaching_the_goal_terminates(strategy):
    inferred, told = (list(samples_of(env, strategy))[30:] for env in (Clock, EndingClock))
    for (ours, *_), (theirs, *_) in zip(inferred, told, strict=True):
        np.testing.assert_array_equal([ours.terminated, ours.real], [theirs.terminated, theirs.real])


class Anywhere(AnySpaces):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(np.array_equal(observation["achieved_goal"], observation["desired_goal"])), *rest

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
def test_goals_may_be_of_any_array_space(tmp_path, goal):
    env = functools.partial(Anywhere, goal_space(goal), spaces.Discrete(2))
    train(tmp_path, env, "c51", hindsight_ratio=0.5, cnn="small")
    assert saved(tmp_path)["descent/steps"] > 0


class FixedGoal(Reach):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = np.float32([1, 1])
        return self._observe(), {}


def test_the_normaliser_makes_room_for_relabelled_goals_where_the_task_has_only_one(tmp_path):
    train(tmp_path, FixedGoal, "ddpg", hindsight_ratio=0.8)
    assert (saved(tmp_path)["policy/preprocessor/moments/1/variance"] > 0.1).all()


class NeedsInfo(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["cost"]


class Halved(gym.ObservationWrapper):
    def observation(self, observation):
        return {key: value / 2 for key, value in observation.items()}


class Abstract(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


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
        (Abstract, "sac", {}, "has no compute_reward"),
        (lambda: Halved(Reach()), "sac", {}, "the wrapper Halved changes the goals, but compute_reward expects"),
        (Reach, "sac", {"num_action_repeats": 2}, "frames that --num_action_repeats skips"),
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


class Line(gym.Env):
    """A point walks along a line, in steps that float32 rounds, and is rewarded within `radius` of its goal."""

    observation_space, action_space = goal_space(spaces.Box(-9, 9, (1,))), spaces.Discrete(2)
    radius = next_radius = 0.1

    def set_radius(self, radius):
        self.next_radius = radius

    def reset(self, *, seed=None, options=None):
        self.place, self.goal, self.time, self.radius = np.zeros(1), np.full(1, 0.2), 0, self.next_radius
        return self.observe(), {}

    def step(self, action):
        self.place, self.time = self.place + 0.2 * action - 0.1, self.time + 1
        return self.observe(), self.compute_reward(self.place, self.goal, {}), False, self.time == 10, {}

    def observe(self):
        goals = {"achieved_goal": np.float32(self.place), "desired_goal": np.float32(self.goal)}
        return {"observation": np.zeros(3, np.float32), **goals}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.abs(achieved_goal - desired_goal)[..., 0] <= self.radius) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError  # As in a subclass of Gymnasium-Robotics' GoalEnv that leaves it out.


class MovingGoal(Line):
    """A goal that is reached moves on. One in two shows in the same step's observation."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.goal = self.place - 0.2 if reward == 0 else self.goal
        return self.observe() if self.time % 2 else observation, reward, *rest


class Taxed(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 0.5, *rest


class TaxedForHindsight(Taxed):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.env.compute_reward(achieved_goal, desired_goal, info) - 0.5


class HalvedForHindsight(Halved):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.env.compute_reward(2 * achieved_goal, 2 * desired_goal, info)


@pytest.fixture
def relabelled(monkeypatch):
    """Gains the distance to the goal and the reward of each relabelled step, as one array [2, N] for each call."""
    seen, relabel = [], Hindsight.relabel

    def spy(self, samples, items, buffer):
        relabel(self, samples, items, buffer)
        achieved, desired = (leaf[:, 1:, :, 0] for leaf in samples.history.observation[:2])
        seen.append(np.array([np.abs(achieved - desired)[samples.real], samples.rewards[samples.real]]))

    monkeypatch.setattr(Hindsight, "relabel", spy)
    return seen


@pytest.mark.parametrize(
    ("env", "radius", "near", "far"),
    [
        (MovingGoal, 0.1, 0, -1),
        (
            lambda: gym.wrappers.TransformReward(gym.wrappers.ClipReward(Line(), -0.5, 0), lambda x: 4 * x + 1),
            0.1,
            1,
            -1,
        ),
        (lambda: TaxedForHindsight(Line()), 0.1, -0.5, -1.5),
        (lambda: HalvedForHindsight(Line()), 0.05, 0, -1),
    ],
    ids=["moving goal", "reward wrappers", "remedy for rewards", "remedy for goals"],
)
def test_relabelled_rewards_are_those_that_the_environment_would_give(
    tmp_path, caplog, relabelled, env, radius, near, far
):
    train(tmp_path, env, "dqn", hindsight_ratio=1.0)
    distances, rewards = np.concatenate(relabelled, 1)
    assert set(rewards[distances < 0.9 * radius]) == {near} and set(rewards[distances > 1.1 * radius]) == {far}
    assert not caplog.text


def test_a_reward_that_compute_reward_does_not_explain_is_refused_before_any_update(tmp_path, relabelled):
    with pytest.raises(TrainingError, match=r"reward was -\d.5 where compute_reward gives .* outermost wrapper"):
        train(tmp_path, lambda: Taxed(Line()), "dqn", hindsight_ratio=0.8)
    assert not relabelled


def test_tdm_learns_from_distances_so_any_reward_will_do(tmp_path):
    train(tmp_path, lambda: Taxed(Reach()), "tdm", num_action_repeats=2)
    assert saved(tmp_path)["descent/steps"] > 0


def test_call_envs_reaches_the_relabelling_also_after_a_resume(tmp_path, relabelled):
    calls = []

    def widen(run):
        if run.metrics["steps"] and not calls:
            run.call_envs("set_radius", 0.35)
            calls.append(len(relabelled))

    def assert_wide(samples):
        distances, rewards = np.concatenate(samples, 1)
        assert ((rewards == 0) == (distances < 0.35)).all() and (distances.round(1) == 0.3).any()

    run = functools.partial(train, tmp_path, Line, "dqn", hindsight_ratio=1.0, deterministic=True)
    run(callbacks=[widen], eval_every_frames=100, eval_episodes=1, total_environment_frames=600)
    assert_wide(relabelled[calls[0] + 3 :])  # Rounds that were submitted before the call finish first.
    relabelled.clear()
    run(total_environment_frames=800)
    assert_wide(relabelled)


@pytest.mark.parametrize("right_pairs", [0, 20_000])
def test_a_compute_reward_that_is_wrong_only_in_batches_is_called_for_each_pair(right_pairs):
    class Pen(Reach):
        def compute_reward(self, achieved_goal, desired_goal, info):
            if achieved_goal.ndim > 1 and len(achieved_goal) == 64:
                achieved_goal[1] = desired_goal[1]
            return -np.abs(achieved_goal - desired_goal).sum(-1)

    rules = GoalRules(Spaces(Reach.observation_space, Reach.action_space), Pen)
    for _ in range(right_pairs // 1000):
        rules.reward(*np.ones((2, 1000, 2)))
    is_right = [(rules.reward(np.ones((64, 2)), np.zeros((64, 2))) == -2).all() for _ in range(40)]
    assert all(is_right[32 if right_pairs else 0 :])
