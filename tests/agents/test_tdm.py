import numpy as np
import pytest
import tensorflow as tf

from seed_rl_lite.agents import load_policy
from seed_rl_lite.agents.tdm.loss import encoded_horizon
from tests.harness import make_agent, random_unroll, spaces_for, train
from tests.toy_envs import Reach


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("scalar", [[0], [0.6], [1]]),
        ("one_hot", np.eye(6)[[0, 3, 5]]),
        ("binary", [[0, 0, 0], [1, 1, 0], [1, 0, 1]]),
    ],
)
def test_the_encodings_of_tau(encoding, expected):
    np.testing.assert_allclose(encoded_horizon(tf.constant([[0.0], [3.0], [5.0]]), 5, encoding), expected)


def test_q_is_minus_a_distance_and_its_target_counts_tau_down_to_the_distance_itself():
    """The columns are tau = 0, tau = 2, a time limit, and an end for good."""
    agent = make_agent(*spaces_for("tdm"), "tdm", max_horizon=4, discounting=0.5)
    agent.gaps.mean.assign(0.0), agent.gaps.variance.assign(4.0)
    policy, tau = agent.policy, tf.constant([[[0.0], [2], [2], [2]]])
    step = random_unroll(agent, length=1, done=[[False] * 4, [False, False, True, True]])
    step = step._replace(terminated=tf.constant([[False, False, False, True]]), rewards=step.rewards + 7)
    step = step._replace(history=policy.with_horizon(step.history, tau))
    achieved, desired, rest = step.history.observation

    def q_of(row, index, draws):
        outputs = agent.critics.outputs(row, draws).numpy()[0]
        return np.c_[-np.abs(achieved[index] + 2 * outputs[:, :3] - desired[0]) / 2, outputs[:, 3]]

    np.testing.assert_allclose(agent.values(step.now, step.actions)[0], q_of(step.now, 0, step.actions), atol=1e-5)
    later = step.history.rows(1, 2)._replace(observation=[achieved[1:], desired[:1], rest[1:]], state=4 - (tau - 1))
    bootstrapped = q_of(later, 1, policy.distribution.greedy(policy.parameters(later)[0])) * [1, 1, 1, 0.5]
    reached = np.c_[-np.abs(achieved[1] - desired[0]) / 2, np.zeros(4)]
    expected = np.where([[True], [False], [False], [True]], reached, bootstrapped) + np.array([0, 0, 0, 7])
    for weight in agent.critics.heads[0][-1].weights:  # The target network keeps what it had.
        weight.assign(weight + 1)
    np.testing.assert_allclose(agent.targets(step, tau)[0], expected, atol=1e-5)


def test_the_export_counts_tau_in_its_state(tmp_path):
    train(tmp_path, Reach, "tdm", max_horizon=2, learning_rate=0.02)
    policy, observation = load_policy(tmp_path), Reach().reset(seed=0)[0]
    actions = [tuple(policy.act(observation)) for _ in range(5)]
    assert len(set(actions[:3])) == 3 and actions[2] == actions[3] == actions[4]
    policy.reset()
    assert tuple(policy.act(observation)) == actions[0]
