import json

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import IQLConfig, UserError, estimate, evaluate
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.sources import sources_for
from seed_rl_lite.agents.iql import loss
from seed_rl_lite.agents.iql.feed import Transitions
from seed_rl_lite.agents.parts.policy_gradient import warm_start
from seed_rl_lite.evaluation.off_policy import estimator
from tests.harness import (
    BOX,
    checkpoint,
    flat,
    make_agent,
    metrics,
    random_unroll,
    resolved,
    saved,
    train,
    write_dataset,
)
from tests.toy_envs import Counter


class Corridor(gym.Env):
    """Walking right costs 1 until the end, which pays 10. Action 2 would pay more, but is allowed only at the start."""

    observation_space = spaces.Dict(place=spaces.Box(0, 3, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return self.seen(), {}

    def step(self, action):
        assert self.seen()["action_mask"][action]
        self.place, self.time = self.place + 1 if action else max(self.place - 1, 0), self.time + 1
        return self.seen(), 10.0 if self.place == 3 else (0.0, -1.0, -0.1)[action], self.place == 3, self.time == 6, {}

    def seen(self):
        return {"place": np.float32([self.place]), "action_mask": np.int8([1, 1, self.place == 0])}


def test_the_losses_are_the_papers():
    advantages = np.float32([2, -1, 0.5, 9])
    assert float(loss.value_loss(advantages, 0.7)) == pytest.approx((0.7 * (4 + 0.25 + 81) + 0.3) / 4)
    np.testing.assert_allclose(weights := loss.action_weights(advantages, 2.0), [*np.exp([4, -2, 1]), 100], rtol=1e-5)
    assert float(loss.policy_loss(-advantages, weights)) == pytest.approx(np.mean(weights * advantages))
    values, later = np.float32([[5.5, 1], [6.5, 4]]), np.float32([5, 100])  # A truncation, and a termination.
    assert float(loss.critic_loss(values, np.ones(2, "f"), np.float32([0.9, 0]), later)) == pytest.approx((1 + 9) / 2)


def test_a_box_action_on_its_bound_is_no_outlier():
    policy = make_agent(BOX, spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 4, ())]), "iql").policy
    draws = policy.distribution.from_action((np.array([1]), np.float32([4])))
    std = np.log(2) + 1e-3
    expected = np.log(0.5) - (1 - np.tanh(0.5)) ** 2 / std**2 / 2 - np.log(std)
    assert policy.log_likelihood(tf.constant([[0, 0, 0.5, 0]]), draws).numpy() == pytest.approx([expected], abs=1e-4)


def test_the_units_of_rewards_and_observations_do_not_matter():
    results = []
    for unit in (1.0, 2.0**-20):
        agent = make_agent(BOX, spaces.Discrete(3), "iql", learning_rate=0.01)
        unroll = random_unroll(agent, 1, 64)
        unroll = unroll._replace(real=tf.ones_like(unroll.real), rewards=(unroll.rewards + 3) * unit)
        unroll.history.observation[0] /= unit
        agent.observe(unroll)
        update = tf.function(agent.update, autograph=False)
        logs = [update(unroll, tf.constant(0.0), tf.constant([0, 0])).logs for _ in range(4)][-1]
        results.append([*flat(agent.policy.head.weights), logs["losses/Q"], logs["Q/value"] / unit])
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-5)


def test_the_feed_samples_every_transition_and_none_across_episodes(tmp_path):
    write_dataset("toy-v0", Counter(), episodes=20)
    settings = {"logdir": tmp_path, "batch_size": 50, "unroll_length": 40, "held_out_fraction": 0}
    agent = make_agent(Counter.observation_space, Counter.action_space, "iql", **settings)
    feed = Transitions(agent.config, agent.layout, np.random.default_rng(0))
    feed.open(Counter)
    (batch,) = feed.batches(None, None)
    now, later = np.moveaxis(batch.history.observation[0][..., 0], 1, 0)
    assert now.shape == (40, 50) and (later == now + 1).all() and not batch.history.done[:, 0].any()
    assert sum(unroll.real.sum() for unroll in feed.preload()) == 20 * len(np.unique(now))
    feed.close()


