"""The backward recurrence behind every estimator, and the input checks that they share."""

from typing import Any

import tensorflow as tf


def backward_sum(terms: tf.Tensor, decays: tf.Tensor) -> tf.Tensor:
    """Solves x[t] = terms[t] + decays[t] * x[t + 1], with x[T] = 0.

    It is a scan, so tracing and compiling take the same time for any T.

    Args:
        terms: [T, ...].
        decays: [T, ...], broadcastable to `terms`.

    Returns:
        x, [T, ...].
    """
    decays = decays + tf.zeros_like(terms)
    terms = terms + tf.zeros_like(decays)
    return tf.scan(
        lambda later, row: row[0] + row[1] * later,
        (tf.stop_gradient(terms), tf.stop_gradient(decays)),
        initializer=tf.zeros_like(terms[0]),
        reverse=True,
    )


def shifted(rows: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
    """Row t + 1 in the place of row t: [T, ...] and [...] give [T, ...]."""
    return tf.concat([rows[1:], tf.broadcast_to(last, tf.shape(rows)[1:])[None]], axis=0)


def float_type(values: Any) -> tf.DType:
    """The type that results take: that of `values`, or float32 where it is no float."""
    dtype = tf.convert_to_tensor(values).dtype
    return dtype if dtype.is_floating else tf.float32


def constant_input(name: str, value: Any, rank: int | None, dtype: tf.DType) -> tf.Tensor:
    """`value` as a tensor that carries no gradient. Half precision is widened, since sums drift in it."""
    dtype = tf.float32 if dtype in (tf.float16, tf.bfloat16) else dtype
    tensor = tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)
    check_rank(name, tensor, rank)
    return tf.stop_gradient(tensor)


def check_rank(name: str, tensor: tf.Tensor, rank: int | None) -> None:
    if rank is not None and tensor.shape.rank not in (None, rank):
        raise ValueError(f"{name} must have rank {rank}, but has shape {tensor.shape}")


def check_rows(rows: int | None, **tensors: tf.Tensor) -> None:
    """Refuses a time axis of another length, which could otherwise broadcast silently."""
    for name, tensor in tensors.items():
        if rows is not None and tensor.shape.rank and tensor.shape[0] not in (None, rows):
            raise ValueError(f"{name} must have {rows} rows to match values, but has shape {tensor.shape}")
