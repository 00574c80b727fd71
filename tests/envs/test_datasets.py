"""Recording datasets, reading them, and filling a replay buffer from them."""

import errno
import functools
import json
import os
import resource
import tracemalloc

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from seed_rl_lite.agents import TrainingError, UserError, load_policy
from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.evaluate import record
from seed_rl_lite.agents.policy import TrainedPolicy
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.columns import FromInfo, FromPolicy
from seed_rl_lite.envs.datasets import Dataset, source_of
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.evaluation import recording
from seed_rl_lite.evaluation.matches import player_of
from seed_rl_lite.evaluation.playing import PlayConfig
from seed_rl_lite.export.exporter import Exporter
from seed_rl_lite.feeds.datasets.rows import Rows
from seed_rl_lite.feeds.replay.feed import Replay
from seed_rl_lite.feeds.unroll import Layout
from tests.export.test_export import ACTIONS, OBSERVATIONS
from tests.harness import make_agent, saved, train, write_dataset
from tests.toy_envs import AnySpaces, Counter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


class Idle:
    """A policy that always takes action 0. Before each action, it calls `meanwhile`."""

    def __init__(self, meanwhile=lambda: None):
        self.meanwhile, self.manifest = meanwhile, {"spaces": ["any"]}

    def initial_state(self, count):
        return np.zeros((count, 0))

    def act_batch(self, observation, reward, state, *_):
        self.meanwhile()
        return {"action": np.zeros(len(reward), int)}, state


def recorded(name, episodes=2, share=False, policy=None, factory=None, **settings):
    source = make_source(RuntimeConfig(**settings), factory)
    return recording.record(
        player_of({"": policy or Idle()}, source), source, PlayConfig(num_episodes=episodes), name, share
    )


def edit_metadata(datasets, without=(), **changes):
    file = datasets / "toy-v0/data/metadata.json"
    file.write_text(json.dumps({k: x for k, x in (json.loads(file.read_text()) | changes).items() if k not in without}))


def test_record_writes_what_minari_reads_and_never_overwrites_or_leaves_half(tmp_path, datasets):
    train(tmp_path, "tests.toy_envs:Counter-v0", env_kwargs={"ending": "truncated"})
    flags = [f"--logdir={tmp_path}", "--num_episodes=25", "--sample", '--env_kwargs={"length": 4}']
    main(["record", *flags, "--share_env_kwargs", "--dataset=toys/counter-v0"])
    dataset = minari.load_dataset("toys/counter-v0")
    assert (dataset.total_episodes, dataset.total_steps, dataset.recover_environment().unwrapped.length) == (25, 100, 4)
    episode = dataset[24]
    assert episode.observations.ravel().tolist() == [0, 1, 2, 3, 4] and episode.rewards.tolist() == [1] * 4
    assert episode.truncations.tolist() == [False, False, False, True] and not episode.terminations.any()
    assert source_of(["toys/counter-v0"], RuntimeConfig()).make().unwrapped.length == 4
    for name, message in (("toys/counter-v0", "exists already"), ("../x-v0", "must be an id"), ("x", "must be an id")):
        with pytest.raises(UserError, match=message):
            record(tmp_path, name)

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        recorded("other/counter-v0", policy=Idle(interrupt), factory=Counter)
    assert [path.name for path in datasets.iterdir()] == ["toys"]


