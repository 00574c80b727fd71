"""The units of the rewards change nothing that an agent does, and its values are reported in them."""

import functools

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.export.exporter import Exporter
from seed_rl_lite.export.loaded_policy import LoadedPolicy
from seed_rl_lite.named_state import trainable
from seed_rl_lite.networks.policy import Observation
from seed_rl_lite.storage import checkpoints
from tests.harness import (
    BOX,
    as_batch,
    flat,
    make_agent,
    make_state,
    random_unroll,
    saved,
    spaces_for,
    task_for,
    train,
    write_dataset,
)

SMALL, LARGE = 2.0**-70, 2.0**70  # Powers of two round alike, and the squares of these do not fit a float32.
Q_AGENTS, CRITIC_AGENTS = ("dqn", "c51", "r2d2"), ("sac", "ddpg", "naf")
SEEN = Observation([tf.ones([1, 3])], None)


class Paying(gym.Wrapper):
    """Pays nothing for 25 steps, and then the rewards times `factor`. One of them is 1,000 times as large."""

    def __init__(self, name, factor):
        super().__init__(gym.make(name))
        self._factor, self._steps = factor, 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self._steps += 1
        return (
            observation,
            float(reward) * self._factor * (self._steps > 25) * (1000 if self._steps == 45 else 1),
            *rest,
        )


def stepper(agent):
    """Returns a function that updates the agent on a batch, with these rewards."""
    unroll = random_unroll(agent, length=agent.config.n_steps, width=16, done=False)
    traced = tf.function(agent.update, autograph=False)

    def step(rewards, terminated=False):
        rewards = tf.constant(np.broadcast_to(np.float32(rewards), unroll.real.shape))
        steps = unroll._replace(rewards=rewards, terminated=tf.fill(rewards.shape, terminated))
        return traced(as_batch(agent, steps), tf.constant(0.0), tf.constant([0, 0])).logs

    return step


def replay_agent(name, **settings):
    own = {"r2d2": {"burn_in": 1}}.get(name, {}) | ({"update_target_every_n_step": 2} if name in Q_AGENTS else {})
    return make_agent(*spaces_for(name), name, **own | settings)


def value_of(policy):
    return float(policy.inspect(SEEN, tf.zeros([1, policy.state_size]))["value"][0])


@pytest.mark.no_export
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {"curiosity": "rnd"}),
        ("c51", {}),
        ("r2d2", {"use_last_reward": True, "burn_in": 1}),
        ("sac", {"use_last_reward": True}),
        ("ddpg", {"device": "cpu:0,cpu:1"}),
        ("naf", {}),
        ("tdm", {"hindsight_ratio": 0.0}),
    ],
)
def test_a_run_takes_the_same_actions_in_any_units(tmp_path, batches, name, settings):
    """The first reward comes after learning has started, and replay is prioritised."""
    settings = settings | {"priority_exponent": 0.6, "deterministic": True, "total_environment_frames": 320}
    settings |= {"update_target_every_n_step": 3} if name in Q_AGENTS else {}
    results = []
    for factor in (SMALL, LARGE):
        train(folder := tmp_path / str(factor), functools.partial(Paying, task_for(name), factor), name, **settings)
        learned = saved(folder, ("descent", "critics", "policy/encoders"))
        results.append(flat([*(batch.action[:-1] for batch, _ in batches), *learned.values()]))
        batches.clear()
    np.testing.assert_array_equal(*results)
    assert np.isfinite(results).all() and saved(folder)["descent/steps"] > 5


@pytest.mark.no_export
def test_an_actor_critics_curiosity_and_last_reward_do_not_depend_on_the_units(tmp_path):
    settings = {"curiosity": "rnd", "use_last_reward": True, "deterministic": True, "total_environment_frames": 320}
    for name, factor in (("small", 2.0**-14), ("large", 2.0**14)):
        train(tmp_path / name, functools.partial(Paying, "CartPole-v1", factor), "a2c", **settings)
    np.testing.assert_allclose(*(flat(saved(tmp_path / x, "policy/encoders")) for x in ("small", "large")), atol=1e-6)


