import numpy as np
import pytest
import tensorflow as tf
import trfl

from seed_rl_lite import vtrace
from tests.parity.modes import arrays, assert_matches, cases, every_mode, run


def random_inputs(seed, dtype=np.float32, steps=None):
    rng = np.random.default_rng(seed)
    shape = (steps or rng.integers(1, 12), rng.integers(1, 5))
    inputs = {name: rng.normal(size=shape) for name in ("log_rhos", "rewards", "values")}
    inputs |= {"discounts": 0.9 * (rng.random(shape) > 0.2), "bootstrap_value": rng.normal(size=shape[1])}
    return {name: value.astype(dtype) for name, value in inputs.items()}


def by_the_paper(log_rhos, discounts, rewards, values, bootstrap_value, rho_bar, pg_rho_bar, lambda_):
    """Equation 1, as the sum that it is written as."""
    rhos, later = np.exp(log_rhos), np.vstack([values[1:], bootstrap_value])
    deltas = np.minimum(rho_bar, rhos) * (rewards + discounts * later - values)
    traces = discounts * lambda_ * np.minimum(1, rhos)
    steps = len(values)
    vs = np.array([values[s] + sum(traces[s:t].prod(0) * deltas[t] for t in range(s, steps)) for s in range(steps)])
    later_vs = np.vstack([vs[1:], bootstrap_value])
    return {
        "vs": vs,
        "pg_advantages": np.minimum(pg_rho_bar, rhos) * (rewards + discounts * later_vs - values),
    }


@every_mode
@cases("vtrace.from_importance_weights")
def test_from_importance_weights_matches_the_reference(case, mode):
    assert_matches(run(mode, vtrace.from_importance_weights, **arrays(case["inputs"]))._asdict(), case["outputs"])


@every_mode
@cases("vtrace.from_logits")
def test_from_logits_matches_the_reference(case, mode):
    assert_matches(run(mode, vtrace.from_logits, **arrays(case["inputs"]))._asdict(), case["outputs"])


@every_mode
@pytest.mark.parametrize(
    ("seed", "rho_bar", "pg_rho_bar"), [(0, 1.0, 1.0), (1, 3.7, 2.2), (2, None, None), (3, 0.5, None)]
)
def test_it_matches_trfl(seed, rho_bar, pg_rho_bar, mode):
    inputs = random_inputs(seed) | {"clip_rho_threshold": rho_bar, "clip_pg_rho_threshold": pg_rho_bar}
    expected = trfl.vtrace_from_importance_weights(**inputs)._asdict()
    assert_matches(run(mode, vtrace.from_importance_weights, **inputs)._asdict(), expected)


@every_mode
@pytest.mark.parametrize(("seed", "lambda_"), [(4, 1.0), (5, 0.8), (6, 0.0)])
def test_it_matches_the_papers_sum(seed, lambda_, mode):
    inputs = random_inputs(seed, np.float64)
    result = run(
        mode,
        vtrace.from_importance_weights,
        **inputs,
        clip_rho_threshold=2.1,
        clip_pg_rho_threshold=1.3,
        lambda_=lambda_,
    )
    for name, expected in by_the_paper(**inputs, rho_bar=2.1, pg_rho_bar=1.3, lambda_=lambda_).items():
        np.testing.assert_allclose(getattr(result, name), expected, rtol=1e-12, atol=1e-12)


def test_results_take_the_type_of_the_values_whatever_the_others_are():
    inputs = random_inputs(7, np.float64)
    result = vtrace.from_importance_weights(**inputs | {"values": inputs["values"].astype(np.float16)})
    assert result.vs.dtype == tf.float16
    np.testing.assert_allclose(result.vs, vtrace.from_importance_weights(**inputs).vs, atol=5e-3)


def test_targets_carry_no_gradient_but_log_probs_do():
    inputs = {name: tf.constant(value) for name, value in random_inputs(8).items() if name != "log_rhos"}
    logits = tf.random.stateless_normal([*inputs["values"].shape, 3], [1, 2])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([inputs, logits])
        result = vtrace.from_logits(logits, logits, tf.zeros(logits.shape[:2], tf.int32), **inputs)
    assert tape.gradient([result.vs, result.pg_advantages], [logits, *inputs.values()]) == [None] * 5
    assert tape.gradient(result.target_action_log_probs, logits) is not None


@pytest.mark.parametrize("name", ["log_rhos", "discounts", "rewards", "values", "bootstrap_value"])
def test_a_wrong_rank_is_named(name):
    inputs = random_inputs(9)
    with pytest.raises(ValueError, match=f"{name} must have rank {inputs[name].ndim}"):
        vtrace.from_importance_weights(**inputs | {name: inputs[name][..., None]})


def test_the_graph_does_not_grow_with_the_unroll():
    def size(steps):
        traced = tf.function(vtrace.from_importance_weights, autograph=False)
        return len(traced.get_concrete_function(**random_inputs(0, steps=steps)).graph.get_operations())

    assert size(1000) == size(10_000)
