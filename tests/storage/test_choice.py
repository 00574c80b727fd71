"""A run folder's default policy."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

from seed_rl_lite.agents import UserError, evaluate, load_policy
from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.evaluate import record
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.envs.episodes import Episodes
from seed_rl_lite.learner.run_stats import EvalStats, RunStats
from seed_rl_lite.storage import choice
from seed_rl_lite.training import run as run_module
from tests.harness import checkpoint, flat, saved, train

NAME = "tests.storage.test_choice:Lever"
QUICK = {"agent": "a2c", "mlp_sizes": (), "learning_rate": 0.1, "entropy_cost": 0.3, "deterministic": True}
QUICK |= {"normalize_advantages": True, "learning_rate_schedule": "constant"}


class Lever(gym.Env):
    """One step, in which the `good` action earns `prize`."""

    observation_space, action_space, good, prize = gym.spaces.Discrete(1), gym.spaces.Discrete(2), 1, 1.0

    def swap(self, prize=1.0):
        self.good, self.prize = 0, prize

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.prize * (action == self.good), True, False, {}


@pytest.fixture(autouse=True)
def a_row_for_every_update(monkeypatch):
    monkeypatch.setattr(run_module, "_SHORTEST_REPORT_SECONDS", 0)


def swapping(prize=1.0):
    def swap(run):
        if run.metrics["steps"] >= 60 and not calls:
            calls.append(run.call_envs("swap", prize))

    calls = []
    return swap


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Training learns the other action in its second half, which evaluations see as a collapse."""
    logdir = tmp_path_factory.mktemp("collapsed")
    result = train(logdir, NAME, total_environment_frames=700, eval_every_frames=50, callbacks=[swapping()], **QUICK)
    assert load_policy(result.saved_model).act(0) == 1
    return logdir


@pytest.mark.parametrize("exports", ["current", "missing", "older", "alone"])
def test_every_reader_gives_the_best_policy_of_a_collapsed_run_and_says_so(original, tmp_path, capsys, exports):
    run = Path(shutil.copytree(original, tmp_path / "run"))
    for model in run.glob("*_model") if exports == "missing" else run.glob("checkpoints") if exports == "alone" else ():
        shutil.rmtree(model)
    if exports == "older":  # A kill left the exports of an earlier time, when the policies were the other way round.
        shutil.rmtree(run / "saved_model")
        (run / "last_model").rename(run / "saved_model")
        manifest = run / "saved_model/assets.extra/seed_rl_lite.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"steps": 5, "policies": ["last", "best"]}))
    assert load_policy(run).act(0) == 1
    assert ("its eval/return went from 1 to 0" in capsys.readouterr().err) == (exports != "alone")
    assert load_policy(run, last=True).act(0) == 0
    assert [evaluate(run, **which)["mean_return"] for which in ({}, {"last": True})] == [1, 0]
    if exports in ("current", "older"):
        assert record(run, "lever-v0", num_episodes=2)["mean_return"] == 1
        assert load_policy(export(run, tmp_path / "out")).act(0) == 1
    if exports == "current":
        model = tf.saved_model.load(str(run / "saved_model"))
        assert model.signatures["serving_default"](observation=np.int64([0]))["action"] == 1
        main(["export", f"--logdir={run}", f"--export_dir={tmp_path / 'out'}", "--last"])
        assert load_policy(tmp_path / "out").act(0) == 0
        with pytest.raises(UserError, match="contradict"):
            evaluate(run, best=True, last=True)


