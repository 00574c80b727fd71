"""The reference data, and the ways in which a function must be able to run."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

REFERENCE = json.loads(Path(__file__).with_name("reference_outputs.json").read_text())
every_mode = pytest.mark.parametrize("mode", ["eager", "unknown_shapes", "xla"])


def cases(key):
    return pytest.mark.parametrize("case", REFERENCE[key], ids=range(len(REFERENCE[key])))


def arrays(inputs):
    def convert(value):
        array = np.array(value)
        return array.astype(np.float32) if array.dtype.kind == "f" else array

    return {name: convert(value) if isinstance(value, list) else value for name, value in inputs.items()}


def run(mode, function, **inputs):
    if mode == "eager":
        return function(**inputs)
    tensors = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    specs = {name: tf.TensorSpec([None] * value.ndim, value.dtype) for name, value in tensors.items()}
    compiled = tf.function(
        lambda given: function(**inputs | given),
        input_signature=[specs] if mode == "unknown_shapes" else None,
        jit_compile=mode == "xla",
        autograph=False,
    )
    return compiled(tensors)


def assert_matches(actual, expected):
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-5, atol=1e-5, err_msg=name)
