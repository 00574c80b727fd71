"""`test_export.py` holds the three formats equal on random spaces."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import UserError
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.export import conversion
from seed_rl_lite.export.converters import CONVERTERS
from seed_rl_lite.export.exporter import Exporter
from tests.harness import BOX, make_agent, spaces_for, train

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
        folder, [x.value + rng.normal(0, 0.05 * x.trainable, x.shape) for x in policy.weights], 0
    )
    return folder


@pytest.mark.parametrize(("name", "both", "settings"), CASES)
def test_every_agent_converts_and_the_manifest_says_what_to_pass(tmp_path, name, both, settings):
    model = exported(tmp_path / "model", *both, name, **settings)
    for kind, runtime in CONVERTERS.items():
        conversion.convert(model, kind, tmp_path / runtime.file)  # That compares them.
        manifest = json.loads((tmp_path / f"{runtime.file}.json").read_text())
        assert ("state" in manifest["inputs"]) == ("next_state" in manifest["outputs"])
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


def test_a_run_in_mixed_precision_converts_in_float32(tmp_path):
    train(tmp_path, "Pendulum-v1", mixed_precision=True)
    assert all(export(tmp_path, tmp_path / "out", format=kind).exists() for kind in CONVERTERS)
