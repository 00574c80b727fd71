"""A gather operation that works for any dtype on any device."""

import math

import tensorflow as tf


def gather(x: tf.Tensor, indices: tf.Tensor, axis: int = 0) -> tf.Tensor:
    """Works like `tf.gather`. GPUs cannot gather narrow integers such as pixels, so these move as 64-bit words."""
    if not x.dtype.is_integer or x.dtype in (tf.int32, tf.int64):
        return tf.gather(x, indices, axis=axis)
    outer, inner = x.shape[: axis + 1], x.shape[axis + 1 :]
    size, per_word = math.prod(inner), 8 // x.dtype.size
    flat = tf.pad(tf.reshape(x, [*outer, size]), [*[[0, 0]] * len(outer), [0, -size % per_word]])
    words = tf.bitcast(tf.reshape(flat, [*outer, -1, per_word]) if per_word > 1 else flat, tf.int64)
    picked, chosen = tf.bitcast(tf.gather(words, indices, axis=axis), x.dtype), [*outer[:-1], *indices.shape]
    return tf.reshape(tf.reshape(picked, [*chosen, -1])[..., :size], [*chosen, *inner])
