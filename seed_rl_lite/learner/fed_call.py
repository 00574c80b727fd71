"""A compiled function that reads its inputs from NumPy arrays, which the caller refills between calls."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

# A function embeds a captured tensor of up to 128 elements as a constant, and reads a larger one at each call.
_LEAST_ELEMENTS = 1024
_ALIGNMENT = 64  # Bytes, as TensorFlow's kernels assume.


class FedCall:
    """Fill `inputs`, then `run`.

    DLPack lends the arrays to TensorFlow without a copy. Checking arguments takes half of a small call's time,
    so on the host the function captures the lent memory and has none. Another device would keep its first
    copy of a captured tensor, so there they are arguments.
    """

    def __init__(self, graph: Callable[..., Any], specs: Sequence[tf.TensorSpec], xla: bool, device: str) -> None:
        sizes = [math.prod(spec.shape) for spec in specs]
        self._buffers = [
            _aligned(max(size, _LEAST_ELEMENTS), spec.dtype) for size, spec in zip(sizes, specs, strict=True)
        ]
        self.inputs = [x[:size].reshape(spec.shape) for x, size, spec in zip(self._buffers, sizes, specs, strict=True)]
        self._on_host = device == "CPU:0"
        lent = self._lend()

        def unpacked(*arguments: tf.Tensor) -> Any:
            pairs = zip(arguments or lent, self.inputs, strict=True)
            return graph(*(tf.reshape(flat[: array.size], array.shape) for flat, array in pairs))

        function = tf.function(unpacked, autograph=False, jit_compile=xla)
        self._function = function.get_concrete_function(*([] if self._on_host else lent))
        self.variables = self._function.variables

    def run(self) -> Any:
        """A result that is merely an input may share its memory: copy it before the next fill."""
        return self._function() if self._on_host else self._function(*self._lend())

    def _lend(self) -> list[tf.Tensor]:
        return [tf.experimental.dlpack.from_dlpack(buffer.__dlpack__()) for buffer in self._buffers]


def _aligned(size: int, dtype: tf.DType) -> np.ndarray:
    memory = np.zeros(size * dtype.size + _ALIGNMENT, np.uint8)
    return np.ndarray((size,), dtype.as_numpy_dtype, memory, -memory.ctypes.data % _ALIGNMENT)
