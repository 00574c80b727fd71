"""Makes an exported graph fail, in every format, on inputs that training would refuse."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces

_ADDABLE = (tf.float16, tf.float32, tf.float64, tf.int32, tf.int64)  # LiteRT cannot add the other dtypes.
REFUSAL = "an input is NaN or infinite, or a discrete observation lies outside its space"


def are_valid(inputs: Mapping[str, tf.Tensor], spaces: Spaces | None) -> tf.Tensor:
    """Returns a boolean scalar: whether all floats are finite, and all discrete observations lie in their spaces."""
    floats = (x if x.dtype == tf.float64 else tf.cast(x, tf.float32) for x in inputs.values() if x.dtype.is_floating)
    checks = [tf.abs(x) <= x.dtype.max for x in floats]  # LiteRT has no is_finite.
    for leaf in spaces.observation_leaves if spaces else ():
        if leaf.choices is not None:
            index = tf.cast(inputs[leaf.name("observation")], tf.int64) - np.asarray(leaf.space.start, np.int64)
            checks.append((index >= 0) & (index < leaf.choices.reshape(leaf.space.shape)))
    return tf.reduce_all([tf.reduce_all(check) for check in checks] or True)


def only_if(valid: tf.Tensor, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Returns `outputs`, but fails at run time unless `valid`.

    Neither LiteRT nor ONNX has an assertion, but both refuse an index that is out of range. The outputs depend on the
    lookup, so that no converter drops it.
    """
    index = tf.reshape(tf.cast(~valid, tf.int32) * 2, [1])
    zero = tf.gather(tf.constant([0, 1]), index, name="refuses_NaN_or_an_observation_outside_its_space")[0]
    return {
        name: x + tf.cast(zero, x.dtype) if x.dtype in _ADDABLE else _narrow(x, zero) for name, x in outputs.items()
    }


def _narrow(x: tf.Tensor, zero: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.cast(x, tf.int64) + tf.cast(zero, tf.int64), x.dtype)
