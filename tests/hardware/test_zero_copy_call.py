import numpy as np
import pytest
import tensorflow as tf

from seed_rl_lite.hardware import zero_copy_call
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.hardware.zero_copy_call import ZeroCopyCall


@pytest.mark.parametrize("device", ["CPU:0", "CPU:1"])
@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("padded_to", [1024, 1], ids=["captured", "too_small_to_capture"])
def test_each_call_reads_the_arrays_afresh(device, xla, padded_to, monkeypatch):
    monkeypatch.setattr(zero_copy_call, "_LEAST_ELEMENTS", padded_to)
    specs = [tf.TensorSpec([1]), tf.TensorSpec([40, 50], tf.uint8), tf.TensorSpec([2, 0]), tf.TensorSpec([3], tf.int32)]
    with tf.device(device):
        call = ZeroCopyCall(lambda *inputs: list(inputs), specs, xla, Placement([device], xla, xla, audit=True))
        results = []
        for value in range(3):
            for array in call.inputs:
                array[:] = value
            results.append([output.numpy() for output in call.run()])
    for value, outputs in enumerate(results):
        for spec, output in zip(specs, outputs, strict=True):
            np.testing.assert_array_equal(output, np.full(spec.shape, value, spec.dtype.as_numpy_dtype), strict=True)
