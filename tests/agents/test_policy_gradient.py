"""Each loss against its paper's formula in NumPy, on a batch whose filler rows hold nonsense."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents.policy_gradient import loss
from seed_rl_lite.agents.policy_gradient.network import Outputs
from seed_rl_lite.agents.ppo import loss as ppo
from seed_rl_lite.agents.vpg.agent import adapted_step_size
from seed_rl_lite.learner.agent import Unroll
from seed_rl_lite.networks.policy import History
from tests.harness import flat, make_agent, random_unroll, update

BOX = spaces.Box(-3, 3, (3,))
rng = np.random.default_rng(0)
REAL = rng.random((6, 4)) < 0.7
LOG_PI, LOG_MU, ADVANTAGES, VALUES, RETURNS, OLD_VALUES = np.where(REAL, rng.normal(size=(6, 6, 4)), 1e4).astype(
    np.float32
)
TARGETS = loss.Targets(None, None, *map(tf.constant, (LOG_MU, ADVANTAGES, RETURNS, OLD_VALUES, REAL)))
log_pi, ratio, a = LOG_PI[REAL], np.exp(LOG_PI - LOG_MU)[REAL], ADVANTAGES[REAL]
ESTIMATORS = [("vtrace", {})] + [
    ("a2c", {"advantage_estimator": name}) for name in ("vtrace", "gae", "n_step", "returns")
]


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (loss.policy_gradient_loss, (), -np.mean(log_pi * a)),
        (loss.surrogate_loss, (), -np.mean(ratio * a)),
        (ppo.clipped_surrogate_loss, (0.2,), -np.mean(np.minimum(ratio * a, np.clip(ratio, 0.8, 1.2) * a))),
        (ppo.awr_loss, (0.5, 3.0), -np.mean(np.minimum(np.exp(a / 0.5), 3) * log_pi)),
    ],
)
def test_policy_losses(function, arguments, expected):
    assert float(function(tf.constant(LOG_PI), TARGETS, *arguments)) == pytest.approx(expected, rel=1e-5)


def test_vmpo_loss():
    top = np.argsort(-a)[: (len(a) + 1) // 2]
    scores = np.exp(a[top] / 0.7)
    expected = -np.sum(scores / scores.sum() * log_pi[top]) + 0.7 * 0.1 + 0.7 * np.log(scores.mean())
    assert float(ppo.vmpo_loss(tf.constant(LOG_PI), TARGETS, TARGETS, tf.constant(0.7), 0.1)) == pytest.approx(
        expected, rel=1e-5
    )


def test_value_losses():
    errors = np.abs(VALUES - RETURNS)[REAL]
    clipped = np.abs(OLD_VALUES + np.clip(VALUES - OLD_VALUES, -0.2, 0.2) - RETURNS)[REAL]
    assert float(loss.value_loss(VALUES, TARGETS, 2.0, None, None)) == pytest.approx(np.mean((errors / 2) ** 2) / 2)
    assert float(loss.value_loss(VALUES, TARGETS, 1.0, 1.0, None)) == pytest.approx(
        np.where(errors < 1, errors**2 / 2, errors - 0.5).mean()
    )
    assert float(loss.value_loss(VALUES, TARGETS, 1.0, None, 0.2)) == pytest.approx(
        np.mean(np.maximum(errors, clipped) ** 2) / 2
    )


@pytest.mark.parametrize("direction", ["old_new", "new_old"])
def test_the_exact_kl_and_its_multiplier(direction):
    agent = make_agent(BOX, spaces.Discrete(2), "a2c", kl_direction=direction, kl_cost=0.3, target_kl=0.05)
    old, new, zeros = np.float32([0.5, 0.5]), np.float32([0.9, 0.1]), tf.zeros([1, 1])
    targets = loss.Targets(zeros[..., None], tf.math.log([[old]]), zeros, zeros, zeros, zeros, zeros == 0)
    with tf.GradientTape() as tape:
        total, logs = agent.loss(Outputs(tf.math.log([[new]]), zeros), targets, targets)
    p, q = (old, new) if direction == "old_new" else (new, old)
    kl = np.sum(p * np.log(p / q))
    assert float(logs["losses/kl"]) == pytest.approx(0.3 * kl, rel=1e-5)
    assert float(tape.gradient(total, agent.kl.parameter.value)) == pytest.approx(10 * 0.3 * (0.05 - kl), rel=1e-5)


def test_the_rules_that_adapt_a_penalty_and_a_step_size():
    kls = tf.constant([0.004, 0.006, 0.01, 0.016, 0.021])
    np.testing.assert_allclose(ppo.adapted_kl_penalty(1.0, kls, 0.01), [0.5, 0.5, 1, 2, 2])
    np.testing.assert_allclose(adapted_step_size(3.0, kls, 0.01), [4.5, 3, 3, 3, 2])


def targets_for(name, settings, values, rewards, terminated, done):
    agent = make_agent(BOX, spaces.Discrete(2), name, normalize_advantages=False, **settings)
    values, rewards, terminated, done = (tf.constant(x)[:, None] for x in (values, [0.0, *rewards], terminated, done))
    logits = tf.zeros([len(values), 1, 2])
    unroll = Unroll(History([], rewards, done, logits[..., :1], None), terminated[1:], ~done[:-1], logits[:-1])
    return agent.targets(unroll, Outputs(logits, values))


@pytest.mark.parametrize(("name", "settings"), ESTIMATORS)
@pytest.mark.parametrize(("terminates", "target"), [(False, 5.5), (True, 1.0)])
def test_a_time_limit_bootstraps_from_the_final_observation_unless_it_also_terminates(
    name, settings, terminates, target
):
    targets = targets_for(
        name,
        settings | {"discounting": 0.9},
        [0.0, 5, 100],
        [1.0, 0],
        [False, terminates, False],
        [False, True, False],
    )
    assert float(targets.values[0, 0]) == pytest.approx(target)


@pytest.mark.parametrize(("name", "settings"), ESTIMATORS)
def test_no_advantage_leaks_from_the_next_episode(name, settings):
    targets = targets_for(
        name,
        settings | {"discounting": 1.0},
        [1.0, 1, 100, 100],
        [0.0] * 3,
        [False] * 4,
        [False, True, False, False],
    )
    assert targets.advantages.numpy().ravel().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("vtrace", {"scale_rewards": True}),
        ("a2c", {"max_policy_lag": 1, "optimizer": "rmsprop", "value_loss": "huber"}),
        ("vpg", {"desired_kl": 0.01}),
        (
            "ppo",
            {
                "minibatch_size": 10,
                "num_epochs": 2,
                "recompute_advantages": True,
                "policy_loss": "kl_penalty",
                "value_clip": 0.2,
            },
        ),
        ("trpo", {"num_epochs": 1}),
    ],
)
def test_what_filler_rows_hold_changes_nothing(name, settings):
    results = []
    for nonsense in (0.0, 7.0):
        agent = make_agent(BOX, spaces.Box(-1, 1, (2,)), name, **settings)
        unroll = random_unroll(agent.policy)
        filler = tf.cast(unroll.history.done, tf.float32) * nonsense
        history = unroll.history._replace(
            action=unroll.history.action + filler[..., None],
            reward=unroll.history.reward + tf.pad(filler[:-1], [[1, 0], [0, 0]]),
        )
        logs = update(agent, unroll._replace(history=history, behaviour=unroll.behaviour + filler[:-1, :, None]))
        results.append(flat([*agent.policy.weights, *agent.training_state(), *logs.values()]))
    assert {"policy/std", "policy/max_action_abs(before_tanh)"} <= set(logs)
    np.testing.assert_array_equal(*results)


def test_advantages_that_are_tiny_beside_the_rewards_are_not_stretched():
    agent = make_agent(BOX, spaces.Discrete(2), discounting=0.0, normalize_advantages=True)
    unroll = random_unroll(agent.policy, length=2, width=1, done=False)
    unroll = unroll._replace(history=unroll.history._replace(reward=tf.constant([[0.0], [2.01], [1.99]])))
    outputs = agent.policy.evaluate(unroll.history)._replace(values=tf.zeros([3, 1]))
    np.testing.assert_allclose(agent.targets(unroll, outputs).advantages, [[0.01], [-0.01]], atol=1e-5)


def test_a_target_entropy_of_zero_is_a_target_and_the_cost_stays_in_bounds():
    agent = make_agent(BOX, spaces.Discrete(2), target_entropy=0.0, entropy_cost=0.1, learning_rate=100.0)
    update(agent, random_unroll(agent.policy))
    assert np.log(agent.entropy.cost) == pytest.approx(-20)


def test_rewards_are_scaled_by_the_deviation_of_returns():
    agent = make_agent(BOX, spaces.Discrete(2), "a2c", scale_rewards=True, discounting=0.0, learning_rate=0)
    unroll = random_unroll(agent.policy)
    update(agent, unroll)
    rewards = unroll.history.reward[1:][unroll.real].numpy()
    targets = agent.targets(unroll, agent.policy.evaluate(unroll.history))
    np.testing.assert_allclose(targets.values[unroll.real], rewards / rewards.std(), atol=1e-5)
    assert (
        np.mean(targets.advantages[unroll.real]),
        np.std(targets.advantages[unroll.real]),
    ) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [({}, 3 * 3), ({"core": "gru", "minibatch_size": 17}, 3 * 2), ({"early_stop_kl": 1e-7}, 2)],
)
def test_ppo_takes_a_step_for_each_minibatch_until_it_stops_early(settings, steps):
    agent = make_agent(
        BOX,
        spaces.Discrete(2),
        "ppo",
        **{"num_epochs": 3, "minibatch_size": 10, "learning_rate": 0.01} | settings,
    )
    update(agent, random_unroll(agent.policy))  # 24 transitions in 4 unrolls.
    assert int(agent.descent.optimizer.iterations) == steps


def test_another_seed_shuffles_differently_under_xla():
    agent = make_agent(BOX, spaces.Discrete(2), "ppo", minibatch_size=6, num_epochs=1)
    unroll, variables = random_unroll(agent.policy), agent.policy.weights + agent.training_state()
    start, compiled = (
        [v.numpy() for v in variables],
        tf.function(agent.update, autograph=False, jit_compile=True),
    )

    def weights(seed):
        for variable, value in zip(variables, start, strict=True):
            variable.assign(value)
        compiled(unroll, tf.constant(0.0), tf.constant([seed, 0]))
        return flat(agent.policy.weights)

    assert (weights(1) == weights(1)).all()
    assert (weights(1) != weights(2)).any()
