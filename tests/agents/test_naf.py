import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import UserError, evaluate
from tests.harness import BOX, as_batch, make_agent, random_unroll, train, update
from tests.toy_envs import AnySpaces


@pytest.mark.parametrize("diagonal", [False, True])
def test_q_is_the_value_less_a_quadratic_and_its_target_is_the_target_networks_value(diagonal):
    agent = make_agent(
        BOX, BOX, "naf", diagonal=diagonal, n_steps=2, discounting=0.9, polyak=0.75, normalize_values=False
    )
    policy, rng = agent.policy, np.random.default_rng(0)
    unroll = random_unroll(agent, length=2, done=False)
    later_values = policy.values(unroll.history).numpy()[2]
    before = policy.value.bias.numpy()
    for weight in (weight for weight in policy.weights if weight.trainable):
        weight.assign(rng.normal(size=weight.shape))
    parameters, features = (x.numpy()[0] for x in policy.parameters(unroll.now))
    expected = []
    for mean, x, action in zip(parameters[:, :3], features[:, None], unroll.actions.numpy()[0], strict=True):
        factor = np.diag(np.logaddexp(0, policy.diagonal(x).numpy()[0]))
        factor += 0 if diagonal else np.tril(policy.below(x).numpy().reshape(3, 3), -1)
        offset = action.clip(-1, 1) - mean
        expected.append(-offset @ factor @ factor.T @ offset / 2)
    errors = (
        policy.values(unroll.now).numpy()[0]
        + expected
        - (np.array([1, 0.9]) @ unroll.rewards.numpy() + 0.81 * later_values)
    )
    logs, feedback = update(agent, batch := as_batch(agent, unroll))
    np.testing.assert_allclose(feedback, np.abs(errors), rtol=1e-4)
    assert float(logs["losses/Q"]) == pytest.approx(float(tf.reduce_mean(batch.weights * errors**2)) / 2, rel=1e-4)
    np.testing.assert_allclose(
        agent.target.members()["value/bias"], 0.75 * before + 0.25 * policy.value.bias, rtol=1e-5
    )


def test_any_bounded_box_will_do(tmp_path):
    action = spaces.Dict(
        grid=spaces.Box(np.float32([[0, -5], [2, 2]]), np.float32([[1, 20], [2, 3]])),
        whole=spaces.Box(-2, 4, (1,), int),
    )
    train(tmp_path, env := functools.partial(AnySpaces, BOX, action), "naf")
    assert evaluate(tmp_path, env, num_episodes=3, sample=True)["episodes"] == 3


@pytest.mark.parametrize("action", [spaces.Box(0, np.inf), spaces.Discrete(2)])
def test_other_actions_are_refused(tmp_path, action):
    with pytest.raises(UserError, match="naf cannot act in"):
        train(tmp_path, functools.partial(AnySpaces, BOX, action), "naf")
