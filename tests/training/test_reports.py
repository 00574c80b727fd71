"""A score, a count or a last line says what happened."""

import functools
import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.agents import UserError, evaluate, load_policy
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.agents.extend import AddOn
from seed_rl_lite.envs.episodes import Episodes
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.fingerprints import fingerprint
from seed_rl_lite.learner.run_stats import RunStats
from seed_rl_lite.training.health_checks import HealthChecks
from tests.harness import ROOT, metrics, resolved, tiny_config, train
from tests.toy_envs import AnySpaces, Counter, Sluggish

BOX = spaces.Box(0, 1, (1,))


def test_another_environment_keeps_its_own_arguments(tmp_path, caplog):
    def mean_return(name, env):
        return evaluate(tmp_path / name, env, num_episodes=1)["mean_return"]

    train(tmp_path / "id", "tests.toy_envs:Counter-v0", env_kwargs={"length": 5})
    train(tmp_path / "factory", Counter, env_kwargs={"length": 5})
    gym.register("LongCounter-v0", Counter, kwargs={"length": 9})
    assert [mean_return("id", None), mean_return("id", "Counter-v0"), mean_return("factory", Counter)] == [5, 5, 5]
    assert "another environment" not in caplog.text
    for name in ("id", "factory"):
        others = [
            "LongCounter-v0",
            functools.partial(Counter, length=8),
            lambda length=7: Counter(length),
            lambda: Counter(),
        ]
        assert [mean_return(name, env) for env in others] == [9, 8, 7, 3]
    assert "does not get its length" in caplog.text


def test_factories_that_differ_only_in_what_they_hold_are_told_apart():
    def factories(length):
        def make(length=length):
            return Counter(length)

        return [fingerprint(make), fingerprint(lambda: Counter(length))]

    assert factories(1) == factories(1) and not set(factories(1)) & set(factories(2))


def test_other_spaces_are_refused_and_both_are_shown(tmp_path):
    train(tmp_path, lambda: AnySpaces(BOX, spaces.Discrete(6)))
    for observation, action in [
        (BOX, spaces.Discrete(3)),
        (BOX, BOX),
        (spaces.Box(0, 1, (1,), np.uint8), spaces.Discrete(6)),
    ]:
        with pytest.raises(
            UserError, match=r"trained on observation float32\[1\]; action int64\[\] of \[6\].* has observation"
        ):
            evaluate(tmp_path, functools.partial(AnySpaces, observation, action))
    assert (
        evaluate(tmp_path, lambda: AnySpaces(spaces.Box(0, 2, (1,), np.float64), spaces.Discrete(6)))["episodes"] == 10
    )


