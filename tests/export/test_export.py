import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import catalog, evaluate, load_policy
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.export.converters import CONVERTERS
from seed_rl_lite.networks.policy import Observation
from tests.harness import ROOT, checkpoint, make_state, metrics, saved, tiny_config, train
from tests.toy_envs import AnySpaces

LARGEST = np.finfo(np.float32).max
ACTIONS = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 5]),
    spaces.MultiDiscrete([[2], [2]]),
    spaces.MultiBinary(3),
    spaces.Box(-2, 3, (2, 2)),
    spaces.Box(0, 1, (), np.float64),
    spaces.Box(-3, 4, (2,), np.int32),
    spaces.Box(np.float32([-np.inf, 1, -LARGEST, 2]), np.float32([np.inf, np.inf, LARGEST, 2])),
]
OBSERVATIONS = [
    *ACTIONS[:7],
    spaces.Discrete(19, start=2),
    spaces.Box(0, 1, (3,), np.float16),
    spaces.Box(0, 1, (2,), bool),
    spaces.Box(0, 255, (16, 18, 3), np.uint8),
    spaces.Box(0, 255, (2, 40, 40), np.uint8),
]


def random_space(rng, leaves, depth=2):
    kind = rng.integers(3) if depth else 0
    if kind == 0:
        return leaves[rng.integers(len(leaves))]
    children = [random_space(rng, leaves, depth - 1) for _ in range(rng.integers(1, 4))]
    return (
        spaces.Tuple(children)
        if kind == 1
        else spaces.Dict(list(zip(["z", "Goal pos", "a-1"], children, strict=False)))
    )


def assert_export_equals_live_policy(
    logdir, observation_space, action_space, agent="vtrace", kind=AnySpaces, **settings
):
    """Training and evaluating also prove each action to be in its space, since `AnySpaces` checks them."""
    env, both = (
        functools.partial(kind, observation_space, action_space),
        Spaces(observation_space, action_space),
    )
    exported = load_policy(
        train(logdir, env, agent, total_environment_frames=100, learning_rate=0.03, **settings).saved_model
    )
    add_ons = catalog.add_ons(tiny_config(agent, **settings))
    live = make_state(observation_space, action_space, agent, add_ons=add_ons, **settings)
    live.restore(checkpoint(logdir))
    policy, player = live.agent.policy, env()
    state, (observation, _), reward = tf.zeros([1, policy.state_size]), player.reset(seed=0), 0.0
    for _ in range(5):
        leaves = [
            tf.constant(np.asarray(leaf.pick(observation), leaf.space.dtype)[None]) for leaf in both.observation_leaves
        ]
        parameters, _, state, _ = policy.step(Observation(leaves, tf.constant([reward])), state)
        parameters = policy.masked(parameters, leaves)
        state = policy.remember(state, policy.distribution.greedy(parameters))
        action, expected = exported.act(observation, reward), policy.distribution.mode(parameters)
        for leaf in both.action_leaves:
            assert leaf.pick(action).dtype == leaf.space.dtype
            np.testing.assert_allclose(leaf.pick(action), leaf.pick(expected)[0], rtol=1e-4, atol=1e-4)
        observation, reward, *_ = player.step(action)
    assert evaluate(logdir, env, sample=True)["episodes"] == 10