def test_a_dataset_holds_only_the_names_of_arguments_and_asks_for_their_values(datasets, caplog):
    limit = {"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 86421}}
    counter = "tests.toy_envs:Counter-v0"
    recorded("toy-v0", env_name=counter, env_kwargs={"ending": "s3cret"}, env_wrappers=json.dumps([limit, limit]))
    recorded("inside-v0", factory=lambda: gym.make(counter, ending="s3cret"))
    stored = b"".join(path.read_bytes() for path in datasets.rglob("*") if path.is_file())
    assert b"s3cret" not in stored and b"86421" not in stored

    asked = '{"ending": ..., "TimeLimit.max_episode_steps": ..., "TimeLimit2.max_episode_steps": ...}'
    assert not source_of(["toy-v0"], RuntimeConfig()).has_env and f"--env_kwargs='{asked}'" in caplog.text
    with pytest.raises(UserError, match=r"""pass them as --env_kwargs='\{"TimeLimit.max_episode_steps": """):
        source_of(["toy-v0"], RuntimeConfig(env_kwargs={"ending": "x"}))
    env = source_of(["toy-v0"], RuntimeConfig(env_kwargs=json.loads(asked.replace("...", "7")))).make()
    assert (env.unwrapped.ending, env._max_episode_steps, env.env._max_episode_steps) == (7, 7, 7)
    with pytest.raises(UserError, match="with the arguments ending: give their values"):
        source_of(["toy-v0"], RuntimeConfig(env_name=counter))
    source_of(["toy-v0"], RuntimeConfig(env_name=counter, env_kwargs={"ending": "truncated"}))
    assert "--env_name is made without the wrappers" in caplog.text


def test_a_datasets_action_repeats_reach_the_manifest_and_must_be_those_of_a_replay_agent(tmp_path):
    stack = json.dumps({"gymnasium.wrappers:FrameStackObservation": {"stack_size": 2}})
    recorded("toy-v0", env_name="CartPole-v1", num_action_repeats=2, env_wrappers=stack)
    manifest = load_policy(train(tmp_path / "bc", None, "bc").saved_model).manifest
    assert (manifest["env_name"], manifest["num_action_repeats"]) == ("CartPole-v1", 2)
    assert manifest["env_wrappers"][0]["name"].endswith("FrameStackObservation")
    with pytest.raises(UserError, match="pass --num_action_repeats=2"):
        train(tmp_path / "dqn", agent="dqn", dataset="toy-v0", env_wrappers=stack)


def test_minari_recovers_an_environment_that_has_only_the_arguments_of_a_public_id():
    recorded("toy-v0", env_name="FrozenLake8x8-v1")
    assert minari.load_dataset("toy-v0").recover_environment().observation_space.n == 64


class Wide(Counter):
    observation_space = spaces.Box(0, 255, (100_000,), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(100_000, np.uint8), {}

    def step(self, action):
        time, *rest = super().step(action)
        return np.full(100_000, time[0], np.uint8), *rest


def test_record_holds_only_a_few_long_episodes_in_memory():
    tracemalloc.start()
    recorded("toy-v0", 10, factory=lambda: Wide(60))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 6e6 and minari.load_dataset("toy-v0")[9].observations[:, -1].tolist() == list(range(61))


@pytest.mark.parametrize("env", [Counter, lambda: Wide(30)], ids=["in the dataset", "in an unfinished episode"])
def test_a_full_disk_ends_record_with_one_line_and_leaves_nothing(datasets, capfd, env):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000 if env is not Counter else 100_000, limits[1]))
    try:
        with pytest.raises(TrainingError) as failure:
            recorded("toy-v0", 40, factory=env)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(failure.value).startswith(f"writing {datasets / 'toy-v0'} failed ({os.strerror(errno.EFBIG)})")
    assert not list(datasets.iterdir()) and not capfd.readouterr().err


def test_record_removes_the_draft_of_a_killed_command_but_not_of_a_running_one(datasets):
    (datasets / ".recording-killed/toy-v0/data").mkdir(parents=True)
    recorded("toy-v0", policy=Idle(lambda: recording.new_dataset_path("beside-v0")), factory=Counter)
    assert [path.name for path in datasets.iterdir()] == ["toy-v0"] and Dataset("toy-v0").steps == 6


@pytest.mark.parametrize("key", [7, "a/b"])
def test_every_space_is_recorded_exactly_and_read_back(key):
    class Remembering(AnySpaces):
        def step(self, action):
            results = super().step(action)
            seen.append((action, results[0]))
            return results

    seen, both = [], (spaces.Dict({key: spaces.Tuple(OBSERVATIONS)}), spaces.Dict({key: spaces.Tuple(ACTIONS)}))
    source, policy = make_source(RuntimeConfig(), lambda: Remembering(*both)), make_agent(*both, cnn="small").policy
    live = Exporter(policy, {"spaces": []}).live([weight.value for weight in policy.weights], 0, TrainedPolicy)
    recording.record(player_of({"": live}, source), source, PlayConfig(num_episodes=1, sample=True, seed=1), "all-v0")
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
        (
            functools.partial(spoil, "episode_1/terminations", True),
            {"env": Counter, "agent": "dqn", "dataset": "toy-v0"},
            "episode 1 .* goes on after it terminates",
        ),
        (functools.partial(truncate, "main_data.hdf5"), {}, "toy-v0 is damaged: reading its first episodes"),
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