@pytest.mark.parametrize("name", [*Q_AGENTS, *CRITIC_AGENTS])
def test_values_reach_the_returns_in_reward_units_after_the_rewards_grow(name):
    agent = replay_agent(name, learning_rate=0.03, n_steps=2, **({"entropy_cost": 1e-3} if name == "sac" else {}))
    step = stepper(agent)
    step(1e4)
    updates = 700 if name == "sac" else 200  # Its values swing until its support has widened, by 1% in each update.
    values = [float(step(5e6, terminated=True)["Q/value"]) for _ in range(updates)]
    assert np.mean(values[-20:]) == pytest.approx(5e6 * (1 if name == "r2d2" else 1.99), rel=0.05)


@pytest.mark.parametrize("name", CRITIC_AGENTS)
def test_a_huge_reward_moves_the_unit_but_no_value_and_does_not_swamp_the_optimizer(name):
    agent = replay_agent(name, learning_rate=0, clip_norm=None, **({"critic": "plain"} if name == "sac" else {}))
    step = stepper(agent)
    first, before = step(3.0), value_of(agent.policy)
    logs = step([3e9] + [3.0] * 15)
    assert agent.policy.scale.unit.numpy() > 1e6
    assert value_of(agent.policy) == pytest.approx(before, rel=1e-4)
    assert logs["losses/Q"] < 1e3
    if name == "sac":
        assert [float(x["policy/entropy_cost"]) / 3 for x in (first, logs)] == pytest.approx([1, 1], rel=1e-4)
    online, target = (agent.policy, agent.target) if name == "naf" else (agent.critics, agent.critics.target)
    np.testing.assert_array_equal(flat(target.members()), flat([trainable(online)[x] for x in target.members()]))


@pytest.mark.parametrize(
    ("settings", "rewards", "ends"),
    [
        ({}, 3.0, [-300, 300]),
        ({}, [3.0] + [0.0] * 15, [-6, 6]),
        ({"discounting": 1.0}, 3.0, [-300, 300]),
        ({"min_value": 0}, 3.0, [0, 300]),
        ({"min_value": 1000}, 3.0, [1000, 1300]),
        ({"min_value": -1, "max_value": 2}, 3.0, [-1, 2]),
    ],
)
def test_c51s_support_fits_the_first_rewards_and_a_chosen_end_stands(settings, rewards, ends):
    policy = (agent := replay_agent("c51", n_steps=1, **settings)).policy
    step = stepper(agent)
    for _ in range(3):
        step(rewards)
    np.testing.assert_allclose(policy.in_reward_units(policy.support()).numpy()[[0, -1]], ends, rtol=1e-5)


def test_c51s_support_widens_to_cover_a_long_stream_of_rewards_that_began_sparse():
    agent = replay_agent("c51", learning_rate=0.03, discounting=0.9, update_target_every_n_step=10, n_steps=3)
    step = stepper(agent)
    step([1.0] + [0.0] * 15)
    values = [float(step(1.0)["Q/value"]) for _ in range(300)]
    assert np.mean(values[-50:]) == pytest.approx(10, rel=0.1)
    assert 10 < agent.policy.in_reward_units(agent.policy.support()[-1]) < 40


def test_c51s_support_narrows_slowly_while_it_is_unused_but_keeps_room_for_the_rewards():
    policy = (agent := replay_agent("c51")).policy
    stepper(agent)(1.0)
    units = []
    for reach, least in ((1.5, 1.0), (0.7, 1.0), (0.1, 1.0), (0.1, 2.96), (0.1, 9.0)):
        policy.fit_support(tf.constant(reach), tf.constant(least))
        units.append(float(policy.scale.unit.numpy()))
    assert units == pytest.approx([3, 3, 2.97, 2.96, 2.96])


