"""An environment that breaks Gymnasium's contract gets one line, and one that keeps it works."""

import functools
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.agents import TrainingError, UserError, evaluate, load_policy
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.evaluation.video import _rgb
from seed_rl_lite.export.manifest import read_manifest
from tests.harness import ROOT, metrics, train
from tests.toy_envs import AnySpaces, Counter, Leased

BYTES, FLOATS = spaces.Box(0, 255, (2,), np.uint8), spaces.Box(0, 1, (2,))


class Unseeded:
    def reset(self):
        return [0]


def started(source, size=1):
    group = make_group(source, Steps.allocate(source, size), 0, (0,))
    group.start()
    return group


def after_a_step(space, *result):
    """Of two environments that begin well. `result` replaces the first values that `step` returns."""

    def make():
        env = AnySpaces(space, spaces.Discrete(2))
        env.step = lambda action: (*result, *(None, 1.0, False, False, {})[len(result) :])
        return env

    group = started(make_source(RuntimeConfig(), make), 2)
    group.step()
    return group.steps


@pytest.mark.parametrize(
    ("space", "result", "message"),
    [
        (BYTES, [np.float32([0.5, 1])], "0.5 in the observation, which its dtype uint8 cannot hold"),
        (BYTES, [np.int64([1, 256])], "256 in the observation"),
        (BYTES, [[-1, 0]], "-1 in the observation"),
        (spaces.Discrete(3), [1.5], "1.5 in the observation"),
        (spaces.Discrete(3), [2**70], "in the observation"),
        (FLOATS, [np.float32([1])], r"of shape \(1,\), not \(2,\)"),
        (FLOATS, [np.float64([1e300, 0])], "a NaN or infinite observation"),
        (FLOATS, [None], "the observation None"),
        (FLOATS, [["1", "0"]], "return numbers"),
        (FLOATS, [[[1], [1, 2]]], "return numbers"),
        (spaces.Dict(a=FLOATS), [{"b": [0, 0]}], "which lacks a"),
        (FLOATS, [[0, 0], None], "the reward None"),
        (FLOATS, [[0, 0], np.ones(2)], r"the reward .* of shape \(2,\)"),
        (FLOATS, [[0, 0], 1.0, np.ones(2, bool)], "for terminated or truncated"),
        (FLOATS, [[0, 0], 1.0, False, {}], "{} for terminated or truncated"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_value_that_would_be_altered_is_named_at_any_step(space, result, message):
    with pytest.raises(TrainingError, match=f"^environment 0 of the environment returned .*{message}"):
        after_a_step(space, *result)


@pytest.mark.parametrize(
    ("space", "result", "stored"),
    [
        (BYTES, [np.float64([3, 255])], [3, 255]),
        (FLOATS, [[[True], [0.5]], np.float32([1]), np.zeros(1), None, None], [1, 0.5]),
        (spaces.Discrete(3), [np.float32([2])], 2),
    ],
)
def test_a_lossless_cast_is_fine(space, result, stored):
    steps = after_a_step(space, *result)
    assert (steps.observation[0].tolist(), steps.reward.tolist(), steps.done.any()) == ([stored] * 2, [1, 1], False)


def test_a_vector_environment_is_held_to_the_same():
    group = started(make_source(RuntimeConfig(env_name="CartPole-v1")), 3)
    group.envs[0].step = lambda actions: (np.zeros((3, 4)), 1.0, np.zeros(3), np.zeros(3), {})
    with pytest.raises(TrainingError, match=r"vector version of CartPole-v1 returned the rewards 1.0 of shape \(\)"):
        group.step()


def test_the_old_api_is_named_under_a_users_wrapper_too():
    class Mine(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, info = [0], 1.0, True, {}
            return observation, reward, terminated, truncated, info

    with pytest.raises(TrainingError, match="does not follow Gymnasium's API"):
        started(make_source(RuntimeConfig(), lambda: Mine(Counter()))).step()


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: gym.wrappers.TimeLimit(env, 9)], ids=["bare", "wrapped"])
@pytest.mark.parametrize(
    "old",
    [
        {"step": lambda action: ([0], 1.0, True, {})},
        {"step": lambda action: None},
        {"reset": lambda seed=None, options=None: np.zeros(2)},
        {"reset": Unseeded().reset},
    ],
)
def test_the_old_api_is_named(old, wrap):
    env = Counter()
    vars(env).update(old)
    with pytest.raises(TrainingError, match=r"environment 0 of .* must return \(observation, info\)"):
        started(make_source(RuntimeConfig(), lambda: wrap(env))).step()


def test_one_shared_object_is_refused_in_one_line_and_not_retried(tmp_path, caplog):
    env = Counter()
    with pytest.raises(TrainingError, match=r"^making the environment gave the same Counter object twice[^\n]*$"):
        train(tmp_path, lambda: gym.wrappers.TimeLimit(env, 9), num_actors=1, env_batch_size=1)
    assert not caplog.text


def test_keys_whose_names_would_collide_get_distinct_ones(tmp_path):
    keys = [("T", FLOATS), ("t", BYTES), ("t_2", FLOATS), ("θ", FLOATS), ("ω", BYTES)]
    env = functools.partial(AnySpaces, spaces.Dict(keys), spaces.Dict([("θ", FLOATS), ("ω", spaces.Discrete(2))]))
    model = train(tmp_path, env).saved_model
    assert "'t': 'observation_t_3', 't_2': 'observation_t_2'" in read_manifest(model)["observation"]
    assert env().action_space.contains(load_policy(model).act(env().reset()[0]))
    assert evaluate(tmp_path, env)["episodes"] == 10


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ([0, 1], {(1, a, b) for a in (0, 1) for b in (0, 1)}),
        ([0, 1, 0, 1], {(1, 0, 0), (1, 0, 1)}),
        ([1, 0, 0, 1, 1, 1], {(0, 1, 0), (0, 1, 1)}),
    ],
)
def test_a_mask_covers_multibinary_actions_with_one_entry_a_switch_or_two(tmp_path, mask, expected):
    taken = set()

    class Switches(gym.Env):
        observation_space = spaces.Dict(action_mask=spaces.MultiBinary(len(mask)))
        action_space = spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)])

        def reset(self, *, seed=None, options=None):
            return {"action_mask": mask}, {}

        def step(self, action):
            taken.add((action[0], *action[1].tolist()))
            return {"action_mask": mask}, float(action[1].sum()), True, False, {}

    train(tmp_path, Switches)
    evaluate(tmp_path, Switches, sample=True)
    assert taken == expected and metrics(tmp_path)[-1]["skipped_updates"] == 0