def assert_devices_agree(logdir, observation_space, action_space):
    """Over an episode, each runtime carrying its own state, with the dtypes that its manifest gives."""
    model, both = tf.saved_model.load(str(logdir / "saved_model")), Spaces(observation_space, action_space)
    observation_space.seed(0)
    for kind, runtime in CONVERTERS.items():
        file = export(logdir, logdir / "device", format=kind)
        inputs, run = json.loads(Path(f"{file}.json").read_text())["inputs"], runtime.load(file.read_bytes())
        for size in (1, 3):
            ours = theirs = {
                name: np.zeros((size, inputs[name]["shape"][1]), np.float32) for name in {"state"} & {*inputs}
            }
            for time in range(8):
                rows = [observation_space.sample() for _ in range(size)]
                given = {x.name("observation"): np.array([*map(x.pick, rows)]) for x in both.observation_leaves}
                given |= {"reward": np.float32([time] * size)} if "reward" in inputs else {}
                expected = model.signatures["serving_default"](**given, **theirs)
                actual = run({name: x.astype(inputs[name]["dtype"]) for name, x in (given | ours).items()})
                ours, theirs = (
                    {"state": x[name]} if ours else {} for x, name in ((actual, "next_state"), (expected, "state"))
                )
                assert len(actual) == len(expected)
                for name, x in expected.items():
                    np.testing.assert_allclose(actual["next_state" if name == "state" else name], x, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_random_nested_spaces_train_and_export(tmp_path, seed):
    rng = np.random.default_rng(seed)
    memory = {
        "core": str(rng.choice(["none", "lstm", "gru"])),
        "use_last_action": seed % 2 == 0,
        "use_last_reward": seed % 3 == 0,
    }
    both = random_space(rng, OBSERVATIONS), random_space(rng, ACTIONS)
    assert_export_equals_live_policy(tmp_path, *both, **memory)
    assert_devices_agree(tmp_path, *both)


def test_every_kind_of_leaf_trains_and_exports(tmp_path):
    assert_export_equals_live_policy(tmp_path, spaces.Tuple(OBSERVATIONS), spaces.Tuple(ACTIONS), "ppo", num_epochs=1)
    assert_devices_agree(tmp_path, spaces.Tuple(OBSERVATIONS), spaces.Tuple(ACTIONS))


@pytest.mark.parametrize("agent", ["vtrace", "sac", "ddpg"])
def test_normalisation_and_action_bounds_are_inside_the_export(tmp_path, agent):
    action_space = spaces.Box(np.float32([0, -5]), np.float32([1, 20]))
    assert_export_equals_live_policy(tmp_path, spaces.Box(999, 1001, (3,)), action_space, agent)
    assert any(
        array.shape == (3,) and np.allclose(array, 1000, atol=0.5) for array in saved(tmp_path, "policy/").values()
    )


@pytest.mark.parametrize("agent", ["vtrace", "ddpg"])
def test_image_normalisation_is_inside_the_export(tmp_path, agent):
    image, action_space = spaces.Box(0, 255, (2, 16, 16), np.uint8), spaces.Box(-1, 1, (2,))
    assert_export_equals_live_policy(tmp_path, image, action_space, agent, cnn="small", normalize_images=True)
    assert any(
        array.shape == (16, 16, 2) and 0.45 < array.mean() < 0.55 for array in saved(tmp_path, "policy/").values()
    )


@pytest.mark.parametrize(
    ("agent", "settings"), [("vtrace", {}), ("c51", {}), ("r2d2", {}), ("feudal", {}), ("dqn", {"curiosity": "rnd"})]
)
def test_a_masked_action_is_never_taken(tmp_path, agent, settings):
    observation_space = spaces.Dict(board=spaces.Box(0, 1, (2,)), action_mask=spaces.MultiBinary(5))
    assert_export_equals_live_policy(tmp_path, observation_space, spaces.Discrete(5, start=-1), agent, **settings)
    assert metrics(tmp_path)[-1]["skipped_updates"] == 0


def test_saved_model_cli_serves_a_recurrent_policy_with_dict_observations(tmp_path):
    observation_space = spaces.Dict(arm=spaces.Box(0, 1, (2,)), goal=spaces.Tuple([spaces.Discrete(3)]))
    model = train(
        tmp_path, functools.partial(AnySpaces, observation_space, spaces.Discrete(2)), core="lstm"
    ).saved_model
    inputs = {
        "observation_arm": np.zeros((3, 2), np.float32),
        "observation_goal_0": np.arange(3),
        "state": np.zeros((3, 16), np.float32),
    }
    np.savez(tmp_path / "inputs.npz", **inputs)
    files = ";".join(f"{name}={tmp_path / 'inputs.npz'}[{name}]" for name in inputs)
    cli = [Path(sys.executable).with_name("saved_model_cli"), "run", "--dir", model, "--tag_set", "serve"]
    subprocess.run([*cli, "--signature_def", "serving_default", "--inputs", files, "--outdir", tmp_path], check=True)
    expected = tf.saved_model.load(str(model)).signatures["serving_default"](**inputs)
    assert set(expected) == {"action", "state"}
    for name, value in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), value, atol=1e-6)


def test_the_defaults_solve_cartpole_and_the_export_needs_only_tensorflow(tmp_path):
    train_command = [
        sys.executable,
        "-m",
        "seed_rl_lite.agents",
        "train",
        "--env_name=CartPole-v1",
        f"--logdir={tmp_path}",
    ]
    trained = subprocess.run([*train_command, "--deterministic"], capture_output=True, text=True, check=True)
    assert trained.stdout == ""
    expected = ("Derived", "Train", "Finished")
    assert all(line.startswith(expected) or " steps, " in line for line in trained.stderr.splitlines())
    assert "The bottleneck is" in trained.stderr
    blocked = "import runpy, sys; sys.modules['seed_rl_lite'] = None; sys.argv.pop(0); runpy.run_path(sys.argv[0])"
    serve = [sys.executable, "-c", blocked, ROOT / "examples/serve_export.py", tmp_path / "saved_model"]
    assert json.loads(subprocess.run(serve, capture_output=True, text=True, check=True).stdout)["mean_return"] >= 475
    for kind, runtime in CONVERTERS.items():
        file = export(tmp_path, tmp_path / "device", format=kind)
        assert file == tmp_path / "device" / runtime.file
        without = blocked.replace("seed_rl_lite", "tensorflow")
        played = subprocess.check_output([sys.executable, "-c", without, ROOT / f"examples/serve_{kind}.py", file])
        assert float(played.split()[-1]) >= 475
