"""Runs the acting graph with TensorFlow, which supports any graph, or LiteRT, whose calls cost a tenth as much."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from seed_rl_lite.hardware.devices import Placement, silenced
from seed_rl_lite.hardware.zero_copy_call import ZeroCopyCall
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.policy import Policy, in_float32
from seed_rl_lite.networks.snapshot import Snapshot, locations
from seed_rl_lite.networks.weight_copy import WeightCopy

GroupArrays = Sequence[np.ndarray]  # One group's inputs or outputs, [B, ...] each.


class Graph(NamedTuple):
    """The acting graph, which computes one group's actions.

    Attributes:
        policy: The policy whose weights the graph takes.
        function: The function `(weights, *inputs) -> outputs`. It treats each row of the batch independently.
        inputs: The specs of one group's inputs, [B, ...] each.
    """

    policy: Policy
    function: Callable[..., list[tf.Tensor]]
    inputs: list[tf.TensorSpec]


class TensorFlowEngine:
    """Runs all the groups that are ready in one TensorFlow call, which returns its results as one matrix of bytes."""

    name = "TensorFlow"

    def __init__(self, graph: Graph, num_groups: int, placement: Placement) -> None:
        self._graph, self._num_groups, self._placement = graph, num_groups, placement
        self._size = size = graph.inputs[0].shape[0]
        self._rows = [slice(first, first + size) for first in range(0, num_groups * size, size)]
        weights, self._copy = graph.policy.weights, WeightCopy(named(graph.policy))
        assign = tf.function(lambda vectors: self._copy.assign(Snapshot(weights, vectors)), autograph=False)
        self._assign = assign.get_concrete_function(Snapshot.take(weights).vectors)
        self._calls: dict[int, ZeroCopyCall] = {}

    @property
    def compile_seconds(self) -> float:
        """The time spent compiling so far, over all batch sizes."""
        return sum(call.compile_seconds for call in self._calls.values())

    def load(self, weights: Snapshot) -> None:
        """Sets the weights that later calls use."""
        self._assign(weights.vectors)

    def run(self, groups: Sequence[GroupArrays]) -> list[GroupArrays]:
        """Returns each group's outputs. The number of groups is padded to a power of two, to limit recompilation."""
        padded = min(1 << (len(groups) - 1).bit_length(), self._num_groups)
        call = self._calls.get(padded) or self._compile(padded)
        for inputs, rows in zip(groups, self._rows, strict=False):
            for batch, values in zip(call.inputs, inputs, strict=True):
                batch[rows] = values
        records = call.run().numpy().view(self._record)[:, 0]
        outputs = [records[name] for name in self._record.names or ()]
        return [[output[rows] for output in outputs] for rows in self._rows[: len(groups)]]

    def _compile(self, groups: int) -> ZeroCopyCall:
        specs = [tf.TensorSpec([groups * self._size, *spec.shape[1:]], spec.dtype) for spec in self._graph.inputs]
        self._calls[groups] = ZeroCopyCall(self._packed, specs, self._placement.xla_inference, self._placement)
        return self._calls[groups]

    def _packed(self, *inputs: tf.Tensor) -> tf.Tensor:
        outputs = self._graph.function(self._copy.variables, *inputs)
        self._record = np.dtype([("", x.dtype.as_numpy_dtype, tuple(x.shape[1:])) for x in outputs])
        return tf.concat([_bytes_by_row(output) for output in outputs], -1)


class LiteRtEngine:
    """Converts the graph to LiteRT once, with the weights as inputs, and runs one group at a time.

    The constructor raises an exception if LiteRT cannot run the graph.
    """

    name = "LiteRT"
    compile_seconds = 0.0  # All the compiling is done before the first step.

    def __init__(self, graph: Graph) -> None:
        from ai_edge_litert.interpreter import Interpreter

        specs = [tf.TensorSpec(weight.shape, weight.dtype) for weight in graph.policy.weights]
        function = tf.function(lambda weights, inputs: graph.function(weights, *in_float32(inputs)), autograph=False)
        traced = function.get_concrete_function(specs, graph.inputs)
        with silenced():
            model = tf.lite.TFLiteConverter.from_concrete_functions([traced], function).convert()
            self._interpreter = Interpreter(model_content=model, num_threads=1)
            self._interpreter.allocate_tensors()
        places = {details["name"]: details["index"] for details in self._interpreter.get_input_details()}
        inputs = [places[tensor.op.name] for tensor in traced.inputs]
        self._inputs, needed = inputs[len(specs) :], _operations_behind(traced.outputs)
        weights = zip(inputs, locations(graph.policy.weights), traced.inputs, strict=False)
        # Loading follows every update, so it skips the weights that acting does not read, such as a critic's.
        self._weights = [(place, location) for place, location, tensor in weights if tensor.op in needed]
        self._outputs = [details["index"] for details in self._interpreter.get_output_details()]
        self.load(Snapshot.take(graph.policy.weights))  # Some unsupported weights fail only when they are loaded.

    def load(self, weights: Snapshot) -> None:
        """Sets the weights that later calls use."""
        vectors = [vector.numpy() for vector in weights.vectors]
        for place, location in self._weights:
            self._interpreter.set_tensor(place, location.of(vectors))

    def run(self, groups: Sequence[GroupArrays]) -> list[GroupArrays]:
        """Returns each group's outputs."""
        interpreter = self._interpreter
        results: list[GroupArrays] = []
        for inputs in groups:
            for place, values in zip(self._inputs, inputs, strict=True):
                interpreter.set_tensor(place, values)
            interpreter.invoke()
            results.append([interpreter.get_tensor(place) for place in self._outputs])
        return results


def _operations_behind(outputs: Sequence[tf.Tensor]) -> set[tf.Operation]:
    """Returns the operations on which `outputs` depend."""
    found, pending = set(), [tensor.op for tensor in outputs]
    while pending:
        if (operation := pending.pop()) not in found:
            found.add(operation)
            pending += [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]
    return found


def _bytes_by_row(x: tf.Tensor) -> tf.Tensor:
    shape = [x.shape[0], math.prod(x.shape[1:]) * x.dtype.size]
    return tf.reshape(tf.cast(x, tf.uint8) if x.dtype == tf.bool else tf.bitcast(x, tf.uint8), shape)
