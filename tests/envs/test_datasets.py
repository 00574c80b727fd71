"""Recording datasets, reading them, and filling a replay buffer from them."""

import functools

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.agents import UserError
from seed_rl_lite.agents.cli import main
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.datasets import Dataset, source_of
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.evaluation import recording
from seed_rl_lite.evaluation.playing import PlayConfig
from seed_rl_lite.export.exporter import Exporter
from seed_rl_lite.feeds.replay.feed import Replay
from tests.export.test_export import ACTIONS, OBSERVATIONS
from tests.harness import make_agent, saved, train, write_dataset
from tests.toy_envs import AnySpaces, Counter


def test_record_writes_what_minari_reads_and_never_overwrites_or_leaves_half(tmp_path, datasets, monkeypatch):
    train(tmp_path, "tests.toy_envs:Counter-v0", env_kwargs={"ending": "truncated"})
    record = ["record", f"--logdir={tmp_path}", "--num_episodes=25", "--sample", '--env_kwargs={"length": 4}']
    main([*record, "--dataset=toys/counter-v0"])
    dataset = minari.load_dataset("toys/counter-v0")
    assert (dataset.total_episodes, dataset.total_steps, dataset.recover_environment().unwrapped.length) == (25, 100, 4)
    episode = dataset[24]
    assert episode.observations.ravel().tolist() == [0, 1, 2, 3, 4] and episode.rewards.tolist() == [1] * 4
    assert episode.truncations.tolist() == [False, False, False, True] and not episode.terminations.any()
    assert source_of(["toys/counter-v0"], RuntimeConfig()).make().unwrapped.length == 4
    for name, message in (("toys/counter-v0", "exists already"), ("../x-v0", "must be an id"), ("x", "must be an id")):
        with pytest.raises(UserError, match=message):
            record(tmp_path, name)

    def interrupted(self, buffer):
        raise KeyboardInterrupt

    monkeypatch.setattr(minari.MinariDataset, "update_dataset_from_buffer", interrupted)
    with pytest.raises(KeyboardInterrupt):
        record(tmp_path, "other/counter-v0")
    assert [path.name for path in datasets.iterdir()] == ["toys"]


@pytest.mark.parametrize("key", [7, "a/b"])
def test_every_space_is_recorded_exactly_and_read_back(key):
    class Remembering(AnySpaces):
        def step(self, action):
            results = super().step(action)
            seen.append((action, results[0]))
            return results

    seen, both = [], (spaces.Dict({key: spaces.Tuple(OBSERVATIONS)}), spaces.Dict({key: spaces.Tuple(ACTIONS)}))
    source, policy = make_source(RuntimeConfig(), lambda: Remembering(*both)), make_agent(*both, cnn="small").policy
    live = Exporter(policy, {"spaces": []}).live([weight.value for weight in policy.weights], 0)
    recording.record(live, source, PlayConfig(num_episodes=1, sample=True, seed=1), "all-v0")
    Dataset("all-v0").check_fits(source.spaces, "the environment")
    episode = Dataset("all-v0").episode(0, source.spaces)
    for leaf, rows in zip(source.spaces.action_leaves, episode.action, strict=True):
        np.testing.assert_array_equal(rows, [leaf.pick(action) for action, _ in seen])
    for leaf, rows in zip(source.spaces.observation_leaves, episode.observation, strict=True):
        np.testing.assert_array_equal(rows[1:], [leaf.pick(observation) for _, observation in seen])


def spoil(path, value, datasets):
    with h5py.File(datasets / "toy-v0/data/main_data.hdf5", "a") as file:
        file[path][1] = value


def truncate(name, datasets):
    file = datasets / "toy-v0/data" / name
    file.write_bytes(file.read_bytes()[:100])


