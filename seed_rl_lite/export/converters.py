"""Converts a TensorFlow function to LiteRT or ONNX, and runs the result in that format's own runtime."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.hardware.devices import silenced

ModelRunner = Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]]  # Maps named inputs to named outputs.
_OPSET = 17


class Unsupported(Exception):
    """The format lacks operations that the policy uses. The exception's argument lists their names."""


class Converter(NamedTuple):
    """Describes how to convert a policy to one format, and how to run the result.

    Attributes:
        title: The format's name in messages.
        file: The name of the file to write.
        needs: The modules that must be installed.
        substitutes: The dtype to use in place of each one that the format lacks.
        convert: A function that takes a `tf.function`, its input specs and the object that owns its variables, and
            returns the serialised model.
        load: A function that loads a serialised model into the format's runtime.
    """

    title: str
    file: str
    needs: Sequence[str]
    substitutes: Mapping[str, str]
    convert: Callable[[Any, Sequence[Any], Any], bytes]
    load: Callable[[bytes], ModelRunner]


def _to_litert(function: Any, specs: Sequence[Any], owner: Any) -> bytes:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function(*specs)], owner)
    try:
        with silenced():
            return converter.convert()
    except Exception as error:
        if lacking := re.findall(r"'(?:tf|tfl)\.(\w+)' op", str(error)):
            raise Unsupported(lacking) from None
        raise


def _in_litert(model: bytes) -> ModelRunner:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(model_content=model).get_signature_runner()
    return lambda inputs: runner(**inputs)


def _to_onnx(function: Any, specs: Sequence[Any], owner: Any) -> bytes:
    import onnx
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # Unsupported operations, which it only logs, raise below.
    with silenced():
        model, _ = tf2onnx.convert.from_function(function, specs, opset=_OPSET)

    def operations(graph: Any) -> list[Any]:
        inner = (x.g for node in graph.node for x in node.attribute if x.HasField("g"))
        return [*graph.node, *(node for subgraph in inner for node in operations(subgraph))]

    if lacking := [x.op_type for x in operations(model.graph) if x.domain or not onnx.defs.has(x.op_type, _OPSET)]:
        raise Unsupported(lacking)
    return model.SerializeToString()


def _in_onnx(model: bytes) -> ModelRunner:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, dict(inputs)), strict=True))


CONVERTERS = {
    "litert": Converter(
        "LiteRT",
        "policy.tflite",
        ["ai_edge_litert"],
        {"float16": "float32", "float64": "float32", "uint16": "int32", "uint32": "int64", "uint64": "int64"},
        _to_litert,
        _in_litert,
    ),
    "onnx": Converter("ONNX", "policy.onnx", ["onnx", "onnxruntime", "tf2onnx"], {}, _to_onnx, _in_onnx),
}
