"""SAC on replayed sequences."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite import advantages
from seed_rl_lite.agents.parts.off_policy.transitions import Steps
from seed_rl_lite.named_state import trainable
from tests.harness import BOX, as_batch, flat, make_agent, random_unroll, update


@pytest.fixture(scope="module")
def agent():
    return make_agent(BOX, spaces.Box(-1, 1, (2,)), "sac", core="lstm", burn_in=2)


def test_the_targets_are_the_n_step_returns_of_the_steps_after_the_burn_in(agent):
    unroll = random_unroll(agent, length=9, width=8)
    steps, values = Steps(unroll, agent.policy, 0.9, 3, 2), tf.random.stateless_normal([8, 8], [0, 0])
    expected, _ = advantages.n_step(values, unroll.rewards[2:], unroll.terminated[2:], ~unroll.real[2:], 0.9, 3)
    np.testing.assert_allclose(steps.reward + steps.discount * steps.bootstrapped(values), expected, atol=1e-5)


def test_the_critics_remember_the_episode_and_no_earlier_one(agent):
    history = random_unroll(agent, length=3, width=1, done=[[False], [True], [False], [False]]).history
    other = history._replace(observation=[history.observation[0] + np.float32([1, 0, 0, 0])[:, None, None]])
    changes = np.abs(agent.critics.pooled(history, history.action) - agent.critics.pooled(other, history.action))
    assert (changes[:2] > 0).all() and not changes[2:].any()


def test_each_core_learns_from_its_own_loss_and_padding_teaches_nothing(agent):
    unroll, cores = random_unroll(agent), agent.policy.cores
    before = [flat(trainable(core)) for core in cores]
    update(agent, as_batch(agent, unroll))
    assert all((flat(trainable(core)) != old).any() for core, old in zip(cores, before, strict=True))
    assert not any("cores/1" in name for name in agent.descent.members()["momentum"])
    noise = tf.ones([6, 4, 2])
    losses = [agent._actor_loss(unroll, tf.where(unroll.real[..., None], noise, x)).value for x in (0.0, 9.0)]
    assert not unroll.real.numpy().all() and losses[0] == losses[1]
