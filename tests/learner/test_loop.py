"""What reaches the update, seen in real runs."""

import collections
import functools

import numpy as np
import pytest
import tensorflow as tf

from seed_rl_lite.agents import TrainingError, evaluate
from seed_rl_lite.agents.vtrace.agent import VTrace
from seed_rl_lite.envs.episodes import Episodes
from seed_rl_lite.inference.engines import TensorFlowEngine
from seed_rl_lite.named_state import storage
from seed_rl_lite.networks.heads import PolicyHead
from tests.harness import flat, metrics, saved, train
from tests.toy_envs import Counter, Sluggish


@pytest.fixture
def updated_agents(monkeypatch):
    """Gains the agent each time that its update is traced."""
    seen, update = [], VTrace.update
    monkeypatch.setattr(VTrace, "update", lambda self, *args: seen.append(self) or update(self, *args))
    return seen


@pytest.mark.no_export
@pytest.mark.parametrize("num_actors", [0, 2])
def test_three_step_episodes_arrive_whole_and_filler_is_not_counted(tmp_path, batches, num_actors):
    result = train(tmp_path, Counter, num_actors=num_actors, num_envs=3, unroll_length=5)
    streams = collections.defaultdict(list)
    for batch, real in batches:
        times = batch.observation[0][..., 0]
        np.testing.assert_array_equal(real, times[:-1] != 3)
        np.testing.assert_array_equal(batch.reward[1:], real)
        np.testing.assert_array_equal(times[1:], (times[:-1] + 1) % 4)  # Also the final one, changed in place.
        for column, env in enumerate(batch.env[0]):
            streams[env] += times[:-1, column].tolist()
    assert all(stream == [t % 4 for t in range(len(stream))] for stream in streams.values())
    last = metrics(tmp_path)[-1]
    assert (last["episode_return"], last["episode_length"]) == (3, 3)
    assert result.steps == last["steps"] == sum(real.sum() for _, real in batches)


@pytest.mark.no_export
def test_a_reward_on_the_last_step_of_an_unroll_is_learned(tmp_path):
    env = functools.partial(Counter, length=8, pays_at_end_only=True)
    train(tmp_path, env, total_environment_frames=8000, num_envs=16, batch_size=16, learning_rate=0.01)
    assert evaluate(tmp_path, env, sample=True, num_episodes=100)["mean_return"] > 0.9


@pytest.mark.no_export
@pytest.mark.parametrize(("core", "towers"), [("lstm", "shared"), ("gru", "separate"), ("none", "auto")])
def test_the_learner_recomputes_the_logits_that_acted(tmp_path, batches, updated_agents, core, towers):
    inputs = dict.fromkeys(("use_last_action", "use_last_reward", "use_time_step"), True)
    frozen = {"learning_rate": 0, "normalize_observations": False}
    train(tmp_path, core=core, towers=towers, total_environment_frames=500, **inputs, **frozen)
    assert any(batch.done.any() for batch, _ in batches)
    for batch, real in batches:
        history = tf.nest.map_structure(tf.constant, batch.unroll(real).history)
        np.testing.assert_allclose(
            updated_agents[0].policy.evaluate(history).parameters[:-1], batch.columns["behaviour"][:-1], atol=1e-7
        )


@pytest.mark.no_export
@pytest.mark.parametrize(("limit", "num_envs"), [(0, 4), (0, 6), (2, 16)])
def test_no_step_is_staler_than_the_limit(tmp_path, batches, limit, num_envs):
    train(tmp_path, max_policy_lag=limit, num_envs=num_envs, num_actors=2, total_environment_frames=1000)
    lags = np.concatenate([(update - batch.version)[real] for update, (batch, real) in enumerate(batches)])
    assert (lags.min() >= 0, lags.max()) == (True, limit)
    assert len({env for batch, _ in batches for env in batch.env[0]}) == num_envs
    if limit == 0:
        assert metrics(tmp_path)[-1]["stale_steps"] == 0
        assert abs(metrics(tmp_path)[-1]["policy/kl(old|new)"]) < 1e-6


