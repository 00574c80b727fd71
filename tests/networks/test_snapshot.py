import keras
import numpy as np

from seed_rl_lite.networks.snapshot import Snapshot


def test_a_snapshot_keeps_weights_of_mixed_dtypes_as_they_were():
    values = [np.float32([[1, 2], [3, 4]]), np.int64(2**60 + 1), np.float32(5), np.float16([6, 7])]
    weights = [keras.Variable(value, dtype=value.dtype.name) for value in values]
    snapshot = Snapshot.take(weights)
    for weight in weights:
        weight.assign_add(np.ones(weight.shape, weight.dtype))
    for value, kept in zip(values, snapshot, strict=True):
        np.testing.assert_array_equal(kept.numpy(), value, strict=True)
