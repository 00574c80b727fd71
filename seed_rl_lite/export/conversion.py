"""Converts a SavedModel to LiteRT or ONNX, and keeps the result only if it gives the same outputs."""

import importlib.util
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seed_rl_lite.envs import space_json
from seed_rl_lite.errors import UserError, missing_extra, one_line, require
from seed_rl_lite.export.converters import CONVERTERS, Converter, ModelRunner, Unsupported
from seed_rl_lite.export.loaded_policy import IN_FLOAT32, PORTABLE, load_model
from seed_rl_lite.export.manifest import read_manifest
from seed_rl_lite.hardware.devices import silenced
from seed_rl_lite.storage.files import replacing

_BATCH_SIZES, _STEPS = (1, 3, 16), 4  # The converted model is checked for this many steps at each batch size.
_TOLERANCE = 1e-3  # It is relative to an output's largest magnitude, or to 1 if that is larger.
_TIES = 1  # This many rows may differ, because rounding decides between equally good actions.


def check_target(kind: str, directory: Path) -> Path:
    """Returns the file that `convert` should write, after checking the path and the format's packages."""
    converter, file = CONVERTERS[kind], directory / CONVERTERS[kind].file
    if not all(importlib.util.find_spec(module) for module in converter.needs):
        raise missing_extra(f"--format={kind}", kind)
    require(not directory.is_file(), f"--export_dir must name a folder, but {directory} is a file")
    require(
        not file.exists() or _manifest_of(file).exists(),
        f"{file} is not an earlier export, and would be replaced: choose another --export_dir",
    )
    return file


def convert(source: Path, kind: str, file: Path, first_state: np.ndarray | float = 0.0) -> None:
    """Converts the SavedModel in `source` to the format `kind`, and writes `file` with a JSON manifest beside it.

    The file's state is relative to `first_state` [1, S], so that its user always starts an episode with zeros.
    """
    import tensorflow as tf

    with tf.device("CPU:0"):  # A GPU multiplies with fewer digits than the runtime that it would be compared with.
        _convert(source, kind, file, np.asarray(first_state, np.float32))


