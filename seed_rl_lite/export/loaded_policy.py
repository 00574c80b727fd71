"""Acting with an export from Python."""

import ast
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from seed_rl_lite.errors import UserError, require
from seed_rl_lite.hardware.devices import import_tensorflow
from seed_rl_lite.storage import migrations
from seed_rl_lite.storage.files import tensorflow_path
from seed_rl_lite.storage.folder import RunFolder, check_format

MANIFEST = Path("assets.extra/seed_rl_lite.json")
# Functions of a SavedModel that are no signatures, since those are fixed.
SEEDED = "sample_with_seed"  # With it, `evaluate` can repeat its samples.
PORTABLE = "act_portably"  # Greedy, in operations that other runtimes have. It takes int64 for uint64.


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """None if there is none, or it is damaged."""
    try:
        manifest = json.loads((directory / MANIFEST).read_text())
    except (OSError, ValueError):
        return None
    check_format(manifest["format_version"], directory)
    return migrations.manifest(manifest)


class DamagedExport(UserError):
    pass


class LoadedPolicy:
    """An exported policy that follows one episode at a time. Make it with `load_policy`.

    Args:
        specs: the inputs of each of its functions, by name.
        call: takes a function's name, its inputs, and any seed.
        manifest: the export's.
    """

    def __init__(
        self, specs: Mapping[str, Mapping[str, Any]], call: Callable[..., Mapping[str, Any]], manifest: dict[str, Any]
    ) -> None:
        self._specs, self._function, self.manifest = specs, call, manifest
        self.functions = set(specs)
        self._observation_names = ast.literal_eval(manifest["observation"])
        self._action_names = ast.literal_eval(manifest["action"])
        state = specs["serving_default"].get("state")
        self._first_state = np.zeros(0 if state is None else state.shape[1], np.float32)
        self.reset()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Loads an export, or the `saved_model` of a run folder."""
        directory = tensorflow_path(path)
        directory = directory if (directory / MANIFEST).exists() else RunFolder(directory).model()
        if (manifest := read_manifest(directory)) is None:
            raise UserError(f"{path} holds no exported policy: give a finished run's folder, or an export")
        model, specs = load_model(directory)

        def call(name: str, inputs: Mapping[str, np.ndarray], *seed: np.ndarray) -> Any:
            return model.signatures[name](**inputs) if name in model.signatures else getattr(model, name)(inputs, *seed)

        return cls(specs, call, manifest)

    def reset(self) -> None:
        """Forgets the episode so far. Call it whenever the environment is reset."""
        self._state = self.initial_state(1)

    def act(self, observation: Any, reward: float = 0.0, *, sample: bool = False) -> Any:
        """The action for one observation, and for the reward that came with it."""
        outputs, self._state = self.act_batch(self._one(observation), np.array([reward]), self._state, sample)
        return _filled(self._action_names, outputs)

    def inspect(self, observation: Any, reward: float = 0.0) -> dict[str, np.ndarray]:
        """What the policy makes of the observation that it is about to act on. It changes no state."""
        inputs = self._one(observation) | {"reward": np.array([reward]), "state": self._state}
        return {name: x[0] for name, x in sorted(self._call("inspect", inputs).items())}

    def initial_state(self, batch_size: int) -> np.ndarray:
        return np.tile(self._first_state, (batch_size, 1))

    def act_batch(
        self,
        observation: dict[str, np.ndarray],
        reward: np.ndarray,
        state: np.ndarray,
        sample: bool,
        seed: np.ndarray | None = None,
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns the actions by name, and the next state."""
        inputs = observation | {"reward": reward, "state": state}
        if sample and seed is not None and SEEDED in self.functions:
            actions = self._call(SEEDED, inputs, seed)
        else:
            actions = self._call("sample" if sample else "serving_default", inputs)
        return actions, actions.pop("state", state)

    def _call(self, function: str, inputs: Mapping[str, np.ndarray], *seed: np.ndarray) -> dict[str, np.ndarray]:
        """With those of the `inputs` that it has."""
        require(
            function in self._specs,
            f"this export has no {function}: `seed-rl-lite export` makes a new one from its run",
        )
        specs = self._specs[function]
        for name, spec in specs.items():
            require(name in inputs, f"the policy needs {name}, which this environment does not give")
            if not spec.shape.is_compatible_with(inputs[name].shape):
                raise UserError(f"{name} has shape {inputs[name].shape[1:]}, but the policy takes {spec.shape[1:]}")
        typed = {name: inputs[name].astype(spec.dtype.as_numpy_dtype) for name, spec in specs.items()}
        return {name: tensor.numpy() for name, tensor in self._function(function, typed, *seed).items()}

    def _one(self, observation: Any) -> dict[str, np.ndarray]:
        return {name: np.asarray(value)[None] for name, value in named_leaves(self._observation_names, observation)}


def load_model(directory: Path) -> tuple[Any, dict[str, Mapping[str, Any]]]:
    """The SavedModel, and the inputs of its functions."""
    import_tensorflow()
    import tensorflow as tf

    try:
        model = tf.saved_model.load(str(directory))
        specs = {name: function.structured_input_signature[1] for name, function in model.signatures.items()}
        return model, specs | {name: specs["serving_default"] for name in (SEEDED, PORTABLE) if hasattr(model, name)}
    except Exception as error:  # Each kind of damage has its own type.
        raise DamagedExport(f"{directory} is damaged: `seed-rl-lite export` makes a new one from its run") from error


def named_leaves(names: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(names, str):
        yield names, value
    else:
        for key, child in names.items() if isinstance(names, dict) else enumerate(names):
            # Minari has only texts as keys.
            yield from named_leaves(child, value[str(key) if isinstance(value, Mapping) and key not in value else key])


def _filled(names: Any, outputs: dict[str, np.ndarray]) -> Any:
    if isinstance(names, str):
        return outputs[names][0]
    if isinstance(names, dict):
        return {key: _filled(child, outputs) for key, child in names.items()}
    return tuple(_filled(child, outputs) for child in names)
