"""Each target and loss against its paper's formula in NumPy."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents.ddpg.loss import smoothed
from seed_rl_lite.agents.parts.off_policy.categorical import categorical_loss, project
from seed_rl_lite.agents.parts.off_policy.transitions import n_step_transitions
from seed_rl_lite.agents.parts.regression import huber
from seed_rl_lite.agents.r2d2.loss import rescale, unscale
from seed_rl_lite.feeds.replay.feed import Sample
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.named_state import named, trainable
from seed_rl_lite.networks.policy import History, Observation
from tests.harness import flat, make_agent, random_unroll, update

BOX, ACTIONS = spaces.Box(-3, 3, (3,)), spaces.Box(-1, 1, (2,))
WEIGHTS = tf.constant([[0.2, 0.5, 1.0, 0.7]])
SUPPORT = np.linspace(-2, 2, 5, dtype=np.float32)
rng = np.random.default_rng(0)


def with_other_targets(agent, *copies):
    """Makes the target networks differ from the online ones, and returns one step of four transitions."""
    noise = np.random.default_rng(1)
    for variable in (variable for copy in copies for variable in copy.variables):
        variable.assign_add(noise.normal(0, 0.5, variable.shape))
    unroll = random_unroll(agent, length=1, done=False)
    unroll = unroll._replace(terminated=tf.constant([[False, True, False, False]]))
    return unroll, unroll.history.reward[1].numpy(), 0.99 * np.array([1, 0, 1, 1])


def learn(agent, unroll):
    return update(agent, Sample(unroll, WEIGHTS), (1, 2))


@pytest.mark.parametrize(
    ("final_row", "terminates", "reward", "discount", "bootstrap_row"),
    [
        (None, False, 1.375, 0.5**4, 4),
        (3, True, 1.0, 0.0, 3),
        (3, False, 1.0, 0.5**3, 3),
        (1, False, 0.0, 0.5, 1),
    ],
)
def test_n_step_transitions_stop_at_the_end_of_the_episode(final_row, terminates, reward, discount, bootstrap_row):
    rows = tf.range(5.0)[:, None]
    done = rows == (final_row or -1)
    unroll = Unroll(
        History([rows], rows - 1, done, rows, rows[:1], {}), rows[:-1], done[1:] & terminates, ~done[:-1]
    )  # Rewards 0, 1, 2, 3.
    made = n_step_transitions(unroll, 0.5)
    assert [float(x[0, 0]) for x in (made.reward, made.discount, made.later.observation[0])] == [
        reward,
        discount,
        bootstrap_row,
    ]


def test_huber():
    assert huber(tf.constant([5.0, -5.0, 2.0]), 3.0).numpy().tolist() == [10.5, 10.5, 2]


@pytest.mark.parametrize("delta", [0.3, 1.0, 10.0])
def test_dqn_takes_the_online_networks_action_and_the_target_networks_value(delta):
    agent = make_agent(
        BOX, spaces.Discrete(3), "dqn", update_target_every_n_step=2, huber_delta=delta, normalize_values=False
    )
    unroll, reward, discount = with_other_targets(agent, agent.target)
    online = agent.policy.parameters(unroll.history)[0].numpy()
    with agent.target.in_use():
        target = agent.policy.parameters(unroll.history)[0].numpy()[1]
    assert (online[1].argmax(-1) != target.argmax(-1)).any()
    taken = online[0, range(4), unroll.actions.numpy().astype(int).ravel()]
    errors = np.abs(reward + discount * target[range(4), online[1].argmax(-1)] - taken)
    assert errors.max() > 1  # So that each delta gives another loss.
    frozen = flat(agent.target.variables)
    logs, feedback = learn(agent, unroll)
    np.testing.assert_allclose(feedback, errors, rtol=1e-5)
    losses = np.where(errors < delta, errors**2 / 2, delta * (errors - delta / 2))
    assert float(logs["losses/Q"]) == pytest.approx(np.mean(WEIGHTS * losses), rel=1e-5)
    np.testing.assert_array_equal(flat(agent.target.variables), frozen)
    learn(agent, unroll)
    np.testing.assert_array_equal(flat(agent.target.variables), flat(trainable(agent.policy).values()))


def test_the_projection_and_its_loss_follow_algorithm_1():
    probs, logits = (
        rng.dirichlet(np.ones(5), 6).astype(np.float32),
        rng.normal(size=(6, 5)).astype(np.float32),
    )
    rewards, discounts, expected = (
        rng.normal(size=6).astype(np.float32),
        np.float32([0.9] * 5 + [0]),
        np.zeros((6, 5)),
    )
    for i, j in np.ndindex(6, 5):
        b = np.clip(rewards[i] + discounts[i] * SUPPORT[j], -2, 2) + 2
        lower = min(int(b), 3)
        expected[i, lower : lower + 2] += probs[i, j] * np.array([lower + 1 - b, b - lower])
    np.testing.assert_allclose(
        project(probs, rewards[:, None] + discounts[:, None] * SUPPORT, SUPPORT), expected, atol=1e-6
    )
    log_probs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    kl = np.sum(expected * (np.log(expected + 1e-30) - log_probs), -1)
    np.testing.assert_allclose(categorical_loss(logits, np.float32(expected)), kl, atol=1e-5)


def test_the_projection_keeps_its_mass_when_a_target_lands_on_an_atom():
    projected = project(np.float32([[0.1, 0.2, 0.3, 0.25, 0.15]]), 1 + SUPPORT[None], SUPPORT)
    np.testing.assert_allclose(projected, [[0, 0.1, 0.2, 0.3, 0.4]], atol=1e-7)


def h(x):
    return np.sign(x) * (np.sqrt(np.abs(x) + 1) - 1) + 1e-3 * x


def test_value_rescaling_and_its_inverse():
    x = np.array([-1e4, -3, -1e-4, 0, 0.5, 99])
    np.testing.assert_allclose(rescale(np.float32(x), 1e-3), h(x), rtol=1e-6)
    np.testing.assert_allclose(unscale(np.float32(h(x)), 1e-3), x, rtol=1e-5)


def h_inverse(y):
    """Pohlen et al., 2018, proposition A.2."""
    return np.sign(y) * (((np.sqrt(1 + 4e-3 * (np.abs(y) + 1 + 1e-3)) - 1) / 2e-3) ** 2 - 1)


def test_r2d2s_update_equals_the_papers_loss_and_priority_worked_out_step_by_step():
    """The reference runs each network through the acting function, and sums each return in a plain loop."""
    burn_in, length, n, gamma = 2, 9, 3, 0.9
    agent = make_agent(
        BOX, spaces.Discrete(3), "r2d2", burn_in=burn_in, n_steps=n, discounting=gamma, normalize_values=False
    )
    with_other_targets(agent, agent.target)
    done = np.zeros((length + 1, 4), bool)
    done[5, 0] = done[6, 1] = done[1, 2] = True
    unroll = random_unroll(agent, length, done=done)
    terminated = done[1:] & [True, False, False, False]
    history = unroll.history._replace(state=tf.constant(rng.normal(size=(1, 4, 8)), tf.float32))
    unroll = unroll._replace(history=history, terminated=tf.constant(terminated))

    def action_values():
        state, values = history.state[0], []
        for observation, ended in zip(history.observation[0], done, strict=True):
            decision = agent.policy.step(Observation([observation], None), state)
            values.append(decision.parameters)
            state = decision.state * ~ended[:, None]
        return np.float64(values)

    online, errors = action_values(), [[] for _ in range(4)]
    with agent.target.in_use():
        target = action_values()
    for b, t in itertools.product(range(4), range(burn_in, length)):
        if not done[t, b]:
            end = next(row for row in range(t + 1, length + 1) if done[row, b] or row in (t + n, length))
            total = sum(gamma ** (k - t) * float(unroll.rewards[k, b]) for k in range(t, end))
            later = 0 if terminated[end - 1, b] else h_inverse(target[end, b, online[end, b].argmax()])
            errors[b].append(abs(h(total + gamma ** (end - t) * later) - online[t, b, int(unroll.actions[t, b, 0])]))
    logs, priorities = learn(agent, unroll)
    losses = [float(weight) * error**2 / 2 for weight, own in zip(WEIGHTS[0], errors, strict=True) for error in own]
    assert float(logs["losses/Q"]) == pytest.approx(np.mean(losses), rel=1e-4)
    np.testing.assert_allclose(priorities, [0.9 * max(own) + 0.1 * np.mean(own) for own in errors], rtol=1e-4)


def test_exploration_differs_by_environment_in_r2d2_and_by_time_in_dqn():
    r2d2_agent, dqn_agent = (make_agent(BOX, spaces.Discrete(2), name, num_envs=8) for name in ("r2d2", "dqn"))
    np.testing.assert_allclose(r2d2_agent.exploration(np.arange(8), 0), 0.8 ** np.linspace(1, 16, 8))
    np.testing.assert_allclose(
        [dqn_agent.exploration(np.arange(1), n) for n in (0, 40, 80, 200)], [1, 0.51, 0.02, 0.02]
    )


def rows(unroll):
    return unroll.history.rows(0, 1), unroll.history.rows(1, 2)


def test_sac_targets_actor_loss_and_temperature():
    agent = make_agent(BOX, ACTIONS, "sac", critic="plain", entropy_cost=0.3, polyak=0.9, normalize_values=False)
    unroll, reward, discount = with_other_targets(agent, agent.critics.target)
    (now, later), distribution = rows(unroll), agent.policy.distribution

    def sample(history, noise):
        mean, scale = np.split(agent.policy.parameters(history)[0].numpy(), 2, -1)
        std, z = np.logaddexp(0, scale) + 1e-3, tf.math.ndtri(noise).numpy()
        draws = (mean + std * z).astype(np.float32)
        return draws, np.sum(-(z**2) / 2 - np.log(std * np.sqrt(2 * np.pi)) - np.log(1 - np.tanh(draws) ** 2), -1)[0]

    (draws, log_pi), (later_draws, later_log_pi) = map(sample, (now, later), distribution.noise([2, 1, 4], [1, 2]))
    with agent.critics.target.in_use():
        targets = reward + discount * (agent.critics.values(later, later_draws).numpy().min(0) - 0.3 * later_log_pi)
    errors, old_targets = (
        agent.critics.values(now, now.action).numpy() - targets,
        flat(agent.critics.target.variables),
    )
    logs, _ = learn(agent, unroll)
    assert errors.shape == (2, 4)
    assert float(logs["losses/Q"]) == pytest.approx(np.sum(np.mean(WEIGHTS * errors**2 / 2, -1)), rel=1e-4)
    assert float(logs["losses/policy"]) == pytest.approx(
        np.mean(0.3 * log_pi - agent.critics.values(now, draws).numpy().min(0)), rel=1e-4
    )
    assert -log_pi.mean() > -2  # More entropy than the target, so the temperature must fall.
    assert float(agent.temperature.cost) < 0.3
    np.testing.assert_allclose(
        flat(agent.critics.target.variables),
        0.9 * old_targets + 0.1 * flat(named([agent.critics.encoders, agent.critics.heads])),
        atol=1e-6,
    )


@pytest.mark.parametrize("twin", [False, True])
def test_ddpg_targets_and_delayed_policy_updates(twin):
    agent = make_agent(
        BOX, ACTIONS, "ddpg", twin_critics=twin, target_noise=0.0, policy_delay=2, normalize_values=False
    )
    unroll, reward, discount = with_other_targets(agent, agent.critics.target, agent.target_actor)
    now, later = rows(unroll)
    with agent.target_actor.in_use():
        later_actions = agent.policy.parameters(later)[0][..., :2]
    with agent.critics.target.in_use():
        targets = reward + discount * agent.critics.values(later, later_actions).numpy().min(0)
    errors, actor, actions = (
        agent.critics.values(now, now.action).numpy() - targets,
        flat(trainable(agent.policy)),
        agent.policy.parameters(now)[0][..., :2],
    )
    assert errors.shape == (1 + twin, 4)
    assert float(learn(agent, unroll).logs["losses/Q"]) == pytest.approx(
        np.sum(np.mean(WEIGHTS * errors**2 / 2, -1)), rel=1e-4
    )
    np.testing.assert_array_equal(flat(trainable(agent.policy)), actor)
    logs, _ = learn(agent, unroll)
    assert float(logs["losses/policy"]) / 2 == pytest.approx(
        -agent.critics.values(now, actions).numpy()[0].mean(), rel=1e-4
    )
    assert (flat(trainable(agent.policy)) != actor).any()


def test_target_smoothing_clips_the_noise_and_then_the_action():
    np.testing.assert_allclose(
        smoothed(tf.constant([0.0, 0.0, 0.9]), tf.constant([1.0, -9, 2]), 0.2, 0.5), [0.2, -0.5, 1]
    )
