"""Acting with an export from Python."""

import ast
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from seed_rl_lite.errors import UserError
from seed_rl_lite.learner.devices import import_tensorflow
from seed_rl_lite.runs.folder import RunFolder, check_format, tensorflow_path
from seed_rl_lite.settings import require

MANIFEST = Path("assets.extra/seed_rl_lite.json")


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """None if there is none, or it is damaged."""
    try:
        manifest = json.loads((directory / MANIFEST).read_text())
    except (OSError, ValueError):
        return None
    check_format(manifest["format_version"], directory)
    return manifest


class DamagedExport(UserError):
    pass


class LoadedPolicy:
    """An exported policy that follows one episode at a time. Make it with `load_policy`."""

    def __init__(self, directory: Path, manifest: dict[str, Any]) -> None:
        import_tensorflow()
        import tensorflow as tf

        try:
            self._model = tf.saved_model.load(str(directory))
            self._specs = self._model.signatures["serving_default"].structured_input_signature[1]
        except Exception as error:  # Each kind of damage has its own type.
            raise DamagedExport(
                f"{directory} is damaged: `seed-rl-lite export` makes a new one from its run"
            ) from error
        self.manifest, self.can_seed = manifest, hasattr(self._model, "sample_with_seed")
        self._observation_names = ast.literal_eval(manifest["observation"])
        self._action_names = ast.literal_eval(manifest["action"])
        self.reset()

    def reset(self) -> None:
        """Forgets the episode so far. Call it whenever the environment is reset."""
        self._state = self.initial_state(1)

    def act(self, observation: Any, reward: float = 0.0, *, sample: bool = False) -> Any:
        """The action for one observation, and for the reward that came with it."""
        inputs = {name: np.asarray(value)[None] for name, value in _named(self._observation_names, observation)}
        outputs, self._state = self.act_batch(inputs, np.array([reward]), self._state, sample)
        return _filled(self._action_names, outputs)

    def initial_state(self, batch_size: int) -> np.ndarray:
        return np.zeros((batch_size, self._specs["state"].shape[1] if "state" in self._specs else 0), np.float32)

    def act_batch(
        self,
        observation: dict[str, np.ndarray],
        reward: np.ndarray,
        state: np.ndarray,
        sample: bool,
        seed: np.ndarray | None = None,
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Calls a signature with the inputs that it has. Returns the actions by name, and the next state."""
        inputs = observation | {"reward": reward, "state": state}
        for name, spec in self._specs.items():
            require(name in inputs, f"the policy needs {name}, which this environment does not give")
            fits = spec.shape.is_compatible_with(inputs[name].shape)
            require(fits, f"{name} has shape {inputs[name].shape[1:]}, but the policy takes {spec.shape[1:]}")
        inputs = {name: inputs[name].astype(spec.dtype.as_numpy_dtype) for name, spec in self._specs.items()}
        if sample and seed is not None and self.can_seed:
            outputs = self._model.sample_with_seed(inputs, seed)
        else:
            outputs = self._model.signatures["sample" if sample else "serving_default"](**inputs)
        actions = {name: tensor.numpy() for name, tensor in outputs.items()}
        return actions, actions.pop("state", state)


def load_policy(path: str | os.PathLike[str]) -> LoadedPolicy:
    """Loads an export, or the `saved_model` of a run folder."""
    directory = tensorflow_path(path)
    directory = directory if (directory / MANIFEST).exists() else RunFolder(directory).model()
    manifest = read_manifest(directory)
    require(manifest is not None, f"{path} holds no exported policy: give a finished run's folder, or an export")
    assert manifest is not None
    return LoadedPolicy(directory, manifest)


def _named(names: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(names, str):
        yield names, value
    else:
        for key, child in names.items() if isinstance(names, dict) else enumerate(names):
            yield from _named(child, value[key])


def _filled(names: Any, outputs: dict[str, np.ndarray]) -> Any:
    if isinstance(names, str):
        return outputs[names][0]
    if isinstance(names, dict):
        return {key: _filled(child, outputs) for key, child in names.items()}
    return tuple(_filled(child, outputs) for child in names)
