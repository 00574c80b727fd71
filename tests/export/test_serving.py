"""What an export tells its user, what it keeps to itself, and what a loaded policy accepts."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import UserError, load_policy
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.export.exporter import Exporter
from seed_rl_lite.export.loaded_policy import LoadedPolicy
from seed_rl_lite.export.manifest import MANIFEST, read_manifest
from seed_rl_lite.storage import migrations
from tests.harness import BOX, make_agent, train
from tests.toy_envs import Counter

PASSWORD = "swordfish-in-a-global"
NESTED = spaces.Dict(
    action_mask=spaces.MultiBinary(3), cell=spaces.Discrete(4, start=1), pixel=spaces.Box(0, 9, (2,), np.uint8), x=BOX
)
GOOD = {"action_mask": [0, 1, 0], "cell": 4, "pixel": [0, 9], "x": [0, 0.5, 7]}


class Remote(gym.Wrapper):
    def __init__(self, env, url, delay):
        super().__init__(env)


def connected(token):
    return Counter(len(token) + len(PASSWORD) - 40)


def holders(folder, text):
    return [file.name for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def test_an_export_says_how_to_serve_it_and_holds_no_secret_unless_asked(tmp_path):
    run, wrappers = tmp_path / "run", [{f"{__name__}:Remote": {"url": "swordfish-in-a-wrapper", "delay": 2}}]
    kwargs = {"token": "swordfish-in-an-argument"}
    train(run, connected, env_kwargs=kwargs, env_wrappers=wrappers, num_action_repeats=2)
    assert not holders(run, PASSWORD)
    export(run, tmp_path / "out/onnx", format="onnx")
    manifest = read_manifest(export(run, tmp_path / "out/model"))
    assert not [x for folder in (tmp_path / "out", *run.glob("*_model")) for x in holders(folder, "swordfish")]
    assert manifest["action_repeats"] == 2 and manifest["factory"].startswith("connected#")
    assert manifest["env_kwargs"] == {"token": "<withheld>"}
    assert manifest["env_wrappers"][0]["kwargs"] == {"url": "<withheld>", "delay": 2}
    assert read_manifest(export(run, tmp_path / "asked", share_env_kwargs=True))["env_kwargs"] == kwargs

    old = {key: manifest[key] for key in ("steps", "spaces", "observation", "action", "typical")}
    old |= {"format_version": 2, "factory": f"connected of {PASSWORD}"}
    old |= {"env_wrappers": [{"name": "m:Remote", "kwargs": {"url": PASSWORD}}]}
    (run / "saved_model" / MANIFEST).write_text(json.dumps(old))
    shutil.rmtree(run / "checkpoints")
    assert not holders(export(run, tmp_path / "from-format-2"), "swordfish")


@pytest.fixture(scope="module")
def policy():
    network = make_agent(NESTED, spaces.Discrete(3), use_last_reward=True).policy
    return Exporter(network, {}).live([x.value for x in network.weights], 0, LoadedPolicy)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"x": [0, np.nan, 0]}, "NaN or infinite observation_x"),
        ({"x": [0, 1e39, 0]}, "NaN or infinite observation_x"),
        ({"x": [0, 0]}, "shape"),
        ({"x": ["a", "b", "c"]}, "observation_x"),
        ({"cell": 0}, "outside its space"),
        ({"cell": 1.5}, "cannot hold"),
        ({"pixel": [0, 256]}, "cannot hold"),
        ({"action_mask": [0, 0, 0]}, "allows no action"),
        ({"x": None}, "lacks x"),
        ({"reward": np.inf}, "NaN or infinite reward"),
    ],
)
def test_a_loaded_policy_refuses_what_training_refuses(policy, change, fault):
    observation = {key: value for key, value in (GOOD | change).items() if value is not None}
    for call in (policy.act, policy.inspect):
        with pytest.raises(UserError, match=fault):
            call(observation, change.get("reward", 0))
    assert policy.act(GOOD | {"cell": np.array([4.0])}) == 1


def test_two_loads_sample_differently_although_the_process_was_seeded(tmp_path):
    network = make_agent(BOX, BOX).policy
    tf.random.set_seed(3)
    try:
        Exporter(network, {}).write(tmp_path / "model", [x.value for x in network.weights], {"steps": 0})
        models = [tf.saved_model.load(str(tmp_path / "model")) for _ in range(2)]
        samples = [model.signatures["sample"](observation=tf.zeros([1, 3]))["action"][0].numpy() for model in models]
        samples += [load_policy(tmp_path / "model").act([0, 0, 0], sample=True) for _ in range(2)]
    finally:
        tf.random.set_seed(None)
    assert len({tuple(sample) for sample in samples}) == 4


def test_spaces_survive_as_json_and_those_of_an_old_manifest_keep_their_contract():
    bounds = np.broadcast_to(np.float32([1, np.inf, 0.1]), (20, 20, 3))
    observation = spaces.Dict([*NESTED.items(), ("image", spaces.Box(-bounds, bounds))])
    action = spaces.Tuple([spaces.MultiDiscrete([[2], [1]], start=[[1], [0]]), spaces.Box(0, 2**63 + 1, (), np.uint64)])
    both = Spaces(observation, action)
    text = json.dumps(space_json.to_json(both), allow_nan=False)
    again = space_json.from_json(json.loads(text))
    assert (again.observation, again.action) == (observation, action) and len(text) < 1000

    names = {"observation": repr(dict.fromkeys(observation, "name")), "action": repr(("a", "b"))}
    old = migrations.manifest({"format_version": 2, "spaces": both.summary(), **names})
    assert space_json.from_json(old["space_json"]).summary()[:-1] == both.summary()[:-1]


def test_the_manifest_of_an_atari_game_has_its_preprocessing():
    config = RuntimeConfig(env_name="ALE/Pong-v5", env_kwargs={"stack_num": 2}, num_action_repeats=3)
    described = make_source(config).preprocessing()
    expected = {"stack_num": 2, "frameskip": 3, "grayscale": True, "img_height": 84, "maxpool": True}
    assert described["action_repeats"] == 1 and expected.items() <= described["atari"].items()
