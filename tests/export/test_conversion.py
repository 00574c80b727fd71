"""`test_export.py` holds the three formats equal on random spaces."""

import json

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import UserError, load_policy
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.export import conversion
from seed_rl_lite.export.converters import CONVERTERS
from seed_rl_lite.export.exporter import Exporter
from tests.harness import BOX, make_agent, spaces_for, train, write_dataset

PICTURE = spaces.Box(0, 255, (16, 16, 3), np.uint8)
MASKED = spaces.Dict(action_mask=spaces.MultiBinary(3), x=spaces.Box(0, 1, (2,), np.float64))
RARE = spaces.Tuple([spaces.Box(0, 9, (2,), dtype) for dtype in ["u1", "u2", "u4", "u8", "i1", "i2", "f2"]])
CASES = [
    ("c51", (MASKED, spaces.Discrete(3)), {}),
    *((name, spaces_for(name), {}) for name in AGENTS),
    ("ppo", (RARE, RARE), {}),
    ("bc", spaces_for("bc"), {"context_episodes": 2, "dataset": "a-v0,b-v0", "core": "gru"}),
    ("sac", (PICTURE, BOX), {"vae_latent_size": 2, "normalize_images": True}),
    *(("vtrace", (PICTURE, BOX), {"cnn": cnn}) for cnn in ("impala", "grid")),
]


def exported(folder, *arguments, **settings):
    policy, rng = make_agent(*arguments, **settings).policy, np.random.default_rng(0)
    Exporter(policy, {}).write(
        folder, [x.value + rng.normal(0, 0.05 * x.trainable, x.shape) for x in policy.weights], {}
    )
    return folder


@pytest.mark.parametrize(("name", "both", "settings"), CASES)
def test_every_agent_converts_and_the_manifest_says_what_to_pass(tmp_path, name, both, settings):
    model = exported(tmp_path / "model", *both, name, **settings)
    for kind, runtime in CONVERTERS.items():
        conversion.convert(model, kind, tmp_path / runtime.file)  # That compares them.
        manifest = json.loads((tmp_path / f"{runtime.file}.json").read_text())
        assert ("state" in manifest["inputs"]) == ("next_state" in manifest["outputs"])
        floats = [name for name, x in manifest["inputs"].items() if x["dtype"].startswith("float")]
        given = {name: np.ones([2, *x["shape"][1:]], x["dtype"]) for name, x in manifest["inputs"].items()}
        run = runtime.load((tmp_path / runtime.file).read_bytes())
        assert run(given)
        for name in floats:
            with pytest.raises(Exception, match=r"(?i)gather"):
                run(given | {name: given[name] * np.nan})
        if both[0] is MASKED:
            stand_in = {"dtype": "float32", "in_place_of": "float64"} if kind == "litert" else {"dtype": "float64"}
            assert manifest["inputs"]["observation_x"] == stand_in | {"shape": [None, 2]}


def test_an_operation_that_a_runtime_lacks_is_named_and_a_file_that_acts_otherwise_is_not_kept(tmp_path, monkeypatch):
    encoder = keras.layers.Lambda(lambda x: tf.math.digamma(tf.abs(x) + 1), output_shape=(3,))
    model = exported(tmp_path / "model", BOX, BOX, encoder=encoder)
    for kind in CONVERTERS:
        with pytest.raises(UserError, match=r"no standard operation for this policy's Digamma$"):
            conversion.convert(model, kind, tmp_path / "out/policy")
    wrong = CONVERTERS["litert"]._replace(convert=lambda *_: b"", load=lambda _: lambda x: {"action": x["observation"]})
    monkeypatch.setitem(CONVERTERS, "litert", wrong)
    with pytest.raises(UserError, match="gives another action than the SavedModel"):
        conversion.convert(model, "litert", tmp_path / "out/policy")
    assert not (tmp_path / "out").exists()


def test_every_format_refuses_what_training_would_refuse(tmp_path):
    space = spaces.Dict(cell=spaces.Discrete(4, start=2), pair=spaces.MultiDiscrete([2, 3]), x=BOX)
    model = exported(tmp_path / "model", space, spaces.Discrete(3))
    good = {"cell": np.int64([5]), "pair": np.int64([[1, 2]]), "x": np.float32([[0, 1e30, 0]])}
    signatures = tf.saved_model.load(str(model)).signatures
    runs = [lambda inputs, name=name: signatures[name](**inputs) for name in signatures]
    for kind, runtime in CONVERTERS.items():
        conversion.convert(model, kind, tmp_path / runtime.file)
        runs.append(runtime.load((tmp_path / runtime.file).read_bytes()))
    faults = [("cell", [6]), ("cell", [1]), ("pair", [[2, 0]]), ("x", [[0, np.nan, 0]]), ("x", [[-np.inf, 0, 0]])]
    for run in runs:
        for key, value in faults:
            with pytest.raises(Exception, match=r"(?i)gather|outside its space"):
                run({f"observation_{k}": x for k, x in (good | {key: np.array(value, good[key].dtype)}).items()})
            assert run({f"observation_{k}": x for k, x in good.items()})


def test_a_few_shot_policy_converts_for_one_task_and_starts_from_zeros(tmp_path):
    for name in ("a-v0", "b-v0"):
        write_dataset(name, gym.make("Pendulum-v1", max_episode_steps=9 + len(name)), named=True)
    train(tmp_path, None, "bc", dataset="a-v0,b-v0", context_episodes=2, eval_episodes=1, learning_rate=0.05)
    with pytest.raises(UserError, match="pass --dataset"):
        export(tmp_path, tmp_path / "out", format="onnx")
    policy, observation = load_policy(tmp_path), np.float32([1, 0, 0.5])
    policy.imitate(Dataset("b-v0").examples(2))
    for kind, runtime in CONVERTERS.items():
        run = runtime.load(export(tmp_path, tmp_path / "out", format=kind, dataset="b-v0").read_bytes())
        outputs = run({"observation": observation[None], "state": 0 * policy.initial_state(1)})
        np.testing.assert_allclose(outputs["action"][0], policy.act(observation), atol=1e-5)
        assert policy.initial_state(1).any() and not outputs["next_state"].any()
    assert len(list((tmp_path / "out").iterdir())) == 4


def test_a_run_in_mixed_precision_converts_in_float32(tmp_path):
    train(tmp_path, "Pendulum-v1", mixed_precision=True)
    assert all(export(tmp_path, tmp_path / "out", format=kind).exists() for kind in CONVERTERS)
