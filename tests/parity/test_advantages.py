import numpy as np
import pytest
import trfl

from seed_rl_lite import advantages
from tests.parity.modes import REFERENCE, arrays, assert_matches, every_mode, run


def named(result):
    return dict(zip(("targets", "advantages"), result, strict=True))


def random_steps(seed, abandoned=0.15):
    rng = np.random.default_rng(seed)
    return {
        "values": rng.normal(size=(10, 3)).astype(np.float32),
        "rewards": rng.normal(size=(9, 3)).astype(np.float32),
        "done_terminated": rng.random((9, 3)) < 0.15,
        "done_abandoned": rng.random((9, 3)) < abandoned,
        "discount_factor": 0.9,
    }


def n_step_return(t, b, n, values, rewards, done_terminated, done_abandoned, discount_factor):
    if n == 0 or t == len(rewards) or done_abandoned[t, b]:
        return values[t, b]
    later = n_step_return(t + 1, b, n - 1, values, rewards, done_terminated, done_abandoned, discount_factor)
    return rewards[t, b] + (not done_terminated[t, b]) * discount_factor * later


def n_step_returns(n, steps):
    return np.array([[n_step_return(t, b, n, **steps) for b in range(3)] for t in range(9)])


@every_mode
@pytest.mark.parametrize("name", ["vtrace", "gae", "n_step"])
def test_estimators_match_the_reference(name, mode):
    for case in REFERENCE[f"advantages.{name}"]:
        assert_matches(named(run(mode, getattr(advantages, name), **arrays(case["inputs"]))), case["outputs"])


@every_mode
def test_returns_match_their_definitions(mode):
    steps = random_steps(0)
    assert_matches(named(run(mode, advantages.n_step, **steps, n=3)), {"targets": n_step_returns(3, steps)})
    assert_matches(named(run(mode, advantages.discounted_returns, **steps)), {"targets": n_step_returns(9, steps)})
    # GAE's target is the lambda-return: a geometric mean of all n-step returns.
    mixed = sum(0.3 * 0.7 ** (n - 1) * n_step_returns(n, steps) for n in range(1, 9)) + 0.7**8 * n_step_returns(
        9, steps
    )
    assert_matches(named(run(mode, advantages.gae, **steps, lambda_=0.7)), {"targets": mixed})


@every_mode
def test_vtrace_targets_match_trfl(mode):
    steps, log_rhos = random_steps(1, abandoned=0), random_steps(2)["rewards"]
    discounts = np.float32(0.9) * ~steps["done_terminated"]
    values = steps["values"]
    expected = trfl.vtrace_from_importance_weights(log_rhos, discounts, steps["rewards"], values[:-1], values[-1]).vs
    result = run(
        mode,
        advantages.vtrace,
        **steps,
        target_action_log_probs=log_rhos,
        behaviour_action_log_probs=0 * log_rhos,
    )
    assert_matches(named(result), {"targets": expected})


def test_values_without_a_bootstrap_row_are_refused():
    steps = random_steps(3)
    with pytest.raises(ValueError, match="rewards must have 8 rows"):
        advantages.gae(**steps | {"values": steps["values"][:-1]})
