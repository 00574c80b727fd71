"""Calls a compiled function on NumPy arrays, which the caller refills between calls, without copying them."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.errors import UserError
from seed_rl_lite.hardware import compile_cache
from seed_rl_lite.hardware.devices import Placement

# TensorFlow embeds a small tensor as a constant instead of capturing it, so buffers are padded to this ample size.
_LEAST_ELEMENTS = 1024
_ALIGNMENT = 64  # Bytes, as TensorFlow's kernels assume.

# The buffers shared with TensorFlow, the inputs as views of them, and a function from their tensors to the inputs.
_Memory = tuple[list[np.ndarray], list[np.ndarray], Callable[[Sequence[tf.Tensor]], list[tf.Tensor]]]


class ZeroCopyCall:
    """A compiled function that is called by filling the arrays in `inputs` and then calling `run`.

    DLPack shares the arrays with TensorFlow without a copy. Checking arguments takes half the time of a small call, so
    on the CPU the function captures the shared memory and takes no arguments. If the capture fails, it falls back to
    arguments. Another device would keep its first copy of a captured tensor, so there all the inputs are packed into
    one argument, which takes a single transfer.

    Attributes:
        inputs: One NumPy array for each of `specs`, for the caller to fill in place.
        compile_seconds: The time spent on tracing, and on the first call, which compiles.
    """

    def __init__(
        self, graph: Callable[..., Any], specs: Sequence[tf.TensorSpec], xla: bool, placement: Placement
    ) -> None:
        began, self._captures = time.perf_counter(), placement.devices[0] == "CPU:0"
        self._buffers, self.inputs, unpack = (_separate_buffers if self._captures else _one_buffer)(specs)
        lent = self._lend()
        function = tf.function(lambda *given: graph(*unpack(given or lent)), autograph=False, jit_compile=xla)
        if self._captures:
            self._function = function.get_concrete_function()
            self._captures = set(map(id, lent)) <= set(map(id, self._function.captured_inputs))
        if not self._captures:
            self._function = function.get_concrete_function(*lent)
        if xla and placement.audit:
            _require_no_constants(function, lent)
        self.variables, self.graph = self._function.variables, self._function.graph
        self.compile_seconds, self._compiled = time.perf_counter() - began, False

    def run(self) -> Any:
        """Returns the function's results for the current `inputs`.

        A result that is an unchanged input may share that input's memory, so copy it before refilling the inputs.
        """
        if not self._compiled:
            began, self._compiled = time.perf_counter(), True
            with compile_cache.cached(self.graph):
                results = self.run()
            self.compile_seconds += time.perf_counter() - began
            return results
        return self._function() if self._captures else self._function(*self._lend())

    def _lend(self) -> list[tf.Tensor]:
        return [tf.experimental.dlpack.from_dlpack(buffer.__dlpack__()) for buffer in self._buffers]


def _separate_buffers(specs: Sequence[tf.TensorSpec]) -> _Memory:
    buffers = [_aligned(max(math.prod(spec.shape), _LEAST_ELEMENTS), spec.dtype) for spec in specs]
    arrays = [x[: math.prod(spec.shape)].reshape(spec.shape) for x, spec in zip(buffers, specs, strict=True)]
    return buffers, arrays, lambda lent: [tf.reshape(x[: y.size], y.shape) for x, y in zip(lent, arrays, strict=True)]


def _one_buffer(specs: Sequence[tf.TensorSpec]) -> _Memory:
    sizes = (-(-math.prod(spec.shape) * spec.dtype.size // _ALIGNMENT) * _ALIGNMENT for spec in specs)
    *starts, total = itertools.accumulate(sizes, initial=0)
    buffer = _aligned(max(total, 1), tf.uint8)
    arrays = [np.ndarray(x.shape, x.dtype.as_numpy_dtype, buffer, at) for x, at in zip(specs, starts, strict=True)]

    def typed(lent: tf.Tensor, start: int, array: np.ndarray) -> tf.Tensor:
        shape = array.shape if array.itemsize == 1 else (*array.shape, array.itemsize)
        raw = tf.reshape(lent[start : start + array.nbytes], shape)
        return tf.cast(raw, tf.bool) if array.dtype == bool else tf.bitcast(raw, array.dtype)

    return [buffer], arrays, lambda lent: [typed(lent[0], *place) for place in zip(starts, arrays, strict=True)]


def _require_no_constants(function: Any, inputs: list[tf.Tensor]) -> None:
    """Raises `UserError` if XLA would compile an input in as a constant.

    XLA does so if a shape or a slice depends on the input, and it cannot see that we refill the memory. Such an input
    is missing from the first line of the HLO module that is compiled from values, but not from the one compiled from
    specs.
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
