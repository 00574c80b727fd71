"""Users' environments as they come: unregistered, wrapped, with keys to leave out, and vectorised in other ways."""

import json

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import UserError, evaluate, load_policy
from seed_rl_lite.agents.cli import main
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.images import grid_layout
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.envs.spaces import Leaf
from seed_rl_lite.envs.steps import Steps
from tests.harness import make_agent, metrics, tiny_flags, train
from tests.toy_envs import AnySpaces, Counter, Reporting

LIMIT, CLIP = "gymnasium.wrappers:TimeLimit", "gymnasium.wrappers:ClipReward"
SAME_STEP = gym.vector.AutoresetMode.SAME_STEP


def same_step(num_envs):
    """Its members' episodes end at different times."""
    makers = [lambda i=i: Counter(i % 3 + 1, ["terminated", "truncated"][i % 2]) for i in range(num_envs)]
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=SAME_STEP)


def rows_of(source, size, steps, seed=0):
    group, rows = make_group(source, Steps.allocate(source, size), 0, (seed,)), []
    for move in (group.start, *[group.step] * steps):
        move()
        rows.append([x.copy() for x in (group.steps.observation[0], *group.steps[2:5])])
    group.close()
    return [np.stack(column, 1) for column in zip(*rows, strict=True)]


def test_wrappers_apply_in_order_to_an_unregistered_class_and_are_rebuilt_from_the_run_folder(tmp_path):
    wrappers = [{CLIP: {"max_reward": 0.5}}, {CLIP: {"min_reward": 0.75}}, {LIMIT: {"max_episode_steps": 2}}]
    flags = tiny_flags(tmp_path, env_name="tests.toy_envs:Counter", num_actors=1)
    main(["train", *flags, f"--env_wrappers={json.dumps(wrappers)}"])
    main(["train", f"--flagfile={tmp_path / 'flags.cfg'}", "--total_environment_frames=600"])
    assert metrics(tmp_path)[-1]["episode_return"] == evaluate(tmp_path)["mean_return"] == 2 * 0.75
    assert load_policy(tmp_path).manifest["env_wrappers"][2] == {"name": LIMIT, "kwargs": {"max_episode_steps": 2}}
    assert evaluate(tmp_path, env_kwargs={"length": 1}, num_episodes=2, per_episode=True)["returns"] == [0.75] * 2


