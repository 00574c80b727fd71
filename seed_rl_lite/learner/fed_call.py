"""A compiled function that reads its inputs from NumPy arrays, which the caller refills between calls."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.errors import UserError
from seed_rl_lite.learner.devices import Placement

# TensorFlow embeds a small tensor as a constant instead of capturing it. This is ample, and is checked.
_LEAST_ELEMENTS = 1024
_ALIGNMENT = 64  # Bytes, as TensorFlow's kernels assume.


class FedCall:
    """Fill `inputs`, then `run`.

    DLPack lends the arrays to TensorFlow without a copy. Checking arguments takes half of a small call's time,
    so on the host the function captures the lent memory and has none. Another device would keep its first
    copy of a captured tensor, so there they are arguments.
    """

    def __init__(
        self, graph: Callable[..., Any], specs: Sequence[tf.TensorSpec], xla: bool, placement: Placement
    ) -> None:
        began = time.perf_counter()
        sizes = [math.prod(spec.shape) for spec in specs]
        self._buffers = [
            _aligned(max(size, _LEAST_ELEMENTS), spec.dtype) for size, spec in zip(sizes, specs, strict=True)
        ]
        self.inputs = [x[:size].reshape(spec.shape) for x, size, spec in zip(self._buffers, sizes, specs, strict=True)]
        lent = self._lend()

        def unpacked(*arguments: tf.Tensor) -> Any:
            pairs = zip(arguments or lent, self.inputs, strict=True)
            return graph(*(tf.reshape(flat[: array.size], array.shape) for flat, array in pairs))

        function = tf.function(unpacked, autograph=False, jit_compile=xla)
        self._captures = placement.devices[0] == "CPU:0"
        if self._captures:
            self._function = function.get_concrete_function()
            self._captures = set(map(id, lent)) <= set(map(id, self._function.captured_inputs))
        if not self._captures:
            self._function = function.get_concrete_function(*lent)
        if xla and placement.audit:
            _require_no_constants(function, lent)
        self.variables = self._function.variables
        self.compile_seconds, self._compiled = time.perf_counter() - began, False

    def run(self) -> Any:
        """A result that is merely an input may share its memory: copy it before the next fill."""
        if not self._compiled:
            began, self._compiled = time.perf_counter(), True
            results = self.run()
            self.compile_seconds += time.perf_counter() - began
            return results
        return self._function() if self._captures else self._function(*self._lend())

    def _lend(self) -> list[tf.Tensor]:
        return [tf.experimental.dlpack.from_dlpack(buffer.__dlpack__()) for buffer in self._buffers]


def _require_no_constants(function: Any, inputs: list[tf.Tensor]) -> None:
    """XLA compiles an input in if a shape or a slice depends on it, and cannot see that we refill its memory.

    Such an input is missing from the module's first line, unless XLA was given only its shape.
    """
    try:
        specs = [tf.TensorSpec.from_tensor(x) for x in inputs]
        modules = [function.experimental_get_compiler_ir(*given)("hlo") for given in (specs, inputs)]
        if len({module.partition("\n")[0].partition(",")[2] for module in modules}) == 1:
            return
        reason = "a shape or a slice depends on the data"
    except (ValueError, tf.errors.OpError) as error:
        reason = str(error).partition("\n")[0].removeprefix("Failed getting HLO text: '")[:300]
    raise UserError(f"XLA cannot compile your code ({reason}): pass --xla=off, or use fixed shapes and tf.gather")


def _aligned(size: int, dtype: tf.DType) -> np.ndarray:
    memory = np.zeros(size * dtype.size + _ALIGNMENT, np.uint8)
    return np.ndarray((size,), dtype.as_numpy_dtype, memory, -memory.ctypes.data % _ALIGNMENT)
