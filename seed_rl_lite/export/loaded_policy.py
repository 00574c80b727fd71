"""Loads an exported policy, and acts with it from Python."""

import ast
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from seed_rl_lite.envs.masks import mask_input
from seed_rl_lite.envs.table_columns import COLUMNS_KEY, Fields
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.export.contract import Contract
from seed_rl_lite.export.manifest import read_manifest
from seed_rl_lite.hardware.devices import import_tensorflow

# These two are attributes of the SavedModel instead of signatures, because its set of signatures is fixed.
SEEDED = "sample_with_seed"  # Samples with a given seed, which makes `evaluate --sample` reproducible.
PORTABLE = "act_portably"  # Acts greedily, using only operations of LiteRT and ONNX. It takes int64 for uint64.
IN_FLOAT32 = "act_in_float32"  # The same for a runtime without float64. Only a policy with float64 inputs has it.


class DamagedExport(UserError):
    """TensorFlow cannot load the export."""


class LoadedPolicy:
    """An exported policy that plays one episode at a time, and keeps its recurrent state. `load_policy` returns one.

    Args:
        specs: For each exported function, the `tf.TensorSpec` of each input by name.
        call: A function that runs an exported function, given its name, its inputs and optionally a seed.
        manifest: The export's description, with its spaces and its number of training steps.

    Attributes:
        manifest: The export's description.
        functions: The names of the exported functions.
        reads_reward: Whether the policy takes the reward that came with an observation.
    """

    def __init__(
        self, specs: Mapping[str, Mapping[str, Any]], call: Callable[..., Mapping[str, Any]], manifest: dict[str, Any]
    ) -> None:
        self._specs, self._function, self.manifest = specs, call, manifest
        self.functions, self.reads_reward = set(specs), "reward" in specs["serving_default"]
        self._observation_names = ast.literal_eval(manifest["observation"])
        self._action_names = ast.literal_eval(manifest["action"])
        state = specs["serving_default"].get("state")
        self._first_state = np.zeros(0 if state is None else state.shape[1], np.float32)
        self._contract = manifest["space_json"] and Contract(manifest["space_json"])
        self._fields = {role: Fields.from_json(x) for role, x in manifest.get(COLUMNS_KEY, {}).items()}
        self._rng = np.random.default_rng()
        self.reset()

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Loads the export in `directory`."""
        if (manifest := read_manifest(directory)) is None:
            raise UserError(f"{directory} holds no exported policy: give a run's folder, or an export")
        model, specs = load_model(directory)

        def call(name: str, inputs: Mapping[str, np.ndarray], *seed: np.ndarray) -> Any:
            return model.signatures[name](**inputs) if name in model.signatures else getattr(model, name)(inputs, *seed)

        return cls(specs, call, manifest)

    def reset(self) -> None:
        """Resets the recurrent state for a new episode. Call it whenever the environment is reset."""
        self._state = self.initial_state(1)

    def act(self, observation: Any, reward: float = 0.0, *, sample: bool = False, action_mask: Any = None) -> Any:
        """Returns the action for one observation, and advances the recurrent state.

        Args:
            observation: One observation as the environment returned it, without a batch axis. For a Dict or Tuple space
                it is nested in the same way. A policy that learned from an imported table also takes a row, as a dict
                from the names of the columns to their values.
            reward: The reward that came with the observation, or 0 after a reset. It is ignored unless the policy was
                trained to read it, as with `--use_last_reward`.
            sample: Whether to sample the action instead of acting greedily.
            action_mask: The current mask, if the environment gives it through `info` or `action_masks()`.

        Returns:
            An action for `env.step`, with the shape and nesting of the action space, and without a batch axis.
            For a row, it is what the table would hold in the action's column, or a dict if there are several.
        """
        seed = self._rng.integers(2**31, size=2, dtype=np.int32) if sample else None
        outputs, self._state = self.act_batch(*self._one(observation, reward, action_mask), self._state, sample, seed)
        action = _filled(self._action_names, outputs)
        return self._fields["action"].to_cells(action) if self._is_row(observation) else action

    def inspect(self, observation: Any, reward: float = 0.0, *, action_mask: Any = None) -> dict[str, np.ndarray]:
        """Returns the policy's internal outputs for an observation, without advancing the recurrent state.

        Call it before `act` on the same observation.

        Args:
            observation: One observation, as for `act`.
            reward: The reward that came with it, as for `act`.
            action_mask: The current mask, as for `act`.

        Returns:
            Arrays by name, without a batch axis. A Discrete action has `probabilities`, shape [num_actions], and a Box
            action has `mean` and `std`, with the action's shape. Q agents add `q_values`, shape [num_actions]. `value`
            is the scalar state value, if the export has a value function.
        """
        leaves, rewards = self._one(observation, reward, action_mask)
        inputs = leaves | {"reward": rewards, "state": self._state}
        return {name: x[0] for name, x in sorted(self._call("inspect", inputs).items())}

    def initial_state(self, batch_size: int) -> np.ndarray:
        """Returns the recurrent state at the start of an episode, shape [batch_size, state_size]."""
        return np.tile(self._first_state, (batch_size, 1))

    def act_batch(
        self,
        observation: dict[str, np.ndarray],
        reward: np.ndarray,
        state: np.ndarray,
        sample: bool,
        seed: np.ndarray | None = None,
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Chooses actions for a batch of B environments, whose recurrent state the caller keeps.

        Args:
            observation: Each leaf of the observation under its name in the export, shape [B, ...].
            reward: The rewards that came with the observations, shape [B].
            state: The recurrent state, shape [B, state_size]. The size is 0 for a policy without memory.
            sample: Whether to sample the actions instead of acting greedily.
            seed: An int32 seed for the sampling, shape [2].

        Returns:
            Each leaf of the action by name, shape [B, ...], and the next state, shape [B, state_size].
        """
        inputs = observation | {"reward": reward, "state": state}
        if sample and seed is not None and SEEDED in self.functions:
            actions = self._call(SEEDED, inputs, seed)
        else:
            actions = self._call("sample" if sample else "serving_default", inputs)
        return actions, actions.pop("state", state)

    def _call(self, function: str, inputs: Mapping[str, np.ndarray], *seed: np.ndarray) -> dict[str, np.ndarray]:
        """Calls an exported function with those of the `inputs` that it takes."""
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

    def _is_row(self, observation: Any) -> bool:
        return bool(self._fields) and self._fields["observation"].is_row(observation)

    def _one(self, observation: Any, reward: float, action_mask: Any) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns the leaves of one observation and its mask by name, and its reward, as batches of size 1."""
        mask = mask_input(action_mask, self.manifest.get("action_mask"), self._action_names)
        if self._is_row(observation):
            observation = self._fields["observation"].from_row(observation)
        if self._contract:
            return self._contract.checked(observation, reward, mask)
        leaves = named_leaves(self._observation_names, observation)
        return {name: np.asarray(value)[None] for name, value in leaves}, np.array([reward])


def load_model(directory: Path) -> tuple[Any, dict[str, Mapping[str, Any]]]:
    """Returns a loaded SavedModel, and the input specs of each of its functions."""
    import_tensorflow()
    import tensorflow as tf

    try:
        model = tf.saved_model.load(str(directory))
        specs = {name: function.structured_input_signature[1] for name, function in model.signatures.items()}
        return model, specs | {name: specs["serving_default"] for name in (SEEDED, PORTABLE) if hasattr(model, name)}
    except Exception as error:  # Each kind of damage raises a different exception.
        raise DamagedExport(f"{directory} is damaged: `seed-rl-lite export` makes a new one from its run") from error


def named_leaves(names: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name and the value of each leaf. `names` is nested in the same way as `value`."""
    if isinstance(names, str):
        yield names, value
    else:
        for key, child in names.items() if isinstance(names, dict) else enumerate(names):
            # Minari stores every key as a string.
            yield from named_leaves(child, value[str(key) if isinstance(value, Mapping) and key not in value else key])


def _filled(names: Any, outputs: dict[str, np.ndarray]) -> Any:
    """Nests the first row of each output in the structure of `names`."""
    if isinstance(names, str):
        return outputs[names][0]
    if isinstance(names, dict):
        return {key: _filled(child, outputs) for key, child in names.items()}
    return tuple(_filled(child, outputs) for child in names)
