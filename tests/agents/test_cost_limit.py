"""The controller of `--cost_limit`, the choice of a policy within it, and the ranking of runs."""

import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from seed_rl_lite import agents
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.agents.parts.cost_limit import CostLimit
from seed_rl_lite.analysis.comparison import compare
from seed_rl_lite.envs.columns import COST_SO_FAR, EPISODE_COST
from seed_rl_lite.envs.episodes import Episodes
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import UserError
from seed_rl_lite.evaluation.playing import PlayConfig
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.run_stats import EvalStats, RunStats
from seed_rl_lite.networks.policy import History
from seed_rl_lite.storage.choice import collapse, doubt_about_cost
from seed_rl_lite.training.cost_evaluation import played_until_clear
from seed_rl_lite.training.health_checks import HealthChecks
from tests.harness import BOX, metrics, resolved, tiny_config, train

HAUL = "benchmarks.tasks:Haul-v0"


def controlled(unit, greedy_extra=0.0):
    """The costs of a learner that gains from cost until the multiplier is 1, the case in which a plain one cycles."""
    limit = CostLimit(agents.PPOConfig(cost_limit=10 * unit, total_environment_frames=200 * 16))
    done, real, cost, costs = tf.constant([[False] * 16, [True] * 16]), tf.ones([1, 16], tf.bool), 30.0, []

    @tf.function(autograph=False)
    def observe(cost):
        limit.observe(Unroll(History([], None, done, None, None, {COST_SO_FAR: tf.fill([2, 16], cost)}), 0, 0, real))

    for update in range(200):
        observe(tf.constant(cost * unit, tf.float64))
        if update % 5 == 0:
            limit.evaluated({"eval/episode_cost": (cost + greedy_extra) * unit})
        costs.append(cost := np.clip(cost + 2 * (1 - limit.multiplier.numpy()), 0, 30))
    return np.array(costs)


def test_the_controller_settles_just_within_the_limit_in_any_units():
    costs = controlled(1.0)
    assert costs[100:].min() > 9.6 and costs[100:].max() < 10
    np.testing.assert_allclose(controlled(1000.0), costs, atol=1e-2)


def test_the_controller_holds_the_greedy_policy_at_the_limit():
    assert controlled(1.0, greedy_extra=3.0)[-1] + 3 == pytest.approx(9.8, abs=0.1)


def test_the_penalty_depends_on_the_units_of_neither_the_cost_nor_the_reward():
    of_reward, of_cost = np.random.default_rng(0).normal(size=(2, 4, 8)).astype(np.float32)

    def penalised(reward_unit, cost_unit):
        limit, scaled = CostLimit(agents.PPOConfig(cost_limit=1)), (reward_unit * of_reward, cost_unit * of_cost)
        limit.multiplier.assign(3.0)
        limit.observe_advantages(*map(tf.constant, scaled), tf.ones([4, 8], tf.bool))
        return limit.penalised(*scaled) / reward_unit

    expected = (of_reward - 3 * of_reward.std() / of_cost.std() * of_cost) / 4
    for units in ((1, 1), (1e-3, 1e3)):
        np.testing.assert_allclose(penalised(*units), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("evaluations", "best", "why"),
    [
        ([(9, 2), (5, 0), (6, 0), (8, 0.1)], 2, "not safely within"),
        ([(9, 2), (3, 1), (8, 3)], 1, "not safely within"),
        ([(6, 0), (4, 0)], 0, "went from 6 to 4"),
        ([(9, 2), (4, 0)], 1, ""),
    ],
)
def test_the_default_policy_is_the_best_within_the_limit_or_else_the_nearest(evaluations, best, why):
    stats = RunStats(Episodes(1), evaluations=EvalStats("eval/return", steps={"eval": 7}))
    for number, (score, excess) in enumerate(evaluations):
        stats.judge(score, 0.0, [number], excess)
    record = {"settings": {"cost_limit": 1}, "standing": dataclasses.asdict(stats.evaluations), "steps": 7}
    assert stats.best_weights == [best] and why in collapse(record) and bool(why) == bool(collapse(record))
    assert "not been evaluated" in collapse(record | {"steps": 8})
    doubts = [bool(doubt_about_cost(record, is_best)) for is_best in (True, False)]
    assert doubts == [evaluations[best][1] > 0, evaluations[-1][1] > 0]


