"""SAC's default critics, against their formulas in NumPy."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import SACConfig, UserError, preset
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.feeds.replay.feed import Sample
from tests.harness import BOX, make_agent, random_unroll, resolved, update

ACTIONS = spaces.Box(-1, 1, (2,))
WEIGHTS = np.float32([[0.2, 0.5, 1.0, 0.7]])
GAMMA, ALPHA = 0.9, 0.3


def make(**settings):
    agent = make_agent(BOX, ACTIONS, "sac", discounting=GAMMA, entropy_cost=ALPHA, normalize_values=False, **settings)
    unroll = random_unroll(agent, length=1, done=False)
    return agent, unroll._replace(terminated=tf.constant([[False, True, False, False]]))


def learn(agent, unroll):
    return update(agent, Sample(unroll, tf.constant(WEIGHTS)), (1, 2))


def stepper(agent):
    return tf.function(lambda x: agent.update(Sample(x, tf.constant(WEIGHTS)), tf.constant(0.0), tf.constant([1, 2])))


def fit(agent, batch, updates):
    step = tf.function(lambda progress: agent.update(batch, progress, tf.constant([1, 2])))
    for progress in tf.linspace(0.0, 1.0, updates):
        step(progress)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def probabilities(head, x):
    """Of each atom, for a batch that is normalised by its own statistics."""
    for layer in head.hidden:
        x = x @ np.array(layer.projection.kernel.value)
        x = np.maximum((x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3) * np.array(layer.gain.value) + layer.bias.value, 0)
    return softmax(x @ np.array(head.last.kernel.value) + np.array(head.bias.value))


def test_the_loss_is_the_kl_from_the_target_critics_shifted_mixture():
    agent, unroll = make()
    noise, policy, heads = np.random.default_rng(1), agent.policy, [head for (head,) in agent.critics.heads]
    for name, variable in agent.critics.target.members().items():
        variable.assign_add(np.float32(-0.7) if "log_reach" in name else noise.normal(0, 0.5, variable.shape))
    parameters = policy.parameters(unroll.history.rows(1, 2))[0]
    later = policy.distribution.draw(parameters, policy.distribution.noise([2, 1, 4], [1, 2])[1])
    bonus = -ALPHA * policy.distribution.draw_log_prob(parameters, later).numpy()[0]
    actions = np.tanh(np.concatenate([unroll.actions, later]))
    both = np.concatenate([unroll.history.observation[0], actions], -1).reshape(8, 5)
    tail = np.array([10, 40, 160, 640, 2560])
    support = np.concatenate([-tail[::-1], np.linspace(-5, 5, 51), tail])
    values = np.minimum(support, 5)  # No target is large enough to bring the upper tail into use.
    with agent.critics.target.in_use():
        later_probs = np.array([probabilities(head, both)[4:] for head in heads])
    targets = np.zeros((4, 61))
    for b, discount in enumerate(GAMMA * np.array([1, 0, 1, 1])):
        for atom, probability in zip(values * np.exp(-0.7), later_probs.mean(0)[b], strict=True):
            target = min(float(unroll.rewards[0, b]) + discount * (atom + bonus[b]), 5)
            below, share = divmod(np.interp(target, support, range(61)), 1)
            targets[b, int(below) : int(below) + 2] += probability * np.array([1 - share, share])
    probs = np.array([probabilities(head, both)[:4] for head in heads])
    divergences = (targets * np.log(np.maximum(targets, 1e-30) / probs)).sum(-1)

    logs, errors = learn(agent, unroll)
    np.testing.assert_allclose(agent.critics.support.values, values, atol=1e-5, rtol=1e-5)
    assert float(logs["losses/Q"]) == pytest.approx((WEIGHTS * divergences).mean(-1).sum(), rel=1e-3)
    np.testing.assert_allclose(errors, np.abs((probs - targets) @ values).mean(0), atol=1e-3)


def test_each_units_weights_keep_a_norm_of_one():
    agent, unroll = make(learning_rate=0.1)
    kernels = [x for x in agent.critics.heads[0][0].weights if x.name == "kernel"]
    before = [x.numpy() for x in kernels]
    learn(agent, unroll)
    assert len(kernels) == 3
    for old, new in zip(before, kernels, strict=True):
        assert np.abs(old - new).max() > 0.05
        np.testing.assert_allclose(np.linalg.norm([old, new], axis=1), 1, rtol=1e-5)


def test_the_running_statistics_come_to_give_the_values_of_the_batchs_own():
    agent, unroll = make(learning_rate=0.0)
    step = stepper(agent)
    gaps = []
    for _ in range(100):
        value = np.mean(agent.critics.values(unroll.history.rows(0, 1), unroll.actions))
        gaps.append(abs(value - float(step(unroll).logs["Q/value"])))
    assert gaps[-1] < 0.01 * gaps[0]


def test_the_support_widens_to_the_usual_targets_and_leaves_the_target_networks_values_alone():
    agent, unroll = make(learning_rate=0.0, polyak=1.0)
    now, step = unroll.history.rows(0, 1), stepper(agent)
    for _ in range(100):
        step(unroll._replace(rewards=tf.fill([1, 4], -6.0), terminated=tf.ones([1, 4], tf.bool)))
    assert float(agent.critics.support.values[5]) == pytest.approx(-9, rel=1e-3)
    ratios = agent.critics.pooled(now, unroll.actions) / agent.critics.target_value(now, unroll.actions)
    np.testing.assert_allclose(ratios, 9 / 5, rtol=1e-3)


def test_a_rare_large_reward_is_learned_and_leaves_the_other_values_alone():
    agent = make(learning_rate=0.01, mlp_sizes=(32,))[0]
    rewards = np.float32([[1000] + [-1] * 31])
    unroll = random_unroll(agent, length=1, width=32, done=False)
    batch = Sample(
        unroll._replace(rewards=tf.constant(rewards), terminated=tf.ones([1, 32], tf.bool)), tf.ones([1, 32])
    )
    fit(agent, batch, updates=600)
    values = agent.critics.pooled(unroll.history.rows(0, 1), unroll.actions).numpy()[0]
    assert float(agent.critics.support.values[5]) == pytest.approx(-5)
    assert values[0] == pytest.approx(1000, rel=0.2) and np.median(values[1:]) == pytest.approx(-1, abs=0.3)


def test_a_stray_probability_on_a_far_atom_is_worth_little_more_than_the_largest_target_so_far():
    agent, unroll = make(learning_rate=0.0, polyak=1.0)
    critics, now, step = agent.critics, unroll.history.rows(0, 1), stepper(agent)
    for (head,) in critics.heads:
        head.bias.assign_add(100.0 * (np.arange(61) == 60))
    for reward, cap in [(-1000, 5), (3, 5), (6, 10), (70, 160), (0, 160), (np.nan, 160)]:
        step(unroll._replace(rewards=tf.constant([[reward, 0.0, 0.0, 0.0]]), terminated=tf.ones([1, 4], tf.bool)))
        np.testing.assert_allclose(critics.pooled(now, unroll.actions), cap, rtol=0.04)  # An update may widen by 1%.
    critics.rescale(tf.constant(100.0))
    np.testing.assert_allclose(critics.pooled(now, unroll.actions), 16_000, rtol=0.04)
    critics.support.cover(tf.constant([1e9]))
    assert float(critics.support.values[-1] / critics.support.values[-6]) == pytest.approx(512)


def test_the_cap_rises_with_a_rare_streak_of_rewards():
    agent = make(learning_rate=0.01, mlp_sizes=(32,), polyak=0.8, n_steps=1)[0]
    unroll, stays = random_unroll(agent, length=1, width=32, done=False), np.arange(32)[None] == 0
    observation = unroll.history.observation[0].numpy()
    observation[:, 0] = 3.0
    history = unroll.history._replace(observation=[tf.constant(observation)])
    rewards = tf.where(stays, 10.0, -1.0)
    batch = Sample(unroll._replace(history=history, rewards=rewards, terminated=tf.constant(~stays)), tf.ones([1, 32]))
    fit(agent, batch, updates=1000)
    value = agent.critics.pooled(history.rows(0, 1), unroll.actions)[0, 0]
    assert float(value) == pytest.approx(10 / (1 - GAMMA), rel=0.2)


def test_two_devices_learn_the_values_with_statistics_from_both():
    agent = make(learning_rate=0.01, mlp_sizes=(32,), device="cpu:0,cpu:1")[0]
    unroll = random_unroll(agent, length=1, width=64, done=False)
    rewards = unroll.history.observation[0][:1, :, 0]
    batch = Sample(unroll._replace(rewards=rewards, terminated=tf.ones([1, 64], tf.bool)), tf.ones([1, 64]))
    fit(agent, batch, updates=200)
    assert np.abs(agent.critics.pooled(unroll.history.rows(0, 1), unroll.actions) - rewards).mean() < 0.25


def test_another_unit_rescales_the_values_of_the_critics_and_of_their_targets():
    agent, unroll = make()
    critics, now = agent.critics, unroll.history.rows(0, 1)
    before = critics.pooled(now, unroll.actions)
    critics.rescale(tf.constant(0.01))
    for after in (critics.pooled(now, unroll.actions), critics.target_value(now, unroll.actions)):
        np.testing.assert_allclose(after, 0.01 * before, rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "lengths"),
    [({}, [1, 3, 3]), ({"n_steps": 3}, [3] * 3), ({"n_steps": 2, "adapt_n_steps": True}, [2] * 3)],
)
def test_targets_have_one_step_until_an_episode_terminates_unless_their_length_is_chosen(settings, lengths):
    agent = make(**settings)[0]
    endless = random_unroll(agent, length=agent.config.n_steps, done=False)
    ending = endless._replace(terminated=tf.tensor_scatter_nd_update(endless.terminated, [[1, 2]], [True]))
    assert [np.sum(agent.lookahead.shortened(x).real[:, 0]) for x in (endless, ending, endless)] == lengths


@pytest.mark.parametrize(
    ("settings", "discounts"),
    [
        ({}, [0.99, 0.995, 0.995]),
        ({"n_steps": 3}, [0.99, 0.995, 0.995]),
        ({"discounting": 0.995}, [0.995] * 3),
        ({"discounting": 0.9, "adapt_discounting": True}, [0.9] * 3),  # As when a flag file is overridden.
        ({"critic": "plain"}, [0.99] * 3),
        ({"critic": "plain", "adapt_discounting": True}, [0.99, 0.995, 0.995]),
    ],
)
def test_the_discount_rises_once_an_episode_terminates_unless_it_is_chosen(settings, discounts):
    agent, seen = make_agent(BOX, ACTIONS, "sac", **settings), []
    endless = random_unroll(agent, length=agent.config.n_steps, done=False)
    ending = endless._replace(terminated=tf.tensor_scatter_nd_update(endless.terminated, [[1, 2]], [True]))
    for unroll in (endless, ending, endless):
        agent.lookahead.shortened(unroll)
        seen.append(agent.lookahead.logs().get("discounting", agent.lookahead.discounting))
    np.testing.assert_allclose(seen, discounts, rtol=1e-6)


def test_the_targets_use_the_lower_discount_before_any_termination():
    def loss(**settings):
        agent = make_agent(BOX, ACTIONS, "sac", **settings)
        return float(learn(agent, random_unroll(agent, length=3, done=False)).logs["losses/Q"])

    adapted, lower, higher = loss(), loss(discounting=0.99), loss(discounting=0.995)
    assert adapted == pytest.approx(lower, rel=1e-6)
    assert adapted != pytest.approx(higher, rel=1e-5)


def test_plain_critics_bring_back_the_papers_settings():
    both = Spaces(BOX, ACTIONS)
    default, plain, papers = (
        resolved(config, both) for config in (SACConfig(), SACConfig(critic="plain"), preset("mujoco", SACConfig))
    )
    assert (default.critic, default.target_entropy) == ("normalized", -1.0)
    for config in (plain, papers):
        assert (config.critic, config.batch_size, config.polyak, config.target_entropy) == ("plain", 256, 0.995, None)


def test_a_memory_gets_plain_critics_and_refuses_the_others():
    config, both = SACConfig(core="gru"), Spaces(BOX, ACTIONS)
    assert resolved(config, both).critic == "plain"
    with pytest.raises(UserError, match="use --critic=plain"):
        resolved(dataclasses.replace(config, critic="normalized"), both)