def test_inference_and_the_update_are_traced_once_for_each_shape(tmp_path, monkeypatch, updated_agents):
    sizes, graph = [], TensorFlowEngine._packed
    monkeypatch.setattr(
        TensorFlowEngine, "_packed", lambda self, *inputs: sizes.append(inputs[0].shape[0]) or graph(self, *inputs)
    )
    train(tmp_path, num_envs=6, env_batch_size=1, num_actors=2, total_environment_frames=2000, device="cpu:1")
    assert len(updated_agents) == 1
    assert len(sizes) == len(set(sizes)) > 0
    assert set(sizes) <= {1, 2, 4, 6}


def test_the_model_lives_on_the_chosen_device(tmp_path, updated_agents, capsys):
    train(tmp_path, device="cpu:1", xla="auto")
    variables = map(storage, updated_agents[0].weights)
    assert {variable.device[-5:] for variable in variables} == {"CPU:1"}
    assert "device CPU:1" in capsys.readouterr().err


@pytest.mark.no_export
def test_a_slow_environment_holds_up_no_other_and_does_not_time_out(tmp_path, batches):
    env = functools.partial(Sluggish, seconds=0.3, once=tmp_path / "slow")
    train(tmp_path, env, num_actors=2, env_batch_size=2, actor_timeout_secs=5, total_environment_frames=3000)
    unrolls = collections.Counter(env for batch, _ in batches for env in batch.env[0])
    assert max(unrolls.values()) > 10 * min(unrolls[env] for env in range(4))


@pytest.mark.no_export
@pytest.mark.parametrize(
    ("agent", "settings"),
    [("vtrace", {"core": "gru", "num_envs": 8}), ("ppo", {"xla": "on", "minibatch_size": 8}), ("dqn", {})],
)
def test_deterministic_runs_repeat_exactly_however_actors_are_timed(tmp_path, agent, settings):
    def weights(name, seed):
        env = functools.partial(Sluggish, jitter=0.004)
        train(
            tmp_path / name,
            env,
            agent,
            deterministic=True,
            seed=seed,
            num_actors=2,
            max_policy_lag=2,
            total_environment_frames=400,
            **settings,
        )
        return flat(saved(tmp_path / name, "policy/"))

    first = weights("first", 1)
    np.testing.assert_array_equal(first, weights("again", 1))
    assert metrics(tmp_path / "first")[-1]["policy_lag"] > 0  # Acting did overlap learning.
    assert agent != "vtrace" or (first != weights("other", 2)).any()


def test_nan_logits_end_the_run(tmp_path, monkeypatch):
    project = PolicyHead.__call__
    monkeypatch.setattr(PolicyHead, "__call__", lambda self, features: project(self, features) * np.nan)
    with pytest.raises(TrainingError, match="policy's output is NaN"):
        train(tmp_path)


def test_a_game_has_as_many_opening_episodes_as_any_task_whoever_leaves_it_last():
    episodes, ends = Episodes(24, seats=3), np.ones((5, 24), bool)
    returns = np.full((5, 24), np.nan)
    for game, last_player in enumerate([2, 1, 0, 0, 0]):
        returns[game, last_player::3] = game
    episodes.add(slice(0, 24), np.zeros((5, 24)), ends, ends, {"game/return": returns, "game/length": returns + 1})
    assert (episodes.opening, episodes.later_count) == ([0.0] * 8 + [1.0] * 8, 24)


def test_episodes_are_summed_across_unrolls():
    rng = np.random.default_rng(0)
    rewards, ends = rng.normal(size=(60, 3)), rng.random((60, 3)) < 0.3
    episodes, running, expected = Episodes(3), np.zeros((3, 2)), []
    for reward, end in zip(rewards, ends, strict=True):
        running += np.stack([reward, np.ones(3)], -1)
        expected += running[end].tolist()
        running[end] = 0
    for rows in np.split(np.arange(60), 6):
        episodes.add(slice(0, 3), rewards[rows], np.ones((10, 3), bool), ends[rows], {})
    np.testing.assert_allclose(list(episodes.recent), expected, atol=1e-9)