@pytest.mark.parametrize(
    ("damage", "settings", "message"),
    [
        (None, {"dataset": "toys-v0"}, r"no local dataset toys-v0 \(there are: empty-v0, toy-v0\).*minari download"),
        (None, {"dataset": "empty-v0"}, "the dataset empty-v0 is empty"),
        (None, {"env": "CartPole-v1"}, r"as its observation, the dataset toy-v0 has Box.*\(1,\).*CartPole-v1 has Box"),
        (None, {"env": "CartPole-v1", "agent": "dqn", "dataset": "toy-v0"}, "but the environment has Box"),
        (functools.partial(spoil, "episode_2/observations", np.nan), {}, "episode 2 .* NaN or infinite observation"),
        (functools.partial(spoil, "episode_3/rewards", np.inf), {}, "episode 3 .* NaN or infinite reward, at step 1"),
        (functools.partial(spoil, "episode_0/actions", 2), {}, r"an action outside its space Discrete\(2\)"),
        (functools.partial(truncate, "main_data.hdf5"), {}, "toy-v0 is damaged: reading episode 0"),
        (functools.partial(truncate, "metadata.json"), {}, "toy-v0 is damaged: reading its description"),
    ],
)
def test_a_dataset_that_cannot_be_used_gets_one_line(tmp_path, datasets, damage, settings, message):
    write_dataset("toy-v0", Counter())
    write_dataset("empty-v0", Counter(), episodes=0)
    if damage:
        damage(datasets)
    with pytest.raises(UserError, match=message) as raised:
        train(tmp_path, **{"env": None, "agent": "bc"} | settings)
    assert "\n" not in str(raised.value)


def test_a_demonstration_may_not_take_a_masked_action():
    env = Counter()
    env.observation_space, env.time = spaces.Dict(action_mask=spaces.MultiBinary(2)), np.zeros(1)
    write_dataset("toy-v0", gym.wrappers.TransformObservation(env, lambda _: {"action_mask": [1, 0]}, None), 1, bool)
    with pytest.raises(UserError, match="takes an action that its action_mask forbids"):
        Dataset("toy-v0").episode(0, Dataset("toy-v0").spaces)


@pytest.mark.parametrize(("name", "more"), [("dqn", {"n_steps": 1}), ("r2d2", {"use_time_step": True, "burn_in": 1})])
def test_a_dataset_fills_a_replay_buffer_with_its_own_transitions_and_no_others(name, more):
    write_dataset("toy-v0", Counter(11), 6, act=lambda x: int(x[0]) % 2)
    agent = make_agent(Counter.observation_space, Counter.action_space, name, dataset="toy-v0", **more)
    feed = Replay(agent.config, agent.layout, np.random.default_rng(0))
    assert sum(unroll.real.sum() for unroll in feed.preload()) == feed.buffer.steps_added == 6 * 11
    live = agent.layout.empty(8, 4)
    live.env[0], live.observation[0][..., 0] = range(4), 100 + np.arange(9)[:, None]
    feed.buffer.add(live)
    history, rewards, terminated, real = feed.buffer.sample(200)[1].unroll
    times = history.observation[0][..., 0]
    assert (np.diff(times, axis=1)[real] == 1).all()
    old, now = real & (times[:, :-1] < 100), times[:, :-1]
    assert set(now[old]) == set(range(11)) and (rewards[old] == 1).all()
    assert (terminated[old] == (now[old] == 10)).all() and (history.action[:, :-1, :, 0][old] == now[old] % 2).all()
    if name == "r2d2":
        assert (history.state[:, 0, :, -1] == now[:, 0])[old[:, 0]].all()


@pytest.mark.no_export
def test_a_replay_agent_learns_from_its_dataset_at_once(tmp_path):
    write_dataset("toy-v0", Counter(50), 4)
    steps = train(
        tmp_path, Counter, "dqn", dataset="toy-v0", replay_buffer_min_size=200, total_environment_frames=64
    ).steps
    assert saved(tmp_path)["descent/steps"] > 0
    assert saved(tmp_path)["policy/preprocessor/moments/0/count"] == 200 + steps