@pytest.mark.parametrize(("reward", "inherited", "base"), [(2.0, True, 1.0), (1e-4, True, 1e-4), (1e-4, False, 1.0)])
def test_values_from_init_checkpoint_are_kept_unless_the_rewards_are_in_other_units(reward, inherited, base):
    agent = replay_agent("dqn")
    unroll, scale = random_unroll(agent), agent.policy.scale
    for steps, size in ((0, 1.0), (0 if inherited else 1, 0.0), (2, reward)):  # A new run counts its steps from 0.
        scale.observe_rewards(unroll._replace(rewards=tf.fill(unroll.real.shape, size)), tf.constant(steps))
    assert float(scale.base.value) == pytest.approx(base)


@pytest.mark.no_export
def test_a_policy_passes_between_sac_and_other_agents(tmp_path):
    write_dataset("toy-v0", gym.make("Pendulum-v1", max_episode_steps=10))
    same = {"env": "Pendulum-v1", "total_environment_frames": 1, "learning_rate": 0, "activation": "relu"}
    same["use_last_reward"] = True
    train(tmp_path / "a", agent="sac", **same)
    train(tmp_path / "b", agent="bc", init_checkpoint=tmp_path / "a", seed=2, **same)
    train(tmp_path / "c", agent="sac", init_checkpoint=tmp_path / "b", seed=3, **same)
    train(tmp_path / "d", agent="ppo", init_checkpoint=tmp_path / "c", seed=4, num_epochs=1, **same)
    np.testing.assert_array_equal(*(flat(saved(tmp_path / x, "policy/encoders/0")) for x in "ad"))


@pytest.mark.parametrize(
    ("name", "encoder"), [("sac", None), ("ddpg", keras.layers.Dense(4)), ("tdm", None)], ids=["sac", "ddpg", "tdm"]
)
def test_the_best_policy_gives_the_value_that_the_critic_had_at_its_time(tmp_path, name, encoder):
    state = make_state(*spaces_for(name), name, encoder=encoder, learning_rate=0.05, use_last_reward=True)
    agent = state.agent
    policy, step, row = agent.policy, stepper(agent), random_unroll(agent, 1, 1).now
    agent.observe(random_unroll(agent))
    step(50.0)
    draws = policy.distribution.greedy(policy.parameters(row)[0])
    if name == "tdm":
        expected = np.sum(agent.values(row, draws)[..., :-1]) * np.hypot(*agent.gaps.raw_moments())
    else:
        expected = 50 * float(agent.critics.values(row, draws)[0, 0])
    state.stats.best_return, state.stats.best_weights = 1.0, [[weight.numpy() for weight in policy.weights]]
    step(-900.0)
    checkpoints.save(tmp_path, state.checkpoint())
    weights = state.teams[""].policy_weights(checkpoints.newest(tmp_path), best=True)
    leaves = [x[0, 0].numpy() for x in row.observation]
    observation = dict(zip(policy.spaces.observation, leaves, strict=True)) if name == "tdm" else leaves[0]
    seen = Exporter(policy, {}).live(weights, 0, LoadedPolicy).inspect(observation, row.reward[0, 0])
    assert seen["value"] == pytest.approx(expected, rel=1e-4)


def test_a_masked_action_does_not_hide_a_very_negative_value():
    observation = spaces.Dict(action_mask=spaces.MultiBinary(2), x=BOX)
    policy = make_agent(observation, spaces.Discrete(2), "dqn").policy
    policy.scale.base.amount.assign(1e12)
    policy.q_head.value.bias.assign([-5.0])
    seen = policy.inspect(Observation([tf.constant([[1, 0]], tf.int8), tf.ones([1, 3])], None), tf.zeros([1, 0]))
    assert seen["value"][0] == seen["q_values"][0, 0] < -1e12