@pytest.mark.parametrize(
    ("cost", "excess", "warning"), [(1.9, 0, ""), (1.9, 0.1, "was safely within"), (2.1, 0.1, "no policy kept")]
)
def test_a_run_warns_unless_its_best_policy_is_safely_within_the_limit(caplog, cost, excess, warning):
    stats = RunStats(Episodes(1), evaluations=EvalStats("eval/return", best_excess=excess))
    config = resolved(tiny_config("ppo", cost_limit=2))
    HealthChecks(config, Spaces(BOX, BOX), stats).conclude({"steps": 1, "best/episode_cost": cost}, "")
    assert warning in caplog.text and bool(warning) == ("--cost_limit" in caplog.text)


@pytest.mark.parametrize(
    ("costs", "costliest", "first", "rounds"),
    [
        ([0], 1, 10, [10, 40, 160]),  # Ten episodes without a crash do not show a rate below 5%.
        ([0], 1, 100, [100]),
        ([0], 0, 10, [10]),
        ([0] * 39 + [1], 1, 10, [10, 40, 160, 640]),  # Four crashes in 160 episodes may be luck.
        ([0] * 15 + [1], 1, 10, [10, 40, 160]),
        ([0.049], 0.07, 10, [10]),
        ([0.2], 1, 10, [10]),
        ([0.04], 0.04, 1, [1, 4]),  # One episode has no standard error.
    ],
)
@pytest.mark.parametrize("unit", [1, 1000])
def test_an_evaluation_plays_enough_episodes_to_meet_a_rare_cost(costs, costliest, first, rounds, unit):
    counts = []

    def play(options):
        counts.append(count := options.num_episodes)
        info = SimpleNamespace(recent={EPISODE_COST: np.resize(costs, count) * unit})
        return SimpleNamespace(returns=np.zeros(count), info=info)

    played_until_clear(play, PlayConfig(num_episodes=first), 0.05 * unit, 0, costliest * unit)
    assert counts == rounds


def test_compare_ranks_a_run_that_breaks_the_limit_last(tmp_path):
    for name, rate, score, cost in (("fast", 0.1, 9, 2.1), ("safe", 0.2, 5, 2.0), ("slow", 0.3, 3, 1.0)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "flags.cfg").write_text(f"--agent=ppo\n--cost_limit=2\n--learning_rate={rate}\n")
        row = {"steps": 1, "frames": 1, "seconds": 1, "best/return": score, "best/episode_cost": cost}
        (tmp_path / name / "metrics.jsonl").write_text(json.dumps(row) + "\n")
    result = compare([str(tmp_path)], AGENTS)
    assert [setting["iqm"] for setting in result["settings"]] == [5, 3, 9]
    assert any("#3 breaks its --cost_limit" in verdict for verdict in result["verdicts"])


def test_ppo_keeps_a_limit_that_binds(tmp_path):
    sizes = {"total_environment_frames": 16_000, "num_envs": 8, "batch_size": 8, "unroll_length": 25, "num_epochs": 4}
    settings = {"learning_rate": 0.01, "discounting": 0.5, "eval_every_frames": 1000, "deterministic": True}
    train(tmp_path, HAUL, "ppo", cost_limit=2, **sizes, **settings)
    scores = agents.evaluate(tmp_path, num_episodes=40)
    assert metrics(tmp_path)[-1]["best/episode_cost"] <= 2  # An untrained policy costs 27.
    assert scores["episode_cost"] < 2.1 and scores["mean_return"] > 6.9  # No constant speed earns that much.


@pytest.mark.no_export
@pytest.mark.parametrize(("agent", "settings"), [("vtrace", {"num_epochs": 1}), ("sac", {"core": "gru", "burn_in": 2})])
def test_a_run_says_so_if_no_policy_kept_the_limit(tmp_path, caplog, agent, settings):
    short = {"env_kwargs": {"max_episode_steps": 5}, "eval_every_frames": 100}
    train(tmp_path, HAUL, agent, cost_limit=0, **short, **settings)
    last = metrics(tmp_path)[-1]
    assert "no policy kept --cost_limit=0" in caplog.text and last["episode_cost"] > 0 and last["cost/multiplier"] > 1
    agents.load_policy(tmp_path)
    assert "this policy may break its limit: its cost of" in caplog.text


@pytest.mark.parametrize(
    ("agent", "settings"), [("dqn", {}), ("ppo", {"target_return": 1}), ("sac", {"dataset": "logs-v0"})]
)
def test_what_cannot_keep_a_limit_is_refused(agent, settings):
    with pytest.raises(UserError, match="--cost_limit"):
        resolved(tiny_config(agent, cost_limit=1, **settings))
