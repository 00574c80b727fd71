import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

from seed_rl_lite.agents import UserError, load_policy
from seed_rl_lite.agents.feudal.feed import Overlapping
from seed_rl_lite.agents.feudal.loss import directions_taken, goal_rewards, transition_loss
from seed_rl_lite.agents.parts.policy_gradient.network import behaviour
from seed_rl_lite.named_state import storage, trainable
from seed_rl_lite.networks.policy import Observation
from tests.harness import BOX, flat, make_agent, metrics, random_unroll, resolved, tiny_config, train, update
from tests.toy_envs import Counter, Reach


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("horizon", [1, 4])
def test_the_managers_loss_and_the_workers_reward_stay_within_episodes(horizon):
    rng, length = np.random.default_rng(0), 9
    latents, goals = rng.normal(size=(2, horizon + length + 1, 5, 3)).astype(np.float32)
    goals, done = unit(goals), rng.random(latents.shape[:2]) < 0.2
    advantages, real = rng.normal(size=(length, 5)).astype(np.float32), ~done[:length]
    directions = directions_taken(tf.constant(latents), tf.constant(done), horizon)
    rewards = goal_rewards(tf.constant(latents), tf.constant(goals), tf.constant(done), horizon).numpy()
    terms = []
    for t, b in np.argwhere(real):
        end = next(row for row in range(t + 1, t + horizon + 1) if done[row, b] or row == t + horizon)
        terms.append(advantages[t, b] * unit(latents[end, b] - latents[t, b]) @ goals[t, b])
    loss = transition_loss(goals[:length], directions, advantages, tf.constant(real))
    assert float(loss) == pytest.approx(-np.mean(terms), abs=1e-5)
    for t, b in np.argwhere(~done[horizon:-1]):
        after = t + horizon + 1
        rows = [row for row in range(after - horizon, after) if not done[row:after, b].any()]
        cosines = [unit(latents[after, b] - latents[row, b]) @ goals[row, b] for row in rows]
        assert rewards[t, b] == pytest.approx(np.mean(cosines), abs=1e-5)


def test_the_managers_lstm_is_dilated():
    """An observation reaches one of its three states at once, and that state again every third step."""
    policy = make_agent(BOX, BOX, "feudal").policy
    states, changed = tf.zeros([2, policy.state_size]), []
    for step in range(7):
        states = policy.step(Observation([tf.constant([[1.0] * 3, [1.0 - (step == 0)] * 3])], None), states).state
        newest = states[:, 16 + 2 * 8 : 16 + 3 * 8].numpy()
        changed.append(bool((newest[0] != newest[1]).any()))
    assert changed == [True, False, False] * 2 + [True]


def test_no_gradient_passes_from_the_worker_to_the_goals():
    agent = make_agent(BOX, BOX, "feudal")
    (core,), unroll = agent.policy.cores, random_unroll(agent)
    managers = [storage(x) for x in trainable([core.to_latent, core.manager, core.to_goal]).values()]
    with tf.GradientTape(persistent=True) as tape:
        outputs = agent.policy.evaluate(unroll.history)
        workers = tf.reduce_sum(outputs.parameters) + tf.reduce_sum(outputs.values + outputs.value_features[..., -1])
        goals = agent.policy.core_output(outputs.features).goal[..., 0]
    assert not flat(tape.gradient(workers, managers, unconnected_gradients="zero")).any()
    assert all(x.numpy().any() for x in tape.gradient(goals, managers))


@pytest.mark.no_export
@pytest.mark.parametrize("horizon", [3, 11])
def test_batches_overlap_so_that_the_learner_sees_what_acted_and_each_step_once(tmp_path, monkeypatch, horizon):
    seen, batches = [], Overlapping.batches

    def spy(self, *arguments):
        for batch in batches(self, *arguments):
            seen.append((self.layout.policy, tf.nest.map_structure(tf.constant, batch)))
            yield batch

    monkeypatch.setattr(Overlapping, "batches", spy)
    frozen = {"learning_rate": 0, "normalize_observations": False, "use_last_action": True, "horizon": horizon}
    steps = train(tmp_path, Counter, "feudal", env_kwargs={"length": 13}, env_batch_size=2, **frozen).steps
    for policy, unroll in seen:
        real, times = unroll.real.numpy(), unroll.history.observation[0].numpy()[..., 0]
        np.testing.assert_allclose(policy.parameters(unroll.now)[0][real], behaviour(unroll)[real], atol=1e-7)
        assert (np.diff(times, axis=0)[real] == 1).all()
    for_worker, for_manager = (
        sum(x.real.numpy()[rows].sum() for _, x in seen) for rows in (np.s_[horizon:], np.s_[:8])
    )
    assert for_worker == steps == for_manager + seen[-1][1].real.numpy()[8:].sum()


def test_two_devices_take_the_step_that_one_does():
    results = []
    for device in ("cpu:0", "cpu:0,cpu:1"):
        agent = make_agent(BOX, BOX, "feudal", device=device)
        update(agent, random_unroll(agent))
        results.append(flat(agent.descent.members()["momentum"]))
    np.testing.assert_allclose(*results, atol=1e-6)


class Drift(gym.Wrapper):
    """Nothing is paid, so the worker has only its goals to go by."""

    def __init__(self):
        super().__init__(Reach())

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0.0, *rest


def test_the_worker_follows_goals(tmp_path):
    sizes = {"num_envs": 32, "batch_size": 32, "mlp_sizes": (16,), "core_size": 16, "goal_size": 2, "goal_weight": 1}
    train(tmp_path, Drift, "feudal", total_environment_frames=25_000, learning_rate=0.005, deterministic=True, **sizes)
    cosines = [row["worker/cosine"] for row in metrics(tmp_path) if "worker/cosine" in row]
    assert abs(cosines[0]) < 0.1 and cosines[-1] > 0.3
    policy, observation = load_policy(tmp_path), Drift().reset(seed=0)[0]
    goals, state = np.float32([[1, 0], [0, 1], [-1, 0], [0, -1]]), policy.initial_state(4)
    inputs = {f"observation_{key}": np.stack([x] * 4) for key, x in observation.items()}
    for _ in range(5):  # The worker's own output starts near 0, whatever the goal.
        state[:, -6:] = np.tile(goals, 3)  # The state ends in the recent goals.
        outputs, state = policy.act_batch(inputs, np.zeros(4), state, sample=False)
    assert np.abs(outputs["action"][:2] - outputs["action"][2:]).max() > 0.3


@pytest.mark.parametrize("settings", [{"core": "none"}, {"towers": "separate"}])
def test_a_network_that_it_cannot_have_is_refused(settings):
    with pytest.raises(UserError, match="feudal's"):
        resolved(tiny_config("feudal", **settings))
