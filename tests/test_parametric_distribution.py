import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space as distribution_for

LARGEST = np.finfo(np.float32).max
SPACES = {
    "offset": spaces.Discrete(3, start=-1),
    "discrete": spaces.Discrete(4),
    "uneven": spaces.MultiDiscrete([2, 5], start=[1, -2]),
    "nested_counts": spaces.MultiDiscrete([[2], [2]]),
    "bits": spaces.MultiBinary([2, 2]),
    "matrix": spaces.Box(-0.3, 0.7, (2, 3)),
    "scalar": spaces.Box(0.1, 0.2, (), np.float64),
    "odd_bounds": spaces.Box(
        np.float32([-np.inf, 5, -np.inf, -LARGEST, 2]), np.float32([np.inf, np.inf, -3, LARGEST, 2])
    ),
    "whole": spaces.Box(0, 3, (2,), np.uint8),
    "mixed": spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)])),
}
every_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)


def parameters_for(distribution, scale=1.0, seed=0):
    return scale * tf.random.stateless_normal([50, distribution.param_size], [seed, 0])


@every_space
@pytest.mark.parametrize("bounding", ["tanh", "clip"])
def test_actions_lie_in_the_space_and_losses_stay_finite_at_any_scale(space, bounding):
    distribution = distribution_for(space, bounding=bounding)
    parameters = tf.concat([parameters_for(distribution), 50 * tf.sign(parameters_for(distribution, seed=1))], 0)
    for actions in (distribution.sample(parameters, seed=[1, 2]), distribution.mode(parameters)):
        rows = iterate(batch_space(space, 100), tf.nest.map_structure(np.asarray, actions))
        assert all(space.contains(np.asarray(row) if isinstance(space, spaces.Box) else row) for row in rows)
        assert np.isfinite(distribution.log_prob(parameters, actions)).all()
    draws = distribution.draw(parameters, distribution.noise([100], [3, 4]))
    with tf.GradientTape() as tape:
        tape.watch(parameters)
        loss = distribution.draw_log_prob(parameters, draws) + distribution.entropy(parameters)
        loss += distribution.kl_divergence(parameters, parameters[::-1])
    assert np.isfinite(loss).all()
    assert np.isfinite(tape.gradient(loss, parameters)).all()


@every_space
def test_the_tfp_distribution_agrees(space):
    distribution = distribution_for(space)
    p, q = parameters_for(distribution), parameters_for(distribution, seed=1)
    view = distribution.create_dist(p)
    actions = view.sample(seed=(1, 2))
    assert isinstance(view, tfp.distributions.Distribution)
    assert view.batch_shape == [50]
    np.testing.assert_allclose(view.log_prob(actions), distribution.log_prob(p, actions), atol=1e-5)
    np.testing.assert_allclose(view.entropy(), distribution.entropy(p), atol=1e-5)
    np.testing.assert_allclose(
        view.kl_divergence(distribution.create_dist(q)), distribution.kl_divergence(p, q), atol=1e-5
    )


@pytest.mark.parametrize("name", ["offset", "uneven", "bits", "matrix", "mixed"])
def test_entropy_is_the_mean_surprise_of_samples(name):
    distribution = distribution_for(SPACES[name])
    parameters = tf.repeat(parameters_for(distribution, 0.3)[:1], 100_000, 0)
    surprise = -np.mean(distribution.log_prob(parameters, distribution.sample(parameters, seed=[5, 6])))
    assert surprise == pytest.approx(float(distribution.entropy(parameters[0])), abs=0.02)


@pytest.mark.parametrize(("mean", "scale"), [(0, -5), (0.7, 0), (-3, 1), (0.5, 30)])
def test_the_squashed_entropy_matches_numerical_integration(mean, scale):
    std, z = np.logaddexp(0, scale) + 1e-3, np.linspace(-9, 9, 200_001)
    x = mean + std * z
    log_slopes = 2 * (np.log(2) - np.logaddexp(x, -x))
    expected = np.log(std * np.sqrt(2 * np.pi * np.e)) + np.average(log_slopes, weights=np.exp(-z * z / 2))
    assert float(distribution_for(spaces.Box(-1, 1, (1,))).entropy([float(mean), scale])) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("xla", [False, True])
def test_a_logit_of_minus_infinity_is_never_drawn(xla):
    distribution = distribution_for(spaces.Discrete(3))

    @tf.function(jit_compile=xla, autograph=False)
    def figures(logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            entropy = distribution.entropy(logits)
        return (
            distribution.sample(logits),
            entropy,
            tape.gradient(entropy, logits),
            distribution.kl_divergence(logits, logits),
        )

    actions, entropy, gradient, kl = figures(tf.constant([[0, -np.inf, 0]] * 5000))
    assert set(actions.numpy()) == {0, 2}
    np.testing.assert_allclose(entropy, np.log(2), rtol=1e-6)
    np.testing.assert_allclose(gradient, 0, atol=1e-6)
    np.testing.assert_allclose(kl, 0)


def test_nan_logits_are_an_error():
    with pytest.raises(tf.errors.InvalidArgumentError, match="NaN"):
        distribution_for(spaces.Discrete(3)).sample([[0.0, np.nan, 0.0]])