def _convert(source: Path, kind: str, file: Path, first_state: np.ndarray) -> None:
    import tensorflow as tf

    from seed_rl_lite.export import guards

    converter, (model, functions), manifest = CONVERTERS[kind], load_model(source), read_manifest(source) or {}
    require(PORTABLE in functions, "this run's export cannot be converted: call train() again to update it")
    inputs, outputs = functions[PORTABLE], model.signatures["serving_default"].structured_outputs
    spaces = manifest["space_json"] and space_json.from_json(manifest["space_json"])
    rounds = "float64" in converter.substitutes
    require(
        not (rounds and manifest.get("needs_float64")),
        f"{converter.title} has no float64, and float32 cannot hold this policy's observations: use --format=onnx",
    )
    portable = getattr(model, IN_FLOAT32 if rounds and hasattr(model, IN_FLOAT32) else PORTABLE)

    def moved(arrays: Mapping[str, Any], sign: int) -> dict[str, Any]:
        return {**arrays, "state": arrays["state"] + sign * first_state} if first_state.any() else dict(arrays)

    def reference(given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = model.signatures["serving_default"](**moved(given, 1))
        return moved({name: x.numpy() for name, x in results.items()}, -1)

    def dtype(spec: tf.TensorSpec) -> str:
        return converter.substitutes.get(spec.dtype.name, spec.dtype.name)

    def act(*given: tf.Tensor) -> dict[str, tf.Tensor]:
        dtypes = (tf.int64 if spec.dtype == tf.uint64 else spec.dtype for spec in inputs.values())
        typed = dict(zip(inputs, map(tf.cast, given, dtypes), strict=True))
        results = moved(portable(moved(typed, 1)), -1)
        results = {_renamed(name): tf.cast(x, dtype(outputs[name])) for name, x in results.items()}
        return guards.only_if(guards.are_valid(dict(zip(inputs, given, strict=True)), spaces), results)

    specs = [tf.TensorSpec(spec.shape, dtype(spec), name) for name, spec in inputs.items()]
    try:
        converted = converter.convert(tf.function(act, autograph=False), specs, model)
        with silenced():
            _compare(converter, converter.load(converted), reference, inputs, specs, manifest["typical"])
    except UserError:
        raise
    except Unsupported as error:
        names = ", ".join(dict.fromkeys(error.args[0]))
        raise UserError(f"{converter.title} has no standard operation for this policy's {names}") from None
    except Exception as error:  # Each runtime fails in its own ways.
        raise UserError(f"this policy does not convert to {converter.title}: {one_line(error):.500}") from None

    def described(spec: tf.TensorSpec) -> dict[str, Any]:
        instead = {} if dtype(spec) == spec.dtype.name else {"in_place_of": spec.dtype.name}
        return {"dtype": dtype(spec), "shape": [None, *spec.shape[1:]]} | instead

    manifest = {key: value for key, value in manifest.items() if key != "typical"} | {
        "inputs": {name: described(spec) for name, spec in inputs.items()},
        "outputs": {_renamed(name): described(spec) for name, spec in outputs.items()},
    }
    with replacing(file) as draft, replacing(_manifest_of(file)) as manifest_draft:
        draft.write_bytes(converted)
        manifest_draft.write_text(json.dumps(manifest, indent=1))


def _compare(
    converter: Converter,
    run: ModelRunner,
    reference: ModelRunner,
    own: Mapping[str, Any],
    specs: list[Any],
    typical: Mapping[str, Any],
) -> None:
    """Raises a `UserError` if the converted model and the SavedModel disagree on a few steps of random inputs."""
    rng = np.random.default_rng(0)
    differing: list[str] = []
    for size in _BATCH_SIZES:
        state = {x.name: np.zeros((size, x.shape[1]), np.float32) for x in specs if x.name == "state"}
        for _ in range(_STEPS):
            given = {x.name: _random(own[x.name], size, typical.get(x.name, (-1, 1)), rng) for x in specs} | state
            expected = reference(given)
            actual = run({x.name: given[x.name].astype(x.dtype.as_numpy_dtype) for x in specs})
            wrong = {name: _wrong_rows(actual[_renamed(name)], x) for name, x in expected.items()}
            differing += [next(name for name in wrong if row in wrong[name]) for row in set().union(*wrong.values())]
            state = {name: expected[name] for name in state}
    require(
        len(differing) <= _TIES,
        f"in {converter.title}, the policy gives another {differing[:1] and differing[0]} than the SavedModel "
        f"for {len(differing)} of {sum(_BATCH_SIZES) * _STEPS} observations, so it was not written",
    )


def _random(spec: Any, size: int, bounds: Any, rng: np.random.Generator) -> np.ndarray:
    (low, high), dtype, shape = bounds, np.dtype(spec.dtype.as_numpy_dtype), (size, *spec.shape[1:])
    if dtype.kind == "f":
        return rng.uniform(low, high, shape).astype(dtype)
    return rng.integers(np.asarray(low, np.int64), np.asarray(high, np.int64), shape, endpoint=True).astype(dtype)


def _wrong_rows(actual: np.ndarray, expected: np.ndarray) -> set[int]:
    if actual.shape != expected.shape:
        return set(range(len(expected)))
    slack = _TOLERANCE * np.abs(expected).max(initial=1) if expected.dtype.kind == "f" else 0
    close = np.abs(actual.astype(np.float64) - expected) <= slack
    return set(np.flatnonzero(~close.reshape(len(close), -1).all(1)).tolist())


def _renamed(output: str) -> str:
    """In ONNX, an input and an output cannot share a name."""
    return "next_state" if output == "state" else output


def _manifest_of(file: Path) -> Path:
    return file.with_name(f"{file.name}.json")