def test_a_resume_that_trains_nothing_leaves_the_exports_as_they_were(original, tmp_path, monkeypatch):
    run, limit = shutil.copytree(original, tmp_path / "run"), {"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 3}}
    monkeypatch.setattr(run_module.Training, "_loop", lambda *_: None)
    train(run, NAME, env_wrappers=limit, total_environment_frames=5000, **QUICK)
    policy = load_policy(run / "saved_model")
    assert policy.act(0) == 1 and not policy.manifest["env_wrappers"] and load_policy(run / "last_model").act(0) == 0
    with pytest.raises(UserError, match="the run's own export"):
        export(run, run / "best_model")


@pytest.mark.no_export
@pytest.mark.parametrize(("name", "best"), [("", True), ("best_model", True), ("last_model", False)])
def test_init_checkpoint_follows_the_same_rule(original, tmp_path, name, best):
    train(
        tmp_path,
        NAME,
        "a2c",
        mlp_sizes=(),
        init_checkpoint=original / name,
        learning_rate=0,
        total_environment_frames=1,
    )
    expected = checkpoint(original).best if best else saved(original)
    np.testing.assert_array_equal(saved(tmp_path)["policy/head/bias"], expected["policy/head/bias"])


def test_after_call_envs_the_best_is_of_the_new_task_although_its_returns_are_lower(tmp_path, caplog):
    train(tmp_path, NAME, total_environment_frames=900, callbacks=[swapping(prize=0.5)], **QUICK)
    assert [load_policy(tmp_path / name).act(0) for name in ("saved_model", "best_model")] == [0, 0]
    assert checkpoint(tmp_path).record["best_return"] <= 0.5 and not caplog.text


@pytest.mark.no_export
def test_the_final_evaluation_reaches_the_checkpoint_and_each_callback_has_new_steps(tmp_path):
    seen = []
    settings = {"save_checkpoint_secs": 0, "eval_every_frames": 10**6, **QUICK}
    train(tmp_path, NAME, callbacks=[lambda run: seen.append(run.metrics["steps"])], **settings)
    assert checkpoint(tmp_path).record["standing"]["best"] == 1
    np.testing.assert_array_equal(np.sort(flat(checkpoint(tmp_path).best)), np.sort(flat(saved(tmp_path, "policy/"))))
    assert len(seen) > 3 and (np.diff([0, *seen]) > 0).all()


@pytest.mark.no_export
@pytest.mark.parametrize("collapses", [False, True])
def test_lower_returns_are_a_collapse_only_if_the_last_policy_also_plays_worse(tmp_path, collapses):
    class Ageing(Lever):
        age = 0

        def step(self, action):
            self.age += 1
            if self.age == 30:
                self.good, self.prize = int(not collapses), 0.4
            return super().step(action)

    train(tmp_path, Ageing, total_environment_frames=1400, **QUICK)
    assert bool(checkpoint(tmp_path).collapse()) == collapses and load_policy(tmp_path).act(0) == 1


def trained(means, std, seed=0):
    """Each mean is that of five episodes, and is also the name of the weights that played them."""
    stats, rng, ends = RunStats(Episodes(5)), np.random.default_rng(seed), np.ones((1, 5), bool)
    for mean in means:
        stats.consider([mean], 5)
        stats.episodes.add(slice(0, 5), rng.normal(mean, std, (1, 5)), ends, ends, {})
    record = vars(stats) | {"episodes": list(stats.episodes.recent), "opening": (stats.episodes.opening, 0)}
    return stats, record | {"standing": {}, "comparable": len(stats.episodes.recent)}


@pytest.mark.parametrize("bad_rounds", [2, 8, 60])
def test_the_best_weights_are_from_before_a_sudden_collapse_however_late_it_comes(bad_rounds):
    stats, record = trained([20] * 10 + [500] * 41 + [9] * bad_rounds, std=0)
    assert stats.best_weights == [500] and choice.collapse(record).startswith("its return went from 500 to")


def test_noise_on_a_plateau_or_a_rising_curve_is_no_collapse():
    curves = ([0] * 10 + [100] * 200, np.linspace(0, 100, 200))
    assert not any(choice.collapse(trained(means, 20, seed)[1]) for means in curves for seed in range(20))
    assert choice.last_is_best(trained(curves[1], 1)[1])


@pytest.mark.parametrize(
    ("criterion", "scores", "noise", "collapsed"),
    [
        ("eval/return", [0, 100, 50], 5, True),
        ("eval/return", [0, 100, 50], 30, False),
        ("eval/return", [0, 100, 95], 0, False),
        ("losses/held_out", [-2, -1, -1.3], 0, False),
        ("losses/held_out", [-2, -1, -1.8], 0, True),
    ],
)
def test_an_evaluation_must_fall_beyond_its_noise(criterion, scores, noise, collapsed):
    stats = RunStats(Episodes(1), evaluations=EvalStats(criterion))
    for score in scores:
        stats.judge(score, noise, [score])
    assert bool(choice.collapse({"standing": vars(stats.evaluations)})) == collapsed