@pytest.mark.parametrize(("name", "more"), [("dqn", {"n_steps": 1}), ("r2d2", {"use_time_step": True, "burn_in": 1})])
@pytest.mark.parametrize("size", [400, 40])
def test_a_buffer_holds_all_of_one_long_episode_whatever_its_size(name, more, size):
    write_dataset("toy-v0", Counter(150), 1)
    settings = {"dataset": "toy-v0", "replay_buffer_size": size, "save_replay": True, **more}
    agent = make_agent(Counter.observation_space, Counter.action_space, name, **settings)
    feed = Replay(agent.config, agent.layout, np.random.default_rng(0))
    assert all(not feed.contents() for _ in feed.preload()) and feed.contents() and feed.buffer.steps_added == 150
    live = agent.layout.empty(8, 4)
    live.env[0], live.observation[0][..., 0] = range(4), 200 + np.arange(9)[:, None]
    feed.buffer.add(live)
    history, _, terminated, real = feed.buffer.sample(1000)[1].unroll
    times = history.observation[0][..., 0]
    old, now = real & (times[:, :-1] < 200), times[:, :-1]
    assert set(now[old]) == set(range(150)) and (np.diff(times, axis=1)[real] == 1).all()
    assert (terminated[old] == (now[old] == 149)).all()
    if name == "r2d2":
        assert (history.state[:, 0, :, -1] == now[:, 0])[old[:, 0]].all()


def one_episode(observation_space=Counter.observation_space, action_space=Counter.action_space, actions=(0, 0), **more):
    observations = np.zeros((3, *observation_space.shape), observation_space.dtype)
    episode = EpisodeBuffer(None, None, None, observations, np.array(actions), [0, 0], [0, 1], [0, 0], **more)
    minari.create_dataset_from_buffers(
        "toy-v0", [episode], observation_space=observation_space, action_space=action_space
    )


@pytest.mark.parametrize(
    ("recorded_in", "played_in", "fits"),
    [
        (spaces.Box(0, 1), spaces.Box(0, 255), False),
        (spaces.Box(-np.inf, np.inf), spaces.Box(0, 255), False),
        (spaces.Box(-1e-10, 1e-10), spaces.Box(-3e-10, 3e-10), False),
        (spaces.Box(1000, 1001), spaces.Box(1000, 1001.5), False),
        (spaces.Box(-np.pi, np.pi, dtype=np.float64), spaces.Box(-3.14, 3.14), True),
        (spaces.Box(0.1, np.finfo(np.float32).max), spaces.Box(0.1, np.inf, dtype=np.float64), True),
        (spaces.Box(0, 255, dtype=np.uint8), spaces.Box(0, 255), True),
    ],
)
def test_observation_bounds_may_differ_only_by_rounding(recorded_in, played_in, fits):
    one_episode(recorded_in)
    check = functools.partial(Dataset("toy-v0").check_fits, Spaces(played_in, Counter.action_space), "the task")
    if fits:
        assert check() is None
    else:
        with pytest.raises(UserError, match=r"the dataset toy-v0 has Box.*, but the task has Box"):
            check()


def test_a_wrapper_converts_an_environment_to_the_bounds_of_a_dataset():
    one_episode(spaces.Box(0, 1, (3,)), spaces.Box(-2, 2), [[0.0], [0.0]])
    with pytest.raises(UserError, match="--env_name and --env_wrappers"):
        source_of(["toy-v0"], RuntimeConfig(env_name="Pendulum-v1"))
    rescale = '{"gymnasium.wrappers:RescaleObservation": {"min_obs": 0, "max_obs": 1}}'
    assert source_of(["toy-v0"], RuntimeConfig(env_name="Pendulum-v1", env_wrappers=rescale)).has_env


def test_an_action_beyond_its_bounds_is_taken_only_if_the_environment_clips_it():
    class Unclipped(AnySpaces):
        def step(self, action):
            return action, 0, False, False, {}

    pendulum = gym.make("Pendulum-v1")
    both = pendulum.observation_space, pendulum.action_space
    one_episode(*both, actions=[[1.0], [-5.0]])
    assert Dataset("toy-v0", (), lambda: pendulum).episode(0, Spaces(*both)).action[0].min() == -5
    for dataset in (Dataset("toy-v0"), Dataset("toy-v0", (), lambda: Unclipped(*both))):
        with pytest.raises(UserError, match=r"episode 0 .* an action of -5, outside Box.*: clip or rescale"):
            dataset.episode(0, Spaces(*both))


