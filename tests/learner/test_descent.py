import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.learner.descent import Descent
from seed_rl_lite.learner.reports import SKIPPED, Loss, Report, repeat
from seed_rl_lite.named_state import named
from tests.harness import as_batch, flat, make_agent, random_unroll, resolved, tiny_config, update

BOX = spaces.Box(-3, 3, (3,))


def descend(gradient, **settings):
    variable = keras.Variable([1.0, 2.0])
    descent = Descent(tiny_config(learning_rate=0.2, **settings), {"x": variable})
    logs, _ = descent.step(lambda _: Loss(tf.reduce_sum(variable * gradient), {}), None, pace=tf.constant(0.5))
    return variable.numpy(), descent, logs


@pytest.mark.parametrize(("optimizer", "step"), [("adam", 0.1), ("rmsprop", 0.1 / np.sqrt(1 - 0.99))])
def test_the_first_step_has_the_optimizers_size(optimizer, step):
    weights, _, logs = descend([3.0, -4.0], optimizer=optimizer)
    np.testing.assert_allclose(weights, [1 - step, 2 + step], atol=1e-4)
    assert float(logs["gradient_norm"]) == 5


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"optimizer": "adam"}, lambda: keras.optimizers.Adam(0.1)),
        ({"optimizer": "adamw", "weight_decay": 0.3}, lambda: keras.optimizers.AdamW(0.1, weight_decay=0.3)),
        ({"optimizer": "adamw"}, lambda: keras.optimizers.AdamW(0.1, weight_decay=0.01)),
        ({"optimizer": "rmsprop"}, lambda: keras.optimizers.RMSprop(0.1, rho=0.99, epsilon=1e-10)),
    ],
)
def test_each_optimizer_equals_that_of_keras_with_no_decay_on_biases(settings, reference):
    ours, theirs = ([keras.Variable([[1.0, -2.0]]), keras.Variable([3.0])] for _ in range(2))
    descent, optimizer = Descent(tiny_config(learning_rate=0.1, **settings), {"x": ours}), reference()
    optimizer.exclude_from_weight_decay(theirs[1:])
    for _ in range(6):
        descent.step(lambda _: Loss(sum(tf.reduce_sum(x**3) for x in ours), {}), None, pace=tf.constant(1.0))
        optimizer.apply([3 * x**2 for x in theirs], theirs)
    np.testing.assert_allclose(flat(ours), flat(theirs), atol=1e-5)


def test_a_skipped_step_leaves_the_moments_and_the_count_as_they_were():
    variable = keras.Variable([[1.0]])
    descent, states = Descent(resolved(tiny_config(optimizer="adamw")), {"x": variable}), []
    for slope in (2.0, np.nan):
        descent.step(lambda _, slope: Loss(tf.reduce_sum(variable * slope), {}), None, slope, pace=tf.constant(1.0))
        states.append(flat([variable, *descent.weights]))
    assert states[0].all()
    np.testing.assert_array_equal(*states)


def test_the_gradient_is_clipped_before_the_optimizer_sees_it():
    momentum = named(descend([3.0, -4.0], clip_norm=0.5)[1])["momentum/x"].numpy()
    np.testing.assert_allclose(momentum, 0.1 * np.array([0.3, -0.4]), rtol=1e-5)


@pytest.mark.parametrize("xla", ["off", "auto"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_reaches_nothing(bad, xla):
    weights, descent, logs = descend([bad, 1.0], xla=xla)
    assert weights.tolist() == [1, 2]
    assert not flat(descent.weights).any()
    assert float(logs[SKIPPED]) == 1


@pytest.mark.parametrize(("schedule", "factor"), [("constant", 1), ("linear", 0.75), ("cosine", 0.85355)])
def test_schedules_a_quarter_of_the_way(schedule, factor):
    descent = descend([1.0, 1.0], learning_rate_schedule=schedule)[1]
    assert float(descent.schedule(tf.constant(0.25))) == pytest.approx(factor, rel=1e-4)


def test_repeat_averages_over_the_passes_that_ran():
    logs = repeat(10, lambda i: Report({"i": i, "stop": i == 4}), until="stop").logs
    assert float(logs["i"]) == 2


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("vtrace", {"core": "gru", "target_entropy": 0.0}),
        ("ppo", {"minibatch_size": 15, "num_epochs": 2, "policy_loss": "vmpo"}),
        ("r2d2", {"burn_in": 2}),
        ("sac", {"critic": "plain"}),
        ("ddpg", {}),
    ],
)
def test_an_update_on_two_devices_equals_the_one_on_a_single_device(name, settings):
    done = np.zeros((7, 5), bool)
    done[1::2, 0] = done[2, 1] = True  # All of the padding falls to the first device.
    results = []
    for device in ("cpu", "cpu:0,cpu:1"):
        action = spaces.Discrete(3) if name == "r2d2" else spaces.Box(-1, 1, (2,))
        agent = make_agent(BOX, action, name, device=device, **settings)
        batch, before = random_unroll(agent, width=5, done=done), flat(agent.policy.weights)
        logs, feedback = [update(agent, as_batch(agent, batch)) for _ in range(1 + (name == "ddpg"))][-1]
        assert (flat(agent.policy.weights) != before).any()
        results.append(np.concatenate([flat(agent.weights), flat(logs), [] if feedback is None else feedback]))
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-5)
