"""Evaluation during training, callbacks, and looking inside a policy."""

import os
import signal

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import TrainingError, UserError, evaluate, load_policy
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.agents.policy import TrainedPolicy
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.export.exporter import Exporter
from seed_rl_lite.training import periodic_eval, run
from tests.harness import checkpoint, flat, make_agent, metrics, random_unroll, saved, spaces_for, train
from tests.toy_envs import Counter, Levelled, Sluggish

ENDLESS = {"total_environment_frames": 1e9}


@pytest.fixture(autouse=True)
def rows_come_quickly(monkeypatch):
    monkeypatch.setattr(run, "_SHORTEST_REPORT_SECONDS", 0.01)


def wrapped_levelled():
    return gym.wrappers.TimeLimit(Levelled(), 10)


@pytest.mark.no_export
def test_evaluating_changes_no_bit_of_a_deterministic_run(tmp_path):
    """The environment draws from `np.random`, which an inline run shares with its evaluations."""
    for name, every in (("off", 0), ("on", 64)):
        callbacks = [lambda run: run.policy.act([0.0], sample=True)] * bool(every)
        train(tmp_path / name, Sluggish, deterministic=True, eval_every_frames=every, callbacks=callbacks)
    np.testing.assert_array_equal(flat(saved(tmp_path / "on")), flat(saved(tmp_path / "off")))
    evaluated = [row.get("eval/length") for row in metrics(tmp_path / "on")]
    assert set(evaluated[evaluated.index(5) :]) == {5}


def test_the_best_model_and_patience_follow_the_evaluations(tmp_path, monkeypatch, capsys):
    scores, policies = iter([1.0, 3.0, 2.0, 2.5]), []

    def scripted(self):
        policies.extend(self._policies().values())
        return {"eval/return": next(scores)}

    monkeypatch.setattr(periodic_eval.PeriodicEval, "_evaluate", scripted)
    settings = {"eval_every_frames": 100, "patience": 2, "learning_rate": 0.03, **ENDLESS}
    steps = train(tmp_path, **settings).steps
    assert 400 <= steps < 440 and "--patience=2 is used up" in capsys.readouterr().err
    best, *each = (x.inspect([0.1] * 4)["value"] for x in (load_policy(tmp_path / "best_model"), *policies))
    assert [value == pytest.approx(best) for value in each] == [False, True, False, False]
    assert train(tmp_path, **settings).steps == steps


