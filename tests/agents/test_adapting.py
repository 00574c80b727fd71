"""What lets one setting serve many tasks: spells, temperature, dqn's unit, the barrier and the height of one-hots."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy.special import log_softmax, softmax

from seed_rl_lite.agents import load_policy
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.agents.parts.policy_gradient.regularisers import barrier
from seed_rl_lite.errors import UserError
from seed_rl_lite.inference.exploration import PersistentExploration
from seed_rl_lite.named_state import trainable
from seed_rl_lite.networks.policy import MASKED, Observation
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space
from seed_rl_lite.storage import checkpoints
from seed_rl_lite.storage.folder import RunFolder
from tests.harness import BOX, as_batch, checkpoint, flat, make_agent, random_unroll, saved, train, update

THREE = spaces.Discrete(3)


def explore(longest, epsilon, steps=2000, done=False):
    """[steps, 50]: whether each step was random, and its noise."""
    rng = np.random.default_rng(0)
    spells, noise = PersistentExploration(longest, (50, 1), rng), rng.random((steps, 50, 1), np.float32)
    return np.array([spells.at_random(epsilon, row, np.full(50, done)) for row in noise]), noise[..., 0]


@pytest.mark.parametrize(("longest", "epsilon"), [(1, 0.3), (64, 0.0), (64, 0.05), (64, 0.5), (64, 1.0)])
def test_epsilon_stays_the_share_of_random_steps(longest, epsilon):
    assert explore(longest, epsilon)[0].mean() == pytest.approx(epsilon, rel=0.1)


def test_spells_have_a_heavy_tail_and_end_with_the_episode():
    noise = explore(4, 1.0)[1].T.ravel()
    lengths = np.diff(np.flatnonzero(np.diff(noise)))
    expected = np.arange(1, 5) ** -1.5
    np.testing.assert_allclose(np.bincount(lengths)[1:] / len(lengths), expected / expected.sum(), atol=0.01)
    assert np.diff(explore(64, 1.0, steps=50, done=True)[1], axis=0).all()


@pytest.mark.parametrize("name", ["dqn", "c51", "r2d2"])
def test_the_temperature_follows_the_error_and_fades(name):
    agent = make_agent(BOX, THREE, name, exploration_temperature=3.0, **({"burn_in": 1} if name == "r2d2" else {}))
    policy = agent.policy
    error = float(update(agent, as_batch(agent, random_unroll(agent))).logs["Q/error"])
    assert float(policy.temperature.amount.numpy()) == pytest.approx(0.01 * 3 * error) != 0
    for _ in range(500):
        policy.adapt_temperature(tf.constant(2.0), tf.constant(0.75))
    policy.adapt_temperature(tf.constant(np.nan), tf.constant(0.75))
    values, noise = np.float32([0, 1, 2]), policy.noise(policy.distribution.noise([20_000], [0, 0]))
    counts = np.bincount(policy.choose(tf.constant(values), noise.values).numpy().astype(int).ravel())
    np.testing.assert_allclose(counts / 20_000, softmax(values / 1.5), atol=0.015)


def test_dqn_learns_the_same_whatever_the_units_of_the_rewards():
    def learned(unit):
        agent = make_agent(BOX, THREE, "dqn", update_target_every_n_step=2)
        step = tf.function(agent.update, autograph=False)
        for seed in range(5):
            unroll = random_unroll(agent, seed=seed)
            logs = step(as_batch(agent, unroll._replace(rewards=unroll.rewards * unit)), 0.0, tf.constant([0, 0])).logs
        return [*flat(trainable(agent.policy)), float(logs["Q/value"]) / unit]

    np.testing.assert_allclose(learned(2.0**-14), learned(2.0**20), rtol=1e-4, atol=1e-6)


def test_a_new_unit_changes_no_value():
    policy, seen = make_agent(BOX, THREE, "dqn").policy, (Observation([tf.ones([1, 3])], None), tf.zeros([1, 0]))
    policy.scale.rewards.observe(tf.ones([1, 1]), tf.ones([1, 1], bool))
    policy.scale.observe_targets(tf.constant([[-50.0, 50.0]]))
    before = policy.inspect(*seen)["q_values"]
    policy.rescale()
    assert policy.scale.unit.numpy() == pytest.approx(50)
    np.testing.assert_allclose(policy.inspect(*seen)["q_values"], before, rtol=1e-4)


def test_the_barrier_spans_the_allowed_discrete_actions_and_does_not_fade():
    action = spaces.Tuple([spaces.Discrete(4), spaces.MultiBinary(2), spaces.Box(-1, 1, (1,))])
    parameters = tf.constant([1.0, MASKED, -40.0, 0.5, 2.0, -MASKED, 0.3, 0.1])
    with tf.GradientTape() as tape:
        tape.watch(parameters)
        value = barrier(get_parametric_distribution_for_action_space(action), parameters)
    parts = [log_softmax([1.0, -40.0, 0.5]), log_softmax([0.0, 2.0])]
    assert float(value) == pytest.approx(sum(-x.mean() - np.log(len(x)) for x in parts), rel=1e-5)
    (a, b, c), (_, on) = (np.exp(x) - 1 / len(x) for x in parts)
    np.testing.assert_allclose(tape.gradient(value, parameters), [a, 0, b, c, on, 0, 0, 0], atol=1e-6)


@pytest.mark.parametrize(("options", "shares"), [({}, [1, 0.5, 0]), ({"target_entropy": 0.5}, [1, 1, 1])])
def test_vtrace_lets_its_entropy_bonus_and_barrier_fade(options, shares):
    agent = make_agent(BOX, THREE, learning_rate=0, normalize_observations=False, **options)
    step, batch = tf.function(agent.update, autograph=False), as_batch(agent, random_unroll(agent))
    terms = [step(batch, tf.constant(x), tf.constant([0, 0])).logs["losses/entropy"] for x in (0.0, 0.15, 0.6)]
    np.testing.assert_allclose(np.array(terms) / terms[0], shares, rtol=1e-5)


def test_an_entropy_cost_that_does_not_decay_holds_to_the_end(tmp_path):
    train(tmp_path, entropy_cost=0.01, entropy_fraction=None)
    assert RunFolder(tmp_path).read_metrics()[-1]["policy/entropy_cost"] == pytest.approx(0.01)
    with pytest.raises(UserError, match="its cost cannot decay"):
        train(tmp_path, target_entropy=0.5, entropy_fraction=0.5)


def test_one_hots_have_a_mean_square_of_one_unless_they_are_left_alone():
    def inputs(**options):
        policy = make_agent(spaces.MultiDiscrete([4, 9]), THREE, **options).policy
        return policy.preprocessor.transform([tf.constant([[1, 8]])])[0].numpy()[0, [1, 12]].tolist()

    assert inputs() == [2, 3]
    assert inputs(normalize_observations=False) == inputs(encoder=keras.layers.Dense(2)) == [1, 1]


def test_a_checkpoint_from_before_these_keeps_its_meaning(tmp_path, caplog, monkeypatch):
    lake = {"env": "FrozenLake-v1", "agent": "dqn"}
    train(tmp_path / "old", **lake, normalize_observations=False, normalize_values=False, exploration_temperature=0)
    expected, old = load_policy(tmp_path / "old").inspect(5)["q_values"], checkpoint(tmp_path / "old")
    added = tuple(f"policy/{name}/" for name in ("scale", "temperature", "preprocessor/amplified"))
    variables, best = (
        {k: x for k, x in arrays.items() if not k.startswith(added)} for arrays in (old.variables, old.best)
    )
    old.record["settings"]["normalize_observations"] = True
    folder = RunFolder(tmp_path / "old")
    folder.write_flags(folder.read_flags() | {"normalize_observations": "true", "normalize_values": "true"})
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 2)
        checkpoints.save(folder.checkpoints, checkpoints.Checkpoint(old.record, variables, best, {}))
    shutil.rmtree(tmp_path / "old/saved_model")

    export(tmp_path / "old", tmp_path / "exported")
    train(tmp_path / "new", **lake, init_checkpoint=tmp_path / "old", learning_rate=0, update_target_every_n_step=2)
    train(tmp_path / "old", **lake, total_environment_frames=400, learning_rate=0, update_target_every_n_step=2)
    assert "start fresh" not in caplog.text
    assert saved(tmp_path / "old")["policy/scale/targets/count"] > 0
    for name in ("exported", "new", "old"):
        np.testing.assert_allclose(load_policy(tmp_path / name).inspect(5)["q_values"], expected, rtol=1e-4)
