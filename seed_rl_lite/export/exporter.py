"""Exports a policy as a SavedModel that needs only TensorFlow, or serves the same functions from memory."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from seed_rl_lite.distributions.base import without_nan
from seed_rl_lite.envs.spaces import nest
from seed_rl_lite.errors import TrainingError
from seed_rl_lite.export.loaded_policy import MANIFEST, PORTABLE, SEEDED, LoadedPolicy
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.policy import Observation, Policy, Signature
from seed_rl_lite.networks.weight_copy import WeightCopy
from seed_rl_lite.storage.files import replacing
from seed_rl_lite.storage.folder import FORMAT_VERSION

Tensors = Mapping[str, tf.Tensor]


class Exporter:
    """Traces each of a policy's exported functions once, on first use, and runs or writes it with any weights.

    Args:
        policy: The policy to export.
        about: Additional entries for the export's manifest.
    """

    def __init__(self, policy: Policy, about: Mapping[str, Any]) -> None:
        self._policy, self._about = policy, about
        with tf.device("CPU:0"):
            self._weights = WeightCopy(named(policy))
        self._loaded: Iterable[Any] = ()
        self._module, specs = tf.Module(), _specs(policy)
        self._module.weights = self._weights.variables
        by_name, seed = {spec.name: spec for spec in specs}, tf.TensorSpec([2], tf.int32, "seed")
        greedy = tf.function(lambda inputs: self._decide(inputs, None), [by_name], autograph=False)
        seeded = tf.function(lambda *x: self._checked(*self._decide(*x)), [by_name, seed], autograph=False)
        setattr(self._module, SEEDED, seeded)
        signed = {x.name: tf.TensorSpec(x.shape, tf.int64, x.name) for x in specs if x.dtype == tf.uint64}
        decide = greedy.python_function if signed else greedy
        portable = tf.function(lambda inputs: self._portable(*decide(inputs)), [by_name | signed], autograph=False)
        setattr(self._module, PORTABLE, portable)
        self._signatures = {
            "serving_default": Signature(lambda inputs: self._checked(*greedy(inputs)), specs),
            "sample": Signature(lambda inputs: seeded(inputs, tf.random.uniform([2], 0, 2**31 - 1, tf.int32)), specs),
            "inspect": Signature(self._reading_the_copy(lambda inputs: policy.inspect(*self._read(inputs))), specs),
        } | {name: x._replace(function=self._reading_the_copy(x.function)) for name, x in policy.signatures().items()}
        self._traced = functools.cache(self._trace)

    def write(self, directory: Path, weights: Iterable[Any], steps: int) -> None:
        """Writes a SavedModel with these `weights`, trained for `steps`. It replaces `directory` only once complete."""
        self._load(weights)
        signatures = {name: self._traced(name) for name in self._signatures}
        try:
            with replacing(directory) as draft:
                options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
                tf.saved_model.save(self._module, str(draft), signatures, options)
                (draft / MANIFEST).parent.mkdir()
                (draft / MANIFEST).write_text(json.dumps(self._manifest(steps)))
        except (OSError, tf.errors.OpError) as error:
            raise TrainingError(f"writing {directory} failed, and what was there is intact: {error}") from None

    def live(self, weights: Iterable[Any], steps: int, policy_class: type[LoadedPolicy] = LoadedPolicy) -> LoadedPolicy:
        """Returns the policy that writing and loading would give, without a file. The `weights` must not change."""

        def call(name: str, inputs: Tensors, *seed: Any) -> Tensors:
            with tf.device("CPU:0"):
                self._load(weights)
                if name == SEEDED:
                    return getattr(self._module, SEEDED)(inputs, *seed)
                return self._traced(name)(*(inputs[spec.name] for spec in self._signatures[name].inputs))

        specs = {name: {spec.name: spec for spec in x.inputs} for name, x in self._signatures.items()}
        return policy_class(specs | {SEEDED: specs["sample"]}, call, self._manifest(steps))

    def _load(self, weights: Iterable[Any]) -> None:
        if weights is not self._loaded:
            self._weights.assign(weights)
            self._loaded = weights

    def _trace(self, name: str) -> Any:
        function, specs = self._signatures[name]
        names = [spec.name for spec in specs]
        with tf.device(None):
            by_name = tf.function(lambda *inputs: function(dict(zip(names, inputs, strict=True))), autograph=False)
            return by_name.get_concrete_function(*specs)

    def _manifest(self, steps: int) -> dict[str, Any]:
        spaces = self._policy.spaces
        return {
            "format_version": FORMAT_VERSION,
            "steps": steps,
            **self._about,
            # Python literals, since JSON has neither tuples nor integer keys.
            "observation": repr(nest(spaces.observation, [x.name("observation") for x in spaces.observation_leaves])),
            "action": repr(nest(spaces.action, [x.name("action") for x in spaces.action_leaves])),
            # The size and origin of the input `action_mask`, or None if the policy has no such input.
            "action_mask": spaces.mask_input and spaces.mask_input._asdict(),
            "typical": {  # A converted model is checked on observations from these ranges.
                leaf.name("observation"): [bound.tolist() for bound in self._policy.typical_range(index)]
                for index, leaf in enumerate(spaces.observation_leaves)
            },
        }

    def _reading_the_copy(self, function: Callable[[Tensors], Any]) -> Callable[[Tensors], Any]:
        """Wraps `function` so that it reads the exporter's copy of the weights instead of those being trained."""

        def wrapped(inputs: Tensors) -> Any:
            with self._weights.in_use():
                return function(inputs)

        return wrapped

    def _read(self, inputs: Tensors) -> tuple[Observation, tf.Tensor]:
        leaves = [inputs[leaf.name("observation")] for leaf in self._policy.spaces.observation_leaves]
        state = inputs["state"] if self._policy.state_size else tf.zeros([tf.shape(leaves[0])[0], 0])
        return Observation(leaves, inputs.get("reward")), state

    def _decide(self, inputs: Tensors, seed: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the pre-squash samples (greedy without a `seed`), the distribution parameters and the next state."""
        policy, noise, (observation, state) = self._policy, None, self._read(inputs)
        if seed is not None:
            uniform = tf.random.stateless_uniform([tf.shape(state)[0], policy.distribution.noise_size + 1], seed)
            noise = policy.noise(
                uniform[:, 1:], uniform[:, 0] < policy.sampling_epsilon if policy.sampling_epsilon else None
            )
        _, columns, state = policy.act(self._weights.variables, observation, state, noise)
        return columns["draw"], columns["parameters"], state

    def _checked(self, draws: tf.Tensor, parameters: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the actions and the state by name, behind a check that the parameters hold no NaN."""
        outputs = self._named(self._policy.distribution.to_action(draws), state)
        with tf.control_dependencies([without_nan(parameters)]):
            return tf.nest.map_structure(tf.identity, outputs)

    def _portable(self, draws: tf.Tensor, _: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._named(self._policy.distribution.to_portable_action(draws), state)

    def _named(self, action: Any, state: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = {leaf.name("action"): leaf.pick(action) for leaf in self._policy.spaces.action_leaves}
        return outputs | ({"state": state} if self._policy.state_size else {})


def _specs(policy: Policy) -> Sequence[tf.TensorSpec]:
    leaves = policy.spaces.observation_leaves
    specs = [tf.TensorSpec([None, *x.space.shape], x.space.dtype, x.name("observation")) for x in leaves]
    if policy.reads_reward:
        specs.append(tf.TensorSpec([None], tf.float32, "reward"))
    if policy.state_size:
        specs.append(tf.TensorSpec([None, policy.state_size], tf.float32, "state"))
    return specs
