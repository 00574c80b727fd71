import dataclasses
import types

import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.agents import UserError
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.feeds.replay.buffer import Buffer
from seed_rl_lite.feeds.replay.feed import Replay
from seed_rl_lite.feeds.replay.sum_tree import SumTree
from seed_rl_lite.feeds.sizes import sizes_of
from seed_rl_lite.feeds.unroll import Layout
from tests.agents.test_extending import Linear
from tests.harness import make_agent, metrics, resolved, saved, tiny_config, train
from tests.toy_envs import Counter


def filled_replay(agent, rounds, observation_space=None, **settings):
    """Each row observes 1000 x its environment + its time, and every fifth row ends an episode."""
    built = make_agent(
        observation_space or spaces.Box(0, np.inf, (1,)),
        spaces.Discrete(2),
        agent,
        num_envs=2,
        unroll_length=4,
        **settings,
    )
    replay, clocks = Buffer(sizes_of(built.config), built.layout.empty(1, 1), np.random.default_rng(0)), [0, 0]
    for envs in rounds:
        batch = built.layout.empty(4, 2)
        for column, env in enumerate(envs):
            times = clocks[env] + np.arange(5)
            batch.observation[0][:, column].T[...] = 1000 * env + times
            batch.done[:, column], batch.env[0, column], batch.state[0, column] = (
                times % 5 == 4,
                env,
                times[0],
            )
            clocks[env] += 4
        replay.add(batch)
    return replay


def test_sampling_frequencies_follow_the_priorities():
    tree, rng = SumTree(5000), np.random.default_rng(0)
    indices, priorities = np.array([0, 17, 255, 256, 4999]), np.array([1.0, 2, 3, 4, 10])
    tree.set(np.arange(5000), 7.0)
    tree.set(np.arange(5000), 0.0)
    tree.set(indices, priorities)
    counts = np.bincount(tree.sample(100_000, rng), minlength=5000)
    assert counts[indices].sum() == 100_000
    np.testing.assert_allclose(counts[indices] / 100_000, priorities / 20, atol=0.005)


@pytest.mark.parametrize("rounds", [[(0, 0)] * 2 + [(0, 1)], [(0, 1), (0, 0)] * 6], ids=["filling", "wrapped"])
def test_without_priorities_every_transition_is_equally_likely(rounds):
    replay = filled_replay("dqn", rounds, replay_buffer_size=64, n_steps=1, priority_exponent=0, batch_size=100)
    items, counts = np.unique(replay.sample(1000)[0], return_counts=True)
    np.testing.assert_array_equal(items, np.flatnonzero(replay._tree.leaves))
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.1)


def test_transitions_are_consecutive_recent_and_never_start_on_filler():
    replay = filled_replay("dqn", [(0, 1), (0, 0), (1, 0)] * 4, replay_buffer_size=40, n_steps=3)
    rows = replay.sample(500)[1].unroll.history.observation[0][..., 0]
    assert (np.diff(rows, axis=1) == 1).all()
    # The environments have reached times 64 and 32, and each keeps its last 20 rows.
    expected = [t for t in (*range(45, 62), *range(1013, 1030)) if t % 5 != 4]
    assert sorted(set(rows[:, 0].ravel())) == expected


def test_sequences_start_where_their_state_was_stored():
    history = filled_replay("r2d2", [(0, 1)] * 12, replay_buffer_size=48, burn_in=3).sample(100)[1].unroll.history
    rows = history.observation[0][..., 0] % 1000
    assert rows.shape[1] == 3 + 4 + 1
    assert (np.diff(rows, axis=1) == 1).all()
    assert set(rows[:, 0].ravel()) == {28, 32, 36, 40}
    np.testing.assert_array_equal(history.state[:, 0, :, 0], rows[:, 0])


def test_importance_weights_undo_the_priorities():
    replay = filled_replay(
        "dqn", [(0, 1)], n_steps=4, priority_exponent=0.5, importance_sampling_exponent=1.0, batch_size=4000
    )
    often, seldom = np.unique(replay.sample(1)[0])
    replay.reprioritize(np.array([often, seldom]), np.array([16.0, 1.0]))
    items, samples = replay.sample(1)
    assert (items == often).mean() == pytest.approx(0.8, abs=0.02)
    np.testing.assert_allclose(samples.weights[:, 0], np.where(items == often, 0.25, 1), rtol=1e-5)


def test_an_image_is_stored_once_as_bytes():
    replay = filled_replay("dqn", [], spaces.Box(0, 255, (4, 20, 20), np.uint8), replay_buffer_size=1000)
    assert 1000 * 1600 <= sum(array.nbytes for array in replay._arrays) < 1.02 * 1000 * 1600


@pytest.mark.no_export
def test_updates_per_step_hold_and_a_buffer_that_was_not_saved_refills_first(tmp_path):
    def updates():
        return saved(tmp_path)["descent/steps"]

    settings = {"agent": "dqn", "num_actors": 2, "updates_per_step": 0.25, "replay_buffer_min_size": 200}
    settings["save_replay"] = False
    steps = train(tmp_path, total_environment_frames=1000, **settings).steps
    before = updates()
    assert before == pytest.approx(0.25 * (steps - 200), abs=8)  # One batch of 32 steps earns 8.
    train(tmp_path, total_environment_frames=steps + 100, **settings)
    assert metrics(tmp_path)[-1]["steps"] > steps
    assert updates() == before


def test_a_policy_with_a_memory_of_its_own_gets_its_stored_states_whatever_the_flags_say():
    config, both = resolved(tiny_config("dqn")), Spaces(Counter.observation_space, Counter.action_space)
    (policy := Linear(types.SimpleNamespace(spaces=both))).build()
    layout, rng = Layout(policy, {}), np.random.default_rng(0)
    buffer, rollout = Replay(config, layout, rng).buffer, layout.empty(8, 4)
    rollout.env[0], rollout.state[:] = np.arange(4), 7
    buffer.add(rollout)
    assert (buffer.sample(2)[1].unroll.history.state == 7).all()
    with pytest.raises(UserError, match="cannot relabel a stored recurrent state"):
        Replay(dataclasses.replace(config, hindsight_ratio=0.5), layout, rng)