class Lottery(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, action + np.random.rand() + self.observation_space.sample()[0], *rest


def test_the_seed_decides_the_samples_and_the_global_generators(tmp_path):
    train(tmp_path, Lottery)
    before = np.random.get_state()[1].copy()
    first, again, other = (evaluate(tmp_path, Lottery, sample=True, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    np.testing.assert_array_equal(np.random.get_state()[1], before)
    policy = load_policy(tmp_path)
    assert {int(policy.act([0], sample=True)) for _ in range(40)} == {0, 1}


def test_the_seed_reaches_the_samples_of_a_format_1_run(tmp_path):
    run = shutil.copytree(ROOT / "tests/storage/migrations/released/format-1/vtrace", tmp_path / "run")
    assert evaluate(run, sample=True, num_episodes=1) == evaluate(run, sample=True, num_episodes=1)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match="are outside Box"):
        evaluate(run, lambda: AnySpaces(spaces.Box(0, 1, (3,)), spaces.Box(10, 20, (1,))))


@pytest.mark.parametrize(
    "file", ["saved_model.pb", "variables/variables.data-00000-of-00001", "assets.extra/seed_rl_lite.json"]
)
def test_a_truncated_export_is_rebuilt_from_the_checkpoint(tmp_path, file, caplog):
    run = tmp_path / "run"
    model, scores = train(run).saved_model, evaluate(run)
    (model / file).write_bytes((model / file).read_bytes()[:50])
    assert evaluate(run) == scores and "saved_model is damaged" in caplog.text
    assert load_policy(export(run, tmp_path / "out")).act([0] * 4) in (0, 1)
    assert load_policy(run).act([0] * 4) in (0, 1)
    with pytest.raises(UserError):
        load_policy(model)


def test_a_loss_that_turns_nan_is_null_and_named(tmp_path, caplog):
    class Souring(AddOn):
        def build(self, config, policy):
            self.steps = policy.preprocessor.moments[0].count

        def loss(self, unroll, features, seed):
            return 0.0, {"sour": (100 - self.steps) ** 0.5}

    train(tmp_path, Sluggish, env_kwargs={"seconds": 0.002}, add_ons=[Souring()], total_environment_frames=400)
    values = [row["sour"] for row in metrics(tmp_path) if "sour" in row]
    assert values[0] > 0 and values[-1] is None
    assert caplog.text.count("sour came out NaN") == 1


def test_a_run_without_a_gradient_step_says_why(tmp_path, caplog):
    train(tmp_path, agent="dqn", replay_buffer_min_size=300)
    assert "no gradient step was taken" in caplog.text and "--replay_buffer_min_size=300" in caplog.text


def test_compiling_is_a_share_of_its_own_and_writes_no_rows(tmp_path, capsys):
    train(tmp_path, xla="auto")
    rows = metrics(tmp_path)
    assert rows[-1]["time/compiling"] > 0 and "compiling" in capsys.readouterr().err
    assert sum(row["steps"] == 0 for row in rows) <= rows[-1]["seconds"] / 3


def test_an_absurd_learning_rate_is_said_to_have_collapsed_the_policy(tmp_path, caplog):
    train(tmp_path, "Pendulum-v1", "ppo", learning_rate=1000)
    assert caplog.text.count("the policy has collapsed, and no longer explores") == 1


def warnings_on(caplog, phases, agent="vtrace", row=None, length=10, spread=0.5, collapse="", **settings):
    """Each phase is the mean return of 100 episodes."""
    config, stats, rng = tiny_config(agent, **settings), RunStats(Episodes(20)), np.random.default_rng(1)
    for mean in phases:
        ends = np.tile(np.arange(5 * length)[:, None] % length == length - 1, 20)
        stats.episodes.add(
            slice(0, 20), mean / length * rng.normal(1, spread, ends.shape), np.ones_like(ends), ends, {}
        )
    HealthChecks(resolved(config), Spaces(BOX, spaces.Discrete(2)), stats).conclude(row or {}, collapse)
    return caplog.text


@pytest.mark.parametrize(
    ("phases", "options", "expected"),
    [
        ([20, 100, 500], {"row": {"policy/entropy": 0.0}}, None),
        ([20, 19, 19], {}, "the run shows no learning"),
        ([20, 500, 30], {"collapse": "its return fell"}, "the policy has collapsed: its return fell"),
        ([20, 9], {"row": {"policy/entropy": 0.0}}, "no longer explores"),
        ([], {}, "no episode ended"),
        ([2e7, 5e8], {}, None),
        *(([2e7, 5e8], {"agent": agent}, None) for agent in ("dqn", "c51", "r2d2", "sac", "ddpg")),
        ([-200, -200], {"spread": 0}, "returned -200, as the first ones did. If there is one to find, try --curiosity"),
        ([0, 0], {"curiosity": "rnd"}, "try a higher --curiosity_weight"),
        ([-30, -0.1], {}, "episodes now cost next to nothing"),
        ([-1200, -150], {}, None),
        ([1, 30], {"length": 1000, "discounting": 0.99}, "looks 100 ahead: if the score is short of what you"),
        ([1, 30], {"length": 1000, "discounting": 0.99}, "try --discounting=0.999\n"),
        ([1, 30], {"length": 1000, "row": {"discounting": 0.99, "crash_share": 0.5}}, "0.999 only where rewards come"),
        ([1, 30], {"length": 1000, "discounting": 1.0}, None),
        ([-28, -33], {"length": 25}, "try --discounting=0.9 or --time_limits=terminal"),
        ([-28, -33], {"length": 25, "time_limits": "terminal"}, "try --discounting=0.9\n"),
        ([20, 19], {"agent": "dqn", "row": {"Q/value": 1e5}}, "the values are diverging: they average 1e+05"),
        ([20, 90], {"agent": "dqn", "row": {"Q/value": 1e5}}, None),
    ],
)
def test_what_is_said_of_a_run(caplog, phases, options, expected):
    said = warnings_on(caplog, phases, **options)
    assert said == "" if expected is None else expected in said


@pytest.mark.parametrize(("score", "unrewarded"), [(500, False), (0, True), (-200, True)])
def test_a_clone_that_is_paid_from_the_start_is_not_said_to_lack_a_reward(caplog, score, unrewarded):
    said = warnings_on(caplog, [score, score], spread=0, init_checkpoint="runs/clone")
    assert ("no reward yet" in said) == unrewarded
