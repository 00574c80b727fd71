import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.evaluation.off_policy import estimator, fitted_q, support
from seed_rl_lite.evaluation.off_policy.horizon import horizon_of
from seed_rl_lite.evaluation.off_policy.logs import Logs, why_unsuited

SPACES = Spaces(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3))


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr(estimator, "_UPDATES", (250, 250))


def logs_of(observations, actions, rewards, lengths, terminated=False, has_final=True, both=SPACES):
    lengths = np.array(lengths)
    row = np.arange(lengths.sum()) + has_final * np.repeat(np.arange(len(lengths)), lengths)
    flags = (np.broadcast_to(x, lengths.shape) for x in (terminated, has_final))
    return Logs(both, [np.reshape(observations, (-1, 1))], [actions], np.ravel(rewards), row, lengths, *flags)


def always(action):
    return lambda leaves: [np.full(len(leaves[0]), action)]


def test_it_finds_a_delayed_reward_in_the_tasks_units_and_gives_no_number_for_an_action_never_taken(monkeypatch):
    """The observation is the last action, which pays 1,000 a step later. No final observation is logged."""
    monkeypatch.setattr(fitted_q, "_MOST_STAGES", 4)  # Each stage has two steps.
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(200, 8))
    seen = np.pad(actions[:, :-1], [(0, 0), (1, 0)])
    logs = logs_of(seen, actions.ravel(), 1000 * seen + rng.normal(500, 200, seen.shape), [8] * 200, has_final=False)
    judge = estimator.Estimator(logs, quick=True)
    for action, truth in ((0, 4000), (1, 11_000)):
        found = judge.estimate(always(action))
        assert not found.reason and found.interval[0] < truth < found.interval[1] < found.interval[0] + 1500
        assert found.differing == np.mean(actions != action) and found.logged_return == pytest.approx(7500, rel=0.03)
    found = judge.estimate(always(2))
    assert "all but never" in found.reason and found.unsupported == pytest.approx(1)


def test_logs_of_a_fixed_rule_support_that_rule_and_not_its_opposite():
    seen = np.random.default_rng(0).uniform(-1, 1, (100, 6))
    both = Spaces(SPACES.observation, spaces.Box(-1, 1, (1,)))
    logs = logs_of(seen, seen[:, :5].reshape(-1, 1), seen[:, :5] ** 2, [5] * 100, both=both)
    judge = estimator.Estimator(logs, quick=True)
    same = judge.estimate(lambda leaves: leaves)
    assert not same.reason and same.mean_return == pytest.approx(5 / 3, rel=0.15) and same.differing == 0
    assert "all but never" in judge.estimate(lambda leaves: [-leaves[0]]).reason


def test_short_episodes_that_show_the_time_and_have_no_final_observation_get_a_number():
    rng, time = np.random.default_rng(0), np.tile(np.arange(4.0), 300)
    actions = rng.integers(2, size=1200)
    logs = logs_of(time, actions, rng.normal(1 + time + actions * time), [4] * 300, has_final=False)
    found = estimator.Estimator(logs, quick=True).estimate(always(1))
    assert not found.reason and found.unsupported < 0.01 and found.mean_return == pytest.approx(16, rel=0.05)


def test_a_small_table_supports_the_actions_that_it_takes_at_random_and_no_others():
    rng, one_hot = np.random.default_rng(0), np.eye(3, dtype=np.float32)
    seen = rng.normal(size=(750, 5)).astype(np.float32)
    logged = support.Support(seen, one_hot[rng.integers(2, size=750)], one_hot, 3000, rng)
    lacking = [logged.lacks(np.hstack([seen, np.tile(action, (750, 1))])).mean() for action in one_hot]
    assert lacking == pytest.approx([0, 0, 1], abs=0.03)


def test_a_policy_that_would_outlast_all_logged_episodes_gets_no_number():
    lengths = np.random.default_rng(0).geometric(0.3, 200)
    actions = np.concatenate([np.arange(length) == length - 1 for length in lengths]).astype(int)  # Action 1 ends it.
    logs = logs_of(np.zeros(lengths.sum() + 200), actions, np.ones(lengths.sum()), lengths, terminated=True)
    judge = estimator.Estimator(logs, quick=True)
    assert "outlast" in judge.estimate(always(0)).reason
    assert (found := judge.estimate(always(1))).mean_return == pytest.approx(1, abs=0.02) and not found.reason


@pytest.mark.parametrize("length", [1, 3])
def test_a_reward_that_comes_only_with_the_last_row_is_counted_though_no_observation_shows_the_time(length):
    actions = np.random.default_rng(0).integers(2, size=(300, length))
    rewards = (10 + 10 * actions) * (np.arange(length) == length - 1)
    logs = logs_of(np.zeros(300 * length), actions.ravel(), rewards, [length] * 300, has_final=False)
    found = estimator.Estimator(logs, quick=True).estimate(always(1))
    assert found.mean_return == pytest.approx(20, rel=0.1) and found.horizon == length


@pytest.mark.parametrize(
    ("lengths", "terminated", "limits", "is_open", "real_ends"),
    [
        ([9, 9, 3, 5], [0, 0, 1, 1], {9}, False, 2),
        ([4, 8, 4, 8], [0, 0, 0, 0], {4, 8}, False, 0),
        ([7, 7, 7, 2], [1, 1, 1, 1], {7}, False, 1),
        ([9, 6, 3, 5], [1, 1, 1, 1], {9}, True, 4),
    ],
)
def test_the_horizon_is_where_episodes_are_cut_off(lengths, terminated, limits, is_open, real_ends):
    found = horizon_of(logs_of([], [], np.ones(sum(lengths)), lengths, np.array(terminated, bool)))
    assert (set(found.limits), found.is_open, found.terminated.sum()) == (limits, is_open, real_ends)


@pytest.mark.parametrize(("has_final", "real_ends"), [(True, 6), (False, 3)])
def test_a_goal_that_is_reached_at_the_limit_is_no_settlement(has_final, real_ends):
    rewards = [0, 10] * 3 + [0, 0, 10] * 3 + [0, 0, 0] * 4
    found = horizon_of(logs_of([], [], rewards, [2] * 3 + [3] * 7, np.arange(10) < 6, has_final))
    assert (set(found.limits), found.terminated.sum()) == ({3}, real_ends)


def test_a_rare_reward_that_falls_on_a_last_step_is_no_settlement():
    assert set(horizon_of(logs_of([], [], np.delete(np.eye(10), 8, 1), [9] * 10)).limits) == {9}


def test_images_and_a_handful_of_episodes_are_unsuited():
    assert "1,027 entries" in why_unsuited(Spaces(spaces.Box(0, 255, (32, 32), np.uint8), SPACES.action), 100)
    assert "9 episodes" in why_unsuited(SPACES, 9) and not why_unsuited(SPACES, 10)