@pytest.mark.no_export
@pytest.mark.parametrize("hangs", [False, True])
def test_every_environment_closes_and_only_a_hung_one_is_given_up(tmp_path, caplog, hangs):
    env = functools.partial(Leased, tmp_path, 0.4, tmp_path / "hung" if hangs else None)
    train(
        tmp_path, env, num_envs=8, num_actors=1, actor_timeout_secs=20 if not hangs else 6, total_environment_frames=1
    )
    assert len(list(tmp_path.glob("lease-*"))) == caplog.text.count("hung as the run ended") == hangs


def test_a_factory_may_use_what_its_script_registered_or_imported(tmp_path):
    script = """
import ale_py, gymnasium as gym
from tests.harness import train
from tests.toy_envs import Counter
class Mine(Counter): pass
gym.register("Mine-v0", Mine, kwargs={"length": 6})
def make():
    gym.spec("ALE/Pong-v5")
    return gym.make("Mine-v0")
print(train(LOGDIR, make, num_actors=1, max_actor_restarts=0).episode_return)
"""
    result = subprocess.run(
        [sys.executable, "-c", f"LOGDIR = {str(tmp_path)!r}{script}"], capture_output=True, text=True, cwd=ROOT
    )
    assert result.stdout.split() == ["6.0"], result.stderr