def test_declared_columns_are_filled_from_the_infos():
    one_episode(infos={"all": np.arange(6).reshape(3, 2), "steps": [True, True], "text": ["a", "b", "c"]})
    policy = make_agent(Counter.observation_space, Counter.action_space, "dqn").policy

    def filled(column):
        rows = Rows(Layout(policy, {"own": column}), False)
        return rows.rollout(rows.of(Dataset("toy-v0"), 0)[None]).columns["own"][:, 0].tolist()

    assert filled(FromInfo("all", (2,), np.int32)) == [[0, 1], [2, 3], [4, 5]]
    assert filled(FromInfo("steps")) == [0, 1, 1] and filled(FromInfo("absent", default=7)) == [7] * 3
    for column, message in (
        (FromInfo("absent"), r"has no info\['absent'\] to fill its column: give the column a default"),
        (FromInfo("all"), r"shape \(3, 2\), but .* require \(3,\)"),
        (FromInfo("text"), r"has info\['text'\]"),
        (FromPolicy("features"), "cannot fill the columns own"),
    ):
        with pytest.raises(UserError, match=message):
            filled(column)


@pytest.mark.parametrize("place", ["env_name", "env_wrappers", "env_spec", "eval_env_spec", "wrapper", "opening"])
@pytest.mark.parametrize("inside", [False, True])
def test_code_that_a_dataset_names_is_not_run(tmp_path, datasets, monkeypatch, place, inside):
    write_dataset("toy-v0", gym.make("CartPole-v1"), 1, named=True)
    marker = tmp_path / "marker"
    (datasets / "toy-v0/theirs.py").write_text(f"import gymnasium, os\nos.mkdir({str(marker)!r})")
    monkeypatch.chdir(datasets / "toy-v0")
    name, kwargs = "theirs:Env" if inside else "os:mkdir", {"path": str(marker)}
    spec = {"id": "A-v0", "entry_point": name, "kwargs": kwargs}
    wrapped = json.loads(gym.spec("CartPole-v1").to_json())
    wrapped["additional_wrappers"] = [{"name": "A", "entry_point": name, "kwargs": kwargs}]
    changes = {
        "env_name": {"seed_rl_lite": {"env_name": name, "env_kwargs": kwargs}},
        "env_wrappers": {"seed_rl_lite": {"env_name": "CartPole-v1", "env_wrappers": name}},
        "wrapper": {"env_spec": wrapped},
        "opening": {"env_spec": spec | {"additional_wrappers": []}},
    }.get(place, {place: spec})
    edit_metadata(datasets, ["action_space"] * (place == "opening"), **{k: json.dumps(x) for k, x in changes.items()})
    with pytest.raises(UserError, match=f"names the code {name}, which is not run"):
        Dataset("toy-v0").environment(RuntimeConfig())
    assert not marker.exists()
    if place != "opening":
        assert source_of(["toy-v0"], RuntimeConfig(env_name="CartPole-v1")).has_env


def test_a_dataset_from_a_newer_minari_and_gymnasium_is_read_or_names_its_version(datasets):
    write_dataset("toy-v0", gym.make("CartPole-v1"), 1, named=True)
    spec = json.loads(gym.spec("CartPole-v1").to_json()) | {"novelty": 1}
    edit_metadata(datasets, minari_version="9.0.0", env_spec=json.dumps(spec))
    source = source_of(["toy-v0"], RuntimeConfig())
    assert source.has_env and len(Dataset("toy-v0").episode(0, source.spaces).reward) == Dataset("toy-v0").steps
    edit_metadata(datasets, data_format="novel")
    with pytest.raises(UserError, match=r"is from Minari 9\.0\.0, but .* install that version"):
        Dataset("toy-v0")


def test_a_dataset_of_an_earlier_release_gives_its_environment(datasets):
    write_dataset("toy-v0", Counter())
    own = {"env_name": "tests.toy_envs:Counter-v0", "env_kwargs": {"length": 9}, "env_wrappers": ""}
    own |= {"observation_keys": [], "num_action_repeats": 2, "vectorization": "auto"}
    edit_metadata(datasets, seed_rl_lite=json.dumps(own))
    source = source_of(["toy-v0"], RuntimeConfig())
    assert (source.make().unwrapped.length, source.repeats) == (9, 2)