@pytest.mark.no_export
def test_an_endless_evaluation_episode_is_cut(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(periodic_eval, "_LONG_EPISODE", 50)
    train(tmp_path, Counter, eval_every_frames=100, eval_env_kwargs={"length": -1})
    assert (metrics(tmp_path)[-1]["eval/return"], metrics(tmp_path)[-1]["episode_return"]) == (50, 3)
    assert caplog.text.count("did not end within 50 steps") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patience": 3}, "--patience needs --eval_every_frames"),
        ({"eval_env_kwargs": {"length": 3}}, "needs --eval_every_frames"),
        ({"eval_env_kwargs": {"size": 3}, "eval_every_frames": 9}, "with --eval_env_kwargs.*size"),
        ({"callbacks": print}, "a list of functions"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", Counter, **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.no_export
def test_a_level_reaches_a_replaced_actor_and_a_resumed_run_but_no_evaluation(tmp_path):
    killed = []

    def steer(run):
        row = run.metrics
        if row["info/level"] == 0 and "level" not in row:
            run.call_envs("set_level", level=np.int64(3))
            run.log(level=3)
        elif row["info/level"] == 3 and not killed:
            os.kill(pid := round(row["info/pid"]), signal.SIGKILL)
            killed.append(pid)
        elif killed and row["info/pid"] != killed[0]:
            assert row["info/level"] == 3  # From the replacement's first episode on.
            run.stop()

    settings = {"info_keys": "level,pid", "eval_every_frames": 1000}
    steps = train(tmp_path, wrapped_levelled, num_actors=1, callbacks=[steer], **settings, **ENDLESS).steps
    assert (metrics(tmp_path)[-1]["level"], metrics(tmp_path)[-1]["eval/info/level"]) == (3, 0)
    train(tmp_path, wrapped_levelled, total_environment_frames=steps + 100, **settings)
    assert checkpoint(tmp_path).record["info"]["info/level"][-40:] == [3] * 40


@pytest.mark.parametrize("actors", [1, 0])
def test_a_callback_that_raises_ends_the_run_saved_and_a_call_that_failed_is_not_kept(tmp_path, actors):
    def mistaken(run):
        if run.metrics["steps"]:
            with pytest.raises(TrainingError, match=r"set_level on environment 0.*ValueError"):
                run.call_envs("set_level", "high")
            run.log(seen=1)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as raised:
        train(tmp_path, Levelled, num_actors=actors, callbacks=[mistaken], **ENDLESS)
    assert raised.traceback[-1].name == "mistaken" and metrics(tmp_path)[-1]["seen"] == 1
    assert evaluate(tmp_path, Levelled)["mean_return"] == 3 and not list(tmp_path.glob("checkpoints/*.json"))


def test_a_call_keeps_its_arguments_as_they_were_and_reaches_the_members_of_a_vector():
    class Taker:
        def take(self, *args, **kwargs):
            self.taken = args, kwargs

    EnvCall.of("take", [(1, [2.5, None])], {"by": {3: np.float32([[1, 2]])}}).apply(taker := Taker())
    assert repr(taker.taken) == repr((((1, [2.5, None]),), {"by": {3: np.float32([[1, 2]])}}))
    with pytest.raises(UserError, match="cannot store a Taker"):
        EnvCall.of("take", [taker], {})
    vector = gym.wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([wrapped_levelled] * 2))
    EnvCall.of("set_level", [4], {}).apply(vector)
    assert vector.unwrapped.get_attr("level") == (4, 4)


@pytest.mark.parametrize("name", AGENTS)
def test_inspect_gives_what_the_agent_has(name):
    agent = make_agent(*spaces_for(name), name)
    for weight in agent.policy.weights if name != "r2d2" else agent.policy.q_head.weights:
        weight.assign(weight + 0.1 * weight.trainable)
    history = random_unroll(agent, 1, 1).now
    policy, leaves = agent.policy, [x[0, 0].numpy() for x in history.observation]
    live = Exporter(policy, {}).live([weight.value for weight in policy.weights], 0, TrainedPolicy)
    observation = dict(zip(policy.spaces.observation, leaves, strict=True)) if name == "tdm" else leaves[0]
    seen, action = live.inspect(observation, history.reward[0, 0]), live.act(observation, history.reward[0, 0])
    if name in ("dqn", "c51", "r2d2"):
        assert seen.keys() == {"q_values", "value"} and seen["q_values"][action] == seen["value"]
        return
    assert seen.keys() == {"mean", "std"} | (set() if name in ("bc", "iql") else {"value"})
    np.testing.assert_allclose(seen["mean"], action, atol=1e-6)
    if name not in ("sac", "ddpg", "tdm", "bc", "iql"):
        expected = policy.values(history) if name == "naf" else policy.evaluate(history).values
        assert seen["value"] == pytest.approx(float(expected[0, 0]), abs=1e-5)


def test_inspect_describes_each_part_of_an_action_in_its_own_units(tmp_path):
    action = spaces.Dict(gear=spaces.Discrete(3), horn=spaces.MultiBinary(1), wheel=spaces.Box(0, 10, (1,)))
    policy = make_agent(spaces.Dict(action_mask=spaces.MultiBinary(3)), action, initial_std=0.5).policy
    policy.head.projection.kernel.assign(0 * policy.head.projection.kernel)
    Exporter(policy, {}).write(tmp_path / "model", [weight.value for weight in policy.weights], {"steps": 0})
    seen = load_policy(tmp_path / "model").inspect({"action_mask": [1, 0, 1]})
    expected = {"probabilities_gear": [0.5, 0, 0.5], "probabilities_horn": [0.5], "mean_wheel": [5], "std_wheel": [2.5]}
    assert {name: seen[name].tolist() for name in expected} == {k: pytest.approx(x) for k, x in expected.items()}
    assert set(tf.saved_model.load(str(tmp_path / "model")).signatures) == {"serving_default", "sample", "inspect"}