@pytest.mark.parametrize(("limit", "length"), [(None, 3), (-1, 5), (2, 2)])
def test_max_episode_steps_means_what_it_does_to_gymnasium(limit, length):
    def make_vector(num_envs, length, max_episode_steps):
        return gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Counter(length), max_episode_steps)] * num_envs)

    gym.registry.pop("Limited-v0", None)
    gym.register("Limited-v0", Counter, vector_entry_point=make_vector, max_episode_steps=3, kwargs={"length": 5})
    group = started(make_source(RuntimeConfig(env_name="Limited-v0", env_kwargs={"max_episode_steps": limit})))
    while not group.steps.done[0]:
        group.step()
    assert group.steps.observation[0].item() == length


@pytest.mark.parametrize(
    ("name", "settings", "frames", "shape"),
    [
        ("ALE/Pong-v5", {}, 4, (4, 84, 84)),
        ("ALE/Pong-v5", {"num_action_repeats": 4, "vectorization": "python"}, 4, (210, 160, 3)),
        ("ALE/Pong-v5", {"num_action_repeats": 4, "env_kwargs": {"frameskip": 1}}, 1, (4, 84, 84)),
        ("Pong-v4", {"num_action_repeats": 4}, 4, (4, 84, 84)),
        ("PongNoFrameskip-v4", {"num_action_repeats": 3}, 3, (4, 84, 84)),
        ("Pong-v4", {"env_kwargs": {"obs_type": "ram"}}, 4, (128,)),
    ],
)
def test_atari_frames_are_counted_as_the_emulator_counts_them(name, settings, frames, shape):
    source = make_source(RuntimeConfig(env_name=name, **settings))
    env = started(source).envs[0]
    action = np.zeros(1, np.int64) if source.make_vector else 0
    counts = [np.sum(env.step(action)[-1]["episode_frame_number"]) for _ in range(11)]
    assert (counts[-1] - counts[0]) / 10 == source.repeats * source.own_repeats == frames
    assert source.spaces.observation.shape == shape


@pytest.mark.parametrize(("skip", "asked", "counted"), [(4, 4, (1, 4)), (4, 1, (1, 4)), (1, 4, (4, 1)), (2, 4, (2, 2))])
def test_the_skip_of_an_atari_factory_does_not_multiply(skip, asked, counted):
    source = make_source(
        RuntimeConfig(num_action_repeats=asked), lambda: gym.make("ale_py:ALE/Pong-v5", frameskip=skip)
    )
    assert (source.repeats, source.own_repeats) == counted


def test_atari_frames_are_true_without_the_preset_and_an_old_run_keeps_its_screen(tmp_path):
    train(tmp_path, "ALE/Pong-v5", cnn="small", num_envs=1, batch_size=1, total_environment_frames=60)
    assert (metrics(tmp_path)[-1]["steps"], metrics(tmp_path)[-1]["frames"]) == (16, 64)
    assert make_source(RuntimeConfig(env_name="Pong-v4", atari_mode="as_registered")).spaces.observation.shape == (
        210,
        160,
        3,
    )
    with pytest.raises(UserError, match=r"life_loss_info .* would falsify"):
        make_source(RuntimeConfig(env_name="Pong-v4", env_kwargs={"life_loss_info": True}))


@pytest.mark.parametrize(
    ("pixel", "expected"),
    [([255, 0, 51], [255, 0, 51]), ([1.0, 0, 0.2], [255, 0, 51]), ([255.0, 0, 51, 9], [255, 0, 51]), (7, [7, 7, 7])],
)
def test_video_frames_are_converted(pixel, expected):
    frame = _rgb(np.array([[pixel] * 5] * 6), "it")
    np.testing.assert_array_equal(frame, np.full((6, 5, 3), expected, np.uint8), strict=True)


@pytest.mark.parametrize("frame", [None, np.zeros((3, 8, 8)), np.full((8, 8, 3), 256), np.full((8, 8, 3), np.nan)])
def test_other_video_frames_are_refused(frame):
    with pytest.raises(UserError, match="--video needs"):
        _rgb(frame, "it")