@pytest.mark.parametrize(
    "typed",
    [
        '[["a:B", {"x": 1}], "c.d:E"]',
        "[{'a:B': {'x': 1}}, 'c.d.E']",
        '{"a:B": {"x": 1},\n "c.d:E": null}',
        [{"name": "a:B", "kwargs": {"x": 1}}, ("c.d:E", {})],
    ],
)
def test_wrappers_may_be_written_in_several_ways(typed):
    assert RuntimeConfig(env_wrappers=typed).env_wrappers == '[{"a:B": {"x": 1}}, "c.d:E"]'
    assert (
        RuntimeConfig(env_wrappers=" a:B, c:D,").env_wrappers == RuntimeConfig(env_wrappers=["a:B", "c:D"]).env_wrappers
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_wrappers": "TimeLimit"}, "--env_wrappers must be module:Class"),
        ({"env_wrappers": '[{"a:B": {"x": 1}'}, "--env_wrappers must be"),
        ({"env_wrappers": "gymnasium.wrappers:Nope"}, "names nothing"),
        ({"env_wrappers": LIMIT}, "TimeLimit of --env_wrappers failed with TypeError.*max_episode_steps"),
        ({"env_name": "tests.toy_envs:Nope"}, "module:callable"),
        ({"env_name": "tests.toy_envs:reporting_vector", "num_action_repeats": 2}, "cannot be repeated"),
        ({"observation_keys": "x"}, "needs a Dict"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        make_source(RuntimeConfig(**{"env_name": "CartPole-v1"} | settings))


def test_a_text_leaf_is_left_out_by_the_flag_that_its_refusal_names():
    both = spaces.Dict(image=spaces.Box(0, 9, (5, 5)), mission=spaces.Text(5), action_mask=spaces.MultiBinary(2))

    def source(keys):
        return make_source(RuntimeConfig(observation_keys=keys), lambda: AnySpaces(both, spaces.Discrete(2)))

    with pytest.raises(UserError, match="--observation_keys=image,action_mask"):
        source(())
    with pytest.raises(UserError, match="the keys are image, mission, action_mask"):
        source("img")
    assert [leaf.path for leaf in source("image").spaces.observation_leaves] == [("image",), ("action_mask",)]
    assert rows_of(source("image"), 2, 0)[0].shape == (2, 1, 5, 5)


@pytest.mark.parametrize(("flag", "terminal"), [("bootstrap", False), ("terminal", True)])
def test_a_time_limit_is_an_end_only_if_the_flag_says_so(flag, terminal):
    source = make_source(RuntimeConfig(time_limits=flag), lambda: Counter(2, "truncated"))
    _, _, terminated, done = rows_of(source, 1, 3)
    assert done[0].tolist() == [False, False, True, False] and terminated[0].tolist() == [False, False, terminal, False]


def test_same_step_autoreset_loses_no_first_and_no_final_observation():
    observed, rewards, terminated, done = rows_of(make_source(RuntimeConfig(), same_step), 4, 4)
    # Member 0 terminates at every step. Member 1 is cut at every second one.
    assert done.astype(int).tolist() == [[0, 1, 0, 1, 0], [1, 0, 1, 0, 1], [0, 0, 1, 1, 0], [1, 1, 0, 0, 1]]
    assert observed[..., 0].tolist() == [[0, 1, 0, 1, 0], [0, 0, 1, 0, 1], [0, 1, 2, 2, 0], [0, 0, 0, 1, 2]]
    assert rewards.tolist() == [[0, 1, 0, 1, 0], [0, 0, 1, 0, 1], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1]]
    assert terminated.sum(1).tolist() == [2, 2, 0, 0]


def test_same_step_autoreset_trains_and_reports_true_scores(tmp_path):
    def make(num_envs):
        return gym.vector.SyncVectorEnv([Reporting] * num_envs, autoreset_mode=SAME_STEP)

    train(tmp_path, make, "ppo", info_keys="level", num_epochs=1)
    last = metrics(tmp_path)[-1]
    assert last["episode_return"] == last["episode_length"] == last["info/level"] == pytest.approx(3, abs=0.1)
    assert sorted(evaluate(tmp_path, make, num_episodes=40, per_episode=True)["returns"]) == [2] * 20 + [4] * 20


def test_envpool_is_seeded_and_its_time_limits_bootstrap():
    import envpool

    for source in (
        make_source(RuntimeConfig(env_name="envpool:CartPole-v1", env_kwargs={"max_episode_steps": 3})),
        make_source(
            RuntimeConfig(), lambda num_envs: envpool.make("CartPole-v1", "gym", num_envs=num_envs, max_episode_steps=3)
        ),
    ):
        first, again, other = (rows_of(source, 2, 4, seed) for seed in (0, 0, 1))
        assert (first[0] == again[0]).all() and (first[0] != other[0]).all()
        assert [x[0].tolist() for x in first[1:]] == [[0, 1, 1, 1, 0], [0] * 5, [0, 0, 0, 1, 0]]
    with pytest.raises(UserError, match="would falsify"):
        make_source(RuntimeConfig(env_name="envpool:Pong-v5", env_kwargs={"reward_clip": True}))
    assert make_source(RuntimeConfig(env_name="envpool:Pong-v5")).own_repeats == 4


@pytest.mark.parametrize(
    ("shape", "layout"), [((7, 7, 3), (1, 7, 7, 3)), ((10, 10, 10), (1, 10, 10, 10)), ((20, 5, 5), (20, 5, 5, 1))]
)
def test_a_grid_is_convolved_and_standardised_by_channel(shape, layout):
    space = spaces.Box(0, 9, shape, np.uint8)
    assert grid_layout(RuntimeConfig(cnn="grid"), Leaf((), space)) == layout
    policy = make_agent(space, spaces.Discrete(2), cnn="grid").policy
    cells = np.random.default_rng(0).integers(9, size=(4, 2, *shape), dtype=np.uint8)
    policy.observe([tf.constant(cells)], tf.ones([4, 2], tf.bool))
    (inputs,) = policy.preprocessor.transform([tf.constant(cells)])
    assert inputs.shape == (8, *layout[1:3], layout[0] * layout[3])
    np.testing.assert_allclose(np.std(inputs, (0, 1, 2)), 1, atol=1e-3)
    assert policy.encoders[0].cnns[0].convs[0].kernel.shape == (3, 3, inputs.shape[-1], 16)
