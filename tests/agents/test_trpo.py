import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents.add_ons.vae.add_on import VAE
from seed_rl_lite.agents.extend import AddOn
from seed_rl_lite.agents.parts.policy_gradient.network import behaviour
from seed_rl_lite.agents.trpo.natural_gradient import Search, trust_region_step
from seed_rl_lite.learner.trainer import updated
from seed_rl_lite.named_state import named
from tests.harness import flat, make_agent, random_unroll, update

SEARCH = Search(iterations=10, damping=0.1, attempts=10, shrink=0.8)


def test_the_step_equals_the_one_from_an_explicit_fisher_matrix():
    """The policy is softmax(x W), for which the Fisher matrix is the mean of x x' (x) (diag(p) - p p')."""
    rng = np.random.default_rng(0)
    x, start, advantages = (rng.normal(size=shape).astype(np.float32) for shape in ((40, 2), 6, 40))
    taken = np.eye(3, dtype=np.float32)[rng.integers(3, size=40)]

    def probs(weights):
        return tf.nn.softmax(x @ tf.reshape(weights, [2, 3]))

    old = probs(start).numpy()

    def kl(weights):
        return tf.reduce_mean(tf.reduce_sum(old * tf.math.log(old / probs(weights)), -1))

    step = trust_region_step(
        loss=lambda w: -tf.reduce_mean(tf.reduce_sum(taken * probs(w) / old, -1) * advantages),
        local_kl=kl,
        kl=kl,
        weights=tf.constant(start),
        max_kl=0.01,
        search=SEARCH,
    )
    fisher = np.mean(
        [np.kron(np.outer(row, row), np.diag(p) - np.outer(p, p)) for row, p in zip(x, old, strict=True)], 0
    ) + 0.1 * np.eye(6)
    gradient = (x.T @ ((taken - old) * advantages[:, None])).ravel() / 40
    direction = np.linalg.solve(fisher, gradient)
    assert float(step.fraction) == 1
    np.testing.assert_allclose(
        step.weights - start, direction * np.sqrt(2 * 0.01 / (direction @ fisher @ direction)), atol=1e-5
    )


@pytest.mark.parametrize(
    "loss", [lambda w: tf.reduce_sum(w + 1e9 * w**2), lambda w: 0 * tf.reduce_sum(w)], ids=["steep", "flat"]
)
def test_a_step_that_fails_the_search_leaves_the_weights(loss):
    step = trust_region_step(loss, *[lambda w: tf.reduce_sum(w**2) / 2] * 2, tf.zeros(3), 0.01, SEARCH)
    assert (step.weights.numpy().tolist(), float(step.fraction)) == ([0, 0, 0], 0)


@pytest.mark.parametrize(("action_space", "core"), [(spaces.Box(-1, 1, (2,)), "none"), (spaces.Discrete(3), "gru")])
def test_the_agent_keeps_its_kl_bound(action_space, core):
    agent = make_agent(
        spaces.Box(-3, 3, (3,)), action_space, "trpo", core=core, max_kl=0.02, normalize_observations=False
    )
    unroll, before = random_unroll(agent), flat(agent.policy.encoders[1].weights)
    logs, _ = update(agent, unroll)
    assert 0.002 < float(agent.policy.kl_from(behaviour(unroll), unroll)) <= 0.02
    assert float(logs["policy/step_kl"]) == pytest.approx(
        float(agent.policy.kl_from(behaviour(unroll), unroll)), abs=1e-6
    )
    assert (flat(agent.policy.encoders[1].weights) != before).any()


class Shaking(AddOn):
    """Changes the policy in steps of its own."""

    def build(self, config, policy):
        self._move = lambda: policy.head.bias.assign_add([3.0, 0.0, -3.0])

    def learn(self, unroll, progress, seed):
        self._move()
        return {}


@pytest.mark.parametrize(
    ("name", "add_on", "settings"),
    [
        ("trpo", VAE, {"max_kl": 0.001, "num_epochs": 1, "vae_latent_size": 4}),
        ("trpo", Shaking, {"max_kl": 0.001, "num_epochs": 1}),
        ("vpg", VAE, {"desired_kl": 0.001, "learning_rate": 0, "vae_latent_size": 4}),
    ],
)
def test_the_bound_covers_what_add_ons_do_to_the_policy(name, add_on, settings):
    space = spaces.Box(0, 1, (16, 16, 1)) if add_on is VAE else spaces.Box(-3, 3, (3,))
    agent = make_agent(space, spaces.Discrete(3), name, add_ons=[add_on()], **settings)
    policy, feed = agent.policy, agent.feed(agent.config, agent.layout, np.random.default_rng(0))
    policy.head.projection.kernel.assign(policy.head.projection.kernel * 300)
    for moments in policy.preprocessor.statistics:
        moments.count.assign(5.0)
    changed = named(policy.preprocessor.latents or policy.head)
    unroll, before = random_unroll(agent), flat(changed)
    logs, _ = tf.function(updated, autograph=False)(agent, feed, unroll, tf.constant(0.0), tf.constant([0, 0]))
    kl = float(policy.kl_from(behaviour(unroll), unroll))
    assert 0 < kl <= 0.001 and float(logs["policy/step_kl"]) == pytest.approx(kl, abs=1e-6)
    assert (flat(changed) != before).any()


def test_the_bound_holds_while_the_normalisers_change_their_units():
    agent = make_agent(spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(3), "trpo", num_epochs=1)
    policy, unroll = agent.policy, random_unroll(agent)
    policy.head.projection.kernel.assign(policy.head.projection.kernel * 100)
    policy.preprocessor.moments[0].count.assign(0.0)
    policy.observe([unroll.now.observation[0] * 6e-5], unroll.real)
    unroll = unroll._replace(history=unroll.history._replace(observation=[unroll.history.observation[0] * 3e-4]))
    before, gain = policy.parameters(unroll.now)[0], policy.preprocessor.moments[0].gain.numpy()
    update(agent, unroll)
    assert 0 < float(policy.kl_from(before, unroll)) <= 0.01
    assert (policy.preprocessor.moments[0].gain.numpy() != gain).all()
