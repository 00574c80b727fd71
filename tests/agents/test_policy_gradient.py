"""Each loss against its paper's formula in NumPy, on a batch whose padding rows hold nonsense."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents.parts.policy_gradient import loss
from seed_rl_lite.agents.parts.policy_gradient.network import Outputs
from seed_rl_lite.agents.ppo import loss as ppo
from seed_rl_lite.agents.vpg.agent import adapted_step_size
from seed_rl_lite.agents.vtrace.loss import within_reach
from seed_rl_lite.distributions.continuous import deviation, scale_parameter
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.reports import Report
from seed_rl_lite.networks.policy import History
from tests.harness import flat, make_agent, random_unroll, update

BOX = spaces.Box(-3, 3, (3,))
rng = np.random.default_rng(0)
REAL = rng.random((6, 4)) < 0.7
LOG_PI, LOG_MU, ADVANTAGES, VALUES, RETURNS, OLD_VALUES = np.where(REAL, rng.normal(size=(6, 6, 4)), 1e4).astype(
    np.float32
)
RATIOS = loss.importance_weights(LOG_PI, LOG_MU, REAL)
MASK = tf.constant(REAL)
log_pi, ratio, a = LOG_PI[REAL], np.exp(LOG_PI - LOG_MU)[REAL], ADVANTAGES[REAL]
ESTIMATORS = [("vtrace", {})] + [
    ("a2c", {"advantage_estimator": name}) for name in ("vtrace", "gae", "n_step", "returns")
]


@pytest.mark.parametrize(
    ("function", "first", "arguments", "expected"),
    [
        (loss.policy_gradient_loss, LOG_PI, (), -np.mean(log_pi * a)),
        (loss.surrogate_loss, RATIOS, (), -np.mean(ratio * a)),
        (ppo.clipped_surrogate_loss, RATIOS, (0.2,), -np.mean(np.minimum(ratio * a, np.clip(ratio, 0.8, 1.2) * a))),
    ],
)
def test_policy_losses(function, first, arguments, expected):
    assert float(function(tf.constant(first), ADVANTAGES, MASK, *arguments)) == pytest.approx(expected, rel=1e-5)


def test_an_advantage_stops_once_it_has_pushed_its_action_far_enough():
    log_rhos = tf.math.log([[0.7, 0.9, 1.1, 1.3]] * 2)
    kept = within_reach(tf.constant([[2.0] * 4, [-3.0] * 4]), log_rhos, 0.2)
    assert kept.numpy().tolist() == [[2, 2, 2, 0], [0, -3, -3, -3]]


def test_awr_loss():
    got = ppo.awr_loss(tf.constant(LOG_PI), ADVANTAGES, 1.0, MASK, 0.5, 3.0)
    assert float(got) == pytest.approx(-np.mean(np.minimum(np.exp(a / 0.5), 3) * log_pi), rel=1e-5)


def test_vmpo_loss():
    top = np.argsort(-a)[: (len(a) + 1) // 2]
    scores = np.exp(a[top] / 0.7)
    expected = -np.sum(scores / scores.sum() * log_pi[top]) + 0.7 * 0.1 + 0.7 * np.log(scores.mean())
    steps = ppo.Scored(ADVANTAGES, np.ones_like(ADVANTAGES), MASK)
    got = ppo.vmpo_loss(tf.constant(LOG_PI), steps, steps, tf.constant(0.7), 0.1)
    assert float(got) == pytest.approx(expected, rel=1e-5)


def test_value_losses():
    def value_loss(**options):
        return float(loss.value_loss(VALUES, RETURNS, OLD_VALUES, MASK, **options))

    errors = np.abs(VALUES - RETURNS)[REAL]
    clipped = np.abs(OLD_VALUES + np.clip(VALUES - OLD_VALUES, -0.2, 0.2) - RETURNS)[REAL]
    assert value_loss(unit=2.0) == pytest.approx(np.mean((errors / 2) ** 2) / 2)
    assert value_loss(huber_delta=1.0) == pytest.approx(np.where(errors < 1, errors**2 / 2, errors - 0.5).mean())
    assert value_loss(clip=0.2) == pytest.approx(np.mean(np.maximum(errors, clipped) ** 2) / 2)


@pytest.mark.parametrize("direction", ["old_new", "new_old"])
def test_the_exact_kl_and_its_multiplier(direction):
    agent = make_agent(BOX, spaces.Discrete(2), "a2c", kl_direction=direction, kl_cost=0.3, target_kl=0.05)
    old, new = np.float32([0.5, 0.5]), np.float32([0.9, 0.1])
    unroll = random_unroll(agent, length=1, width=1, done=False)
    unroll.history.columns["behaviour"] = tf.math.log([[old], [old]])
    with tf.GradientTape() as tape:
        total, logs, *_ = agent.kl.loss(tf.math.log([[new]]), unroll)
    p, q = (old, new) if direction == "old_new" else (new, old)
    kl = np.sum(p * np.log(p / q))
    assert float(logs["losses/kl"]) == pytest.approx(0.3 * kl, rel=1e-5)
    assert float(logs["policy/kl(old|new)"]) == pytest.approx(np.sum(old * np.log(old / new)), rel=1e-5)
    assert float(tape.gradient(total, agent.kl.parameter.value)) == pytest.approx(10 * 0.3 * (0.05 - kl), rel=1e-5)


def test_the_rules_that_adapt_a_penalty_and_a_step_size():
    kls = tf.constant([0.004, 0.006, 0.01, 0.016, 0.021])
    np.testing.assert_allclose(ppo.adapted_kl_penalty(1.0, kls, 0.01), [0.5, 0.5, 1, 2, 2])
    np.testing.assert_allclose(adapted_step_size(3.0, kls, 0.01), [4.5, 3, 3, 3, 2])


def targets_for(name, settings, values, rewards, terminated, done):
    agent = make_agent(BOX, spaces.Discrete(2), name, normalize_advantages=False, **settings)
    values, rewards, terminated, done = (tf.constant(x)[:, None] for x in (values, [0.0, *rewards], terminated, done))
    logits = tf.zeros([len(values), 1, 2])
    history = History([], rewards, done, logits[..., :1], None, {"behaviour": logits})
    unroll = Unroll(history, rewards[1:], terminated[1:], ~done[:-1])
    return agent.baseline.targets(unroll, Outputs(logits, values, None, None))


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
    assert float(targets.task.values[0, 0]) == pytest.approx(target)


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
        unroll = random_unroll(agent)
        padding = tf.cast(unroll.history.done, tf.float32) * nonsense
        history = unroll.history._replace(
            action=unroll.history.action + padding[..., None],
            reward=unroll.history.reward + tf.pad(padding[:-1], [[1, 0], [0, 0]]),
            columns={"behaviour": unroll.history.columns["behaviour"] + padding[..., None]},
        )
        logs, _ = update(agent, unroll._replace(history=history, rewards=history.reward[1:]))
        results.append(flat([*agent.weights, *logs.values()]))
    assert {"policy/std", "policy/max_action_abs(before_tanh)"} <= set(logs)
    np.testing.assert_array_equal(*results)


def test_value_clipping_holds_for_the_whole_update_although_the_targets_are_computed_again():
    def change(**settings):
        steps = {"num_epochs": 30, "learning_rate": 1e-4, "minibatch_size": 256, "normalize_observations": False}
        agent = make_agent(BOX, BOX, "ppo", normalize_values=False, mlp_sizes=(64, 64), **steps | settings)
        unroll = random_unroll(agent, done=False)
        unroll = unroll._replace(rewards=tf.ones_like(unroll.rewards))
        before = agent.policy.evaluate(unroll.now).values
        update(agent, unroll)
        return np.mean(np.abs(agent.policy.evaluate(unroll.now).values - before))

    assert change(value_clip=0.02) < 0.5 * change()


def test_advantages_that_are_tiny_beside_the_rewards_are_not_stretched():
    agent = make_agent(BOX, spaces.Discrete(2), discounting=0.0, normalize_advantages=True)
    unroll = random_unroll(agent, length=2, width=1, done=False)
    unroll = unroll._replace(rewards=tf.constant([[2.01], [1.99]]))
    outputs = agent.policy.evaluate(unroll.history)._replace(values=tf.zeros([3, 1]))
    np.testing.assert_allclose(agent.baseline.targets(unroll, outputs).advantages, [[0.01], [-0.01]], atol=1e-5)


def test_a_target_entropy_of_zero_is_a_target_and_the_cost_stays_in_bounds():
    agent = make_agent(BOX, spaces.Discrete(2), target_entropy=0.0, entropy_cost=0.1, learning_rate=100.0)
    update(agent, random_unroll(agent))
    assert np.log(agent.entropy.cost) == pytest.approx(-20)


def test_rewards_are_scaled_by_the_deviation_of_returns():
    agent = make_agent(BOX, spaces.Discrete(2), "a2c", scale_rewards=True, discounting=0.0, learning_rate=0)
    unroll = random_unroll(agent)
    update(agent, unroll)
    rewards = unroll.history.reward[1:][unroll.real].numpy()
    targets = agent.baseline.targets(agent.baseline.prepared(unroll, 0.0))
    np.testing.assert_allclose(
        (targets.task.values + targets.task.shift)[unroll.real], rewards / rewards.std(), atol=1e-5
    )
    assert (
        np.mean(targets.advantages[unroll.real]),
        np.std(targets.advantages[unroll.real]),
    ) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "settings", "steps"),
    [
        ("ppo", {}, 3 * 3),
        ("vtrace", {"minibatch_size": None}, 3),
        ("vtrace", {"core": "gru", "minibatch_size": 1}, 3 * 4),
        ("ppo", {"core": "gru", "minibatch_size": 17}, 3 * 2),
        ("ppo", {"early_stop_kl": 1e-7}, 2),
    ],
)
def test_each_minibatch_gets_a_step_unless_the_update_stops_early(name, settings, steps):
    agent = make_agent(
        BOX,
        spaces.Discrete(2),
        name,
        **{"num_epochs": 3, "minibatch_size": 10, "learning_rate": 0.01} | settings,
    )
    update(agent, random_unroll(agent))  # 24 transitions in 4 unrolls.
    assert int(agent.descent.steps) == steps


def test_another_seed_shuffles_differently_under_xla():
    agent = make_agent(BOX, spaces.Discrete(2), "ppo", minibatch_size=6, num_epochs=1)
    unroll, variables = random_unroll(agent), agent.weights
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


@pytest.mark.parametrize(("progress", "expected"), [(0.0, [0.6, 0.1]), (0.25, [0.3, 0.1]), (0.75, None)])
def test_a_deviation_shrinks_no_faster_than_its_schedule_and_is_never_raised(progress, expected):
    action = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(2)])
    agent = make_agent(BOX, action, "ppo", std_fraction=0.5)
    bias, is_scale = agent.policy.head.bias, agent.policy.distribution.roles() == "scale"
    start = bias.numpy()
    start[is_scale] = scale_parameter(0.6), scale_parameter(0.1)
    bias.assign(start)
    unroll = random_unroll(agent)
    agent.descent.step = lambda *_, **__: (bias.assign_sub(tf.ones_like(bias)), Report({}))[1]
    tf.function(agent.update, autograph=False, jit_compile=True)(unroll, tf.constant(progress), tf.constant([0, 0]))
    fall = agent.config.num_epochs
    np.testing.assert_allclose(bias.numpy()[~is_scale], -fall)
    np.testing.assert_allclose(deviation(bias.numpy()[is_scale]), expected or deviation(start[is_scale] - fall), 1e-5)
