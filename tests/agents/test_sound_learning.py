"""Ways in which learning could go wrong without a word."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import UserError
from seed_rl_lite.agents.extend import Observation, Report
from seed_rl_lite.agents.parts.policy_gradient.network import behaviour
from seed_rl_lite.agents.ppo.loss import Scored
from seed_rl_lite.agents.vtrace.agent import VTrace
from seed_rl_lite.envs.spaces import Spaces, read_alike
from tests.harness import as_batch, flat, make_agent, make_state, metrics, random_unroll, saved, train, update
from tests.toy_envs import AnySpaces

pytestmark = pytest.mark.no_export

BOX, ACTIONS = spaces.Box(-3, 3, (3,)), spaces.Box(-1, 1, (2,))
LAGGING = {"max_policy_lag": 1}


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("vtrace", {}),
        ("vtrace", {"clip_pg_rho_threshold": None}),
        *((name, LAGGING) for name in ("a2c", "vpg", "trpo")),
        *(("ppo", LAGGING | {"policy_loss": loss}) for loss in ("clip", "kl_penalty", "awr", "vmpo")),
    ],
)
def test_a_step_with_a_rho_of_zero_has_no_policy_gradient_and_no_say_in_normalising(name, settings, normalize):
    agent = make_agent(BOX, ACTIONS, name, normalize_advantages=normalize, **settings)
    unroll, stale = random_unroll(agent, length=1, width=6, done=False), np.arange(6)[None, :, None] < 2
    # The first two actions came from far away, where the policy of today would never go.
    columns = {"behaviour": unroll.history.columns["behaviour"] + np.float32(stale * [30, 30, 0, 0])}
    history = unroll.history._replace(action=unroll.history.action + np.float32(30 * stale), columns=columns)

    def gradient(stale_reward):
        steps = unroll._replace(history=history, rewards=tf.where(stale[..., 0], stale_reward, unroll.rewards))
        targets, observation = agent.baseline.targets(steps), history.observation[0]
        with tf.GradientTape() as tape:
            tape.watch(observation)
            if name in ("ppo", "trpo"):
                whole = [Scored(targets.advantages, targets.weights, steps.real)] * (name == "ppo")
                loss = agent.loss(steps, targets, *whole)
            else:
                loss = agent.loss(agent.policy.evaluate(steps.now), steps, targets)
        return tape.gradient(loss.logs["losses/policy"], observation)[0].numpy()

    first, second = gradient(0.01), gradient(-0.01)
    assert not first[:2].any() and first[2:].any()
    np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "settings"), [("vtrace", {}), ("a2c", {"scale_rewards": True}), ("ppo", {"num_epochs": 1})]
)
def test_the_units_of_rewards_and_observations_change_nothing(name, settings):
    results = []
    for reward_unit, observation_unit in ((1.0, 1.0), (1e-3, 1e3), (1e6, 0.05)):
        agent = make_state(BOX, spaces.Discrete(2), name, **settings).agent
        traced = tf.function(agent.update, autograph=False)
        for seed in range(4):
            unroll = random_unroll(make_agent(BOX, spaces.Discrete(2), name), seed=seed)
            history = unroll.history._replace(observation=[unroll.history.observation[0] * observation_unit])
            rewards = unroll.rewards * reward_unit * (seed > 0)  # The first batch has none.
            traced(unroll._replace(history=history, rewards=rewards), tf.constant(0.0), tf.constant([seed, 0]))
        results.append(flat([w for part in (*agent.policy.encoders, agent.policy.head) for w in part.weights]))
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=2e-5)


def test_a_reward_far_larger_than_any_before_does_not_swamp_the_optimizer():
    agent = make_agent(BOX, spaces.Discrete(2))
    unroll = random_unroll(agent)
    usual = update(agent, unroll).logs["gradient_norm"]
    assert update(agent, unroll._replace(rewards=unroll.rewards * 1e6)).logs["gradient_norm"] < 100 * usual


def test_a_policy_whose_normalisers_never_see_data_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(VTrace, "update", lambda self, *_: Report({"steps": self.descent.steps}))
    with pytest.raises(UserError, match="normalisers have seen no data"):
        train(tmp_path)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("trpo", {"max_kl": 0.01, "num_epochs": 1}),
        ("vpg", {"desired_kl": 0.01}),
        ("ppo", {"policy_loss": "kl_penalty", "num_epochs": 1}),
    ],
)
def test_a_kl_bound_and_its_log_hold_for_the_policy_that_acts_next(name, settings):
    agent = make_agent(BOX, ACTIONS, name, **settings)
    agent.policy.head.projection.kernel.assign(agent.policy.head.projection.kernel * 100)
    moments = agent.policy.preprocessor.moments[0]
    moments.count.assign(5.0)
    moments.variance.assign(tf.fill([3], 50.0))  # Far from that of the data.
    unroll = random_unroll(agent)
    logs, _ = update(agent, unroll)
    real_kl = float(agent.policy.kl_from(behaviour(unroll), unroll))
    assert 0 < real_kl <= 0.01 and float(logs["policy/step_kl"]) == pytest.approx(real_kl, rel=1e-3)
    assert float(moments.variance[0]) < 50


@pytest.mark.parametrize("name", ["sac", "ddpg"])
def test_the_warm_up_is_uniform(name):
    policy = make_agent(BOX, spaces.Box(2, 6, (1,)), name).policy
    noise = policy.noise(tf.linspace(0.0005, 0.9995, 1000)[:, None], tf.ones(1000, bool))
    weights, observation = [x.value for x in policy.weights], Observation([tf.ones([1000, 3])], None)
    (actions,) = policy.act(weights, observation, tf.zeros([1000, 0]), noise).action
    np.testing.assert_allclose(actions[:, 0], np.linspace(2.002, 5.998, 1000), atol=1e-4)


@pytest.mark.parametrize("name", ["sac", "ddpg"])
def test_critics_see_the_last_reward_if_the_policy_does(name):
    agent = make_agent(BOX, ACTIONS, name, use_last_reward=True)
    now = random_unroll(agent, length=1).now
    values = agent.critics.values(now, now.action)
    assert np.all(values != agent.critics.values(now._replace(reward=-now.reward), now.action))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("vpg", {"desired_kl": 0.01}), ("ppo", {"policy_loss": "kl_penalty"}), ("dqn", {}), ("ddpg", {"policy_delay": 1})],
)
def test_an_update_whose_gradient_is_not_finite_moves_nothing(name, settings):
    action = spaces.Discrete(2) if name == "dqn" else ACTIONS
    plain = {"normalize_observations": False} | ({"normalize_values": False} if name in ("vpg", "ppo") else {})
    agent = make_agent(BOX, action, name, **plain | settings)
    unroll = random_unroll(agent, done=False)
    update(agent, as_batch(agent, unroll))
    before = flat(agent.weights)
    assert update(agent, as_batch(agent, unroll._replace(rewards=unroll.rewards * np.nan))).logs["skipped_updates"] == 1
    np.testing.assert_array_equal(flat(agent.weights), before)


def test_a_replay_agents_normaliser_counts_each_step_once(tmp_path, batches):
    train(tmp_path, agent="dqn", priority_exponent=1.0)
    seen = np.concatenate([batch.observation[0][:-1][real] for batch, real in batches])
    np.testing.assert_allclose(saved(tmp_path)["policy/preprocessor/moments/0/mean"], seen.mean(0), atol=1e-6)


class Decorated(keras.layers.Dense):
    @tf.function
    def call(self, inputs):
        return super().call(inputs)


def test_an_encoder_that_would_bypass_the_target_network_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"take @tf\.function off"):
        train(tmp_path, agent="dqn", encoder=lambda: Decorated(4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: tf.reduce_sum(tf.cast(tf.sequence_mask(n), tf.float32), -1, keepdims=True),
        lambda x, n: tf.reduce_sum(x[:, : n[0]], -1, keepdims=True),
    ],
    ids=["sequence_mask", "slice"],
)
def test_an_encoder_whose_shapes_depend_on_data_needs_xla_off(tmp_path, function):
    class Ragged(keras.Layer):
        def call(self, x):
            return function(x, tf.cast(tf.abs(x[:, 0]), tf.int32) + 1)

    with pytest.raises(UserError, match="pass --xla=off"):
        train(tmp_path, encoder=Ragged, xla="auto")
    assert train(tmp_path, encoder=Ragged, xla="off").steps >= 200


def test_the_users_global_dtype_policy_is_left_alone_and_does_no_harm(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        encoder = keras.layers.Dense(4)
        train(tmp_path, encoder=encoder, core="gru", xla="auto")
        assert keras.config.dtype_policy().name == "mixed_float16"
    finally:
        keras.config.set_dtype_policy("float32")
    assert metrics(tmp_path)[-1]["skipped_updates"] == 0


def test_another_keras_backend_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(keras.config, "backend", lambda: "jax")
    with pytest.raises(UserError, match=r"jax backend.*KERAS_BACKEND=tensorflow"):
        train(tmp_path)


@pytest.mark.parametrize(
    ("env", "agent", "first", "second", "message"),
    [
        ("CartPole-v1", "vtrace", {}, {"activation": "relu"}, r"--activation=relu_norm \(now relu\)"),
        ("CartPole-v1", "vtrace", {"normalize_observations": False}, {}, "--normalize_observations=false"),
        ("Pendulum-v1", "vtrace", {}, {"action_bounding": "clip"}, "--action_bounding=tanh"),
        ("CartPole-v1", "c51", {}, {"max_value": 10}, "--max_value=none"),
        ("CartPole-v1", "vtrace", {"use_last_reward": True}, {"use_time_step": True}, "--use_last_reward=true"),
    ],
)
def test_weights_are_not_loaded_into_a_network_that_reads_them_differently(
    tmp_path, env, agent, first, second, message
):
    train(tmp_path / "a", env, agent, total_environment_frames=1, **first)
    with pytest.raises(UserError, match=message):
        train(tmp_path / "b", env, agent, init_checkpoint=tmp_path / "a", **second)


def test_init_checkpoint_minds_what_the_spaces_mean_but_no_setting_without_effect(tmp_path):
    def start(name, action, **settings):
        train(tmp_path / name, functools.partial(AnySpaces, BOX, action), total_environment_frames=1, **settings)

    start("a", spaces.MultiDiscrete([2, 3]))
    start(
        "b", spaces.MultiDiscrete([2, 3]), init_checkpoint=tmp_path / "a", action_bounding="clip", cnn="impala", seed=3
    )
    with pytest.raises(UserError, match=r"the spaces .* of \[2, 3\].*now .* of \[3, 2\]"):
        start("c", spaces.MultiDiscrete([3, 2]), init_checkpoint=tmp_path / "a")


def test_bounds_may_change_but_not_come_or_go():
    narrow, wide, open_ = (Spaces(BOX, spaces.Box(-x, x, (2,))).summary() for x in (1e-5, 7, np.inf))
    assert read_alike(narrow, wide) and not read_alike(narrow, open_)


def test_one_critic_becomes_the_first_of_two_and_the_user_is_told(tmp_path, capsys):
    train(tmp_path / "one", "Pendulum-v1", "ddpg", twin_critics=False)
    train(tmp_path / "two", "Pendulum-v1", "ddpg", init_checkpoint=tmp_path / "one", total_environment_frames=1)
    told = "policy from --init_checkpoint; critics/encoders/1, critics/heads/1 start fresh"
    assert told in capsys.readouterr().err
    first = ("critics/encoders/0", "critics/heads/0")
    np.testing.assert_array_equal(flat(saved(tmp_path / "two", first)), flat(saved(tmp_path / "one", first)))
    np.testing.assert_array_equal(
        flat(saved(tmp_path / "two", "critics/target/encoders/0")), flat(saved(tmp_path / "one", first[0]))
    )