def test_the_budget_and_the_discount_follow_the_dataset_and_a_memory_is_refused():
    write_dataset("toy-v0", gym.make("Pendulum-v1", max_episode_steps=40))
    config = resolved(IQLConfig(dataset="toy-v0"))
    assert (config.discounting, config.total_environment_frames) == (0.95, 5_000 * 256)
    for flags, message in (({"core": "gru"}, "--core"), ({"discounting": 1}, "below 1")):
        with pytest.raises(UserError, match=message):
            resolved(IQLConfig(dataset="toy-v0", **flags))


def test_it_beats_random_logs_within_the_masks_knows_its_return_and_ppo_goes_on(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(estimator, "_UPDATES", (150, 150))
    monkeypatch.setattr(IQLConfig, "validations", 2)
    monkeypatch.setattr(warm_start, "_SHARE", 0.4)
    rng, run = np.random.default_rng(0), tmp_path / "iql"
    write_dataset("toy-v0", Corridor(), 150, lambda x: rng.choice(np.flatnonzero(x["action_mask"])))
    sizes = {"batch_size": 64, "unroll_length": 50, "mlp_sizes": (32,), "learning_rate": 0.01, "activation": "relu"}
    train(run, None, "iql", held_out_fraction=0.4, total_environment_frames=25_000, **sizes)
    assert evaluate(run, Corridor)["mean_return"] == pytest.approx(8.9)
    assert metrics(run)[-1]["estimate/return"] == pytest.approx(8.9, abs=0.5)
    assert checkpoint(run).record["standing"]["best"] == max(row.get("estimate/return") or 0 for row in metrics(run))
    main(["estimate", f"--logdir={run}", "--dataset=toy-v0"])
    main(["compare", f"--logdir={run}", "--json"])
    found, compared = map(json.loads, capsys.readouterr().out.splitlines())
    assert found["mean_return"] == pytest.approx(8.9, abs=0.3) and found["logged_return"] < 4
    assert (found["episodes"], found["held_out"]) == (60, True)
    assert found["logged_return"] == pytest.approx(metrics(run)[-1]["estimate/logged_return"])
    assert (compared["metric"], compared["better"]) == ("estimate/return", "higher")

    write_dataset("few-v0", Corridor(), 3, lambda _: 1)
    found = estimate(run, "few-v0")
    assert (found["mean_return"], found["logged_return"]) == (None, 8) and "3 episodes" in found["reason"]
    write_dataset("other-v0", Counter())
    with pytest.raises(UserError, match="the dataset other-v0 has"):
        estimate(run, "other-v0")

    train(tmp_path / "ppo", Corridor, "ppo", init_checkpoint=run, num_epochs=1, mlp_sizes=(32,), eval_every_frames=64)
    scores = [row["eval/return"] for row in metrics(tmp_path / "ppo") if "eval/return" in row]
    assert scores == pytest.approx([8.9] * len(scores)) and saved(tmp_path / "ppo")["warm_start/left"] == 0

    online = {"logdir": str(tmp_path / "new"), "init_checkpoint": str(run)}
    for name in ("ppo", "vtrace", "sac"):
        assert sources_for(AGENTS[name], online).merged().discounting == 0.9
        assert ("may first get worse" in capsys.readouterr().err) == (name == "sac")
    assert sources_for(AGENTS["ppo"], online | {"discounting": 0.5}).merged().discounting == 0.5
    for name in ("a2c", "r2d2", "ddpg"):
        with pytest.raises(UserError, match=f"{name} cannot start from the checkpoint of iql: use --agent=ppo"):
            sources_for(AGENTS[name], online)


@pytest.mark.no_export
def test_a_run_without_enough_episodes_for_an_estimate_says_so_and_resumes(tmp_path, caplog):
    write_dataset("toy-v0", gym.make("Pendulum-v1", max_episode_steps=10), 12)
    first, units = train(tmp_path, None, "iql").steps, flat(saved(tmp_path, "units/moments/mean"))
    assert "the best policy is the last" in caplog.text
    assert train(tmp_path, None, "iql", total_environment_frames=first + 64).steps == first + 64
    assert saved(tmp_path)["descent/steps"] == (first + 64) / 4
    np.testing.assert_allclose(flat(saved(tmp_path, "units/moments/mean")), units, rtol=1e-5)
    found = estimate(tmp_path, "toy-v0")
    assert found["mean_return"] is None and "trained on all these episodes" in found["reason"]
