"""The backward recurrence and the input checks that V-trace and the advantage estimators share."""

from typing import Any

import tensorflow as tf


def backward_sum(terms: tf.Tensor, decays: tf.Tensor) -> tf.Tensor:
    """Solves x[t] = terms[t] + decays[t] * x[t + 1], with x[T] = 0.

    It uses `tf.scan`, so that tracing and compiling take the same time for any T.

    Args:
        terms: [T, ...], the term that each step adds.
        decays: [T, ...], the factor on the next step's sum. It must broadcast with `terms`.

    Returns:
        [T, ...], the solution x.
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
    """Returns `rows` [T, ...] without its first row and with `last` [...] appended, so row t + 1 becomes row t."""
    return tf.concat([rows[1:], tf.broadcast_to(last, tf.shape(rows)[1:])[None]], axis=0)


def float_type(values: Any) -> tf.DType:
    """Returns the dtype for results: that of `values` if it is a float type, and otherwise float32."""
    dtype = tf.convert_to_tensor(values).dtype
    return dtype if dtype.is_floating else tf.float32


def constant_input(name: str, value: Any, rank: int | None, dtype: tf.DType) -> tf.Tensor:
    """Converts `value` to a tensor with no gradient. Half precision becomes float32, to keep sums accurate."""
    dtype = tf.float32 if dtype in (tf.float16, tf.bfloat16) else dtype
    tensor = tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)
    check_rank(name, tensor, rank)
    return tf.stop_gradient(tensor)


def check_rank(name: str, tensor: tf.Tensor, rank: int | None) -> None:
    """Raises a `ValueError` if the tensor is known to have another rank. A `rank` of None accepts any."""
    if rank is not None and tensor.shape.rank not in (None, rank):
        raise ValueError(f"{name} must have rank {rank}, but has shape {tensor.shape}")


def check_rows(rows: int | None, **tensors: tf.Tensor) -> None:
    """Raises a `ValueError` if a tensor's time axis is not `rows` long, since it might otherwise broadcast silently."""
    for name, tensor in tensors.items():
        if rows is not None and tensor.shape.rank and tensor.shape[0] not in (None, rows):
            raise ValueError(f"{name} must have {rows} rows to match values, but has shape {tensor.shape}")
