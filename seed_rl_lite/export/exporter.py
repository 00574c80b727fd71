"""Exports a policy as a SavedModel that needs only TensorFlow, or serves the same functions from memory."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf

from seed_rl_lite.distributions.base import without_nan
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.critic_keys import acting_spaces, critic_leaves
from seed_rl_lite.envs.spaces import Spaces, nest
from seed_rl_lite.export import guards
from seed_rl_lite.export.loaded_policy import IN_FLOAT32, PORTABLE, SEEDED, LoadedPolicy
from seed_rl_lite.export.manifest import MANIFEST
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.policy import Observation, Policy, Signature, in_float32
from seed_rl_lite.networks.weight_copy import WeightCopy
from seed_rl_lite.storage.files import replacing
from seed_rl_lite.storage.folder import FORMAT_VERSION

_P = TypeVar("_P", bound=LoadedPolicy)
Tensors = Mapping[str, tf.Tensor]


class Exporter:
    """Traces each of a policy's exported functions once, on first use, and runs or writes it with any weights.

    Args:
        policy: The policy to export.
        about: Additional entries for the export's manifest.
    """

    def __init__(self, policy: Policy, about: Mapping[str, Any]) -> None:
        self._policy, self._about = policy, about
        self._spaces = acting_spaces(policy.spaces, policy.critic_keys)
        hidden = critic_leaves(policy.spaces, policy.critic_keys)
        shown = (place for place in range(len(policy.spaces.observation_leaves)) if place not in hidden)
        # The name of each input, by its place among the policy's own leaves.
        self._names = {i: x.name("observation") for i, x in zip(shown, self._spaces.observation_leaves, strict=True)}
        with tf.device("CPU:0"):
            self._weights = WeightCopy(named(policy))
        self._loaded: Iterable[Any] = ()
        self._module, specs = tf.Module(), _specs(policy, self._spaces)
        self._module.weights = self._weights.variables
        by_name, seed = {spec.name: spec for spec in specs}, tf.TensorSpec([2], tf.int32, "seed")
        greedy = tf.function(lambda inputs: self._decide(inputs, None), [by_name], autograph=False)
        seeded = tf.function(lambda *x: self._checked(x[0], *self._decide(*x)), [by_name, seed], autograph=False)
        setattr(self._module, SEEDED, seeded)
        signed = {x.name: tf.TensorSpec(x.shape, tf.int64, x.name) for x in specs if x.dtype == tf.uint64}
        decide = greedy.python_function if signed else greedy
        portable = tf.function(lambda inputs: self._portable(*decide(inputs)), [by_name | signed], autograph=False)
        setattr(self._module, PORTABLE, portable)

        def rounded(inputs: Tensors) -> Tensors:
            return self._portable(*self._decide(dict(zip(inputs, in_float32(inputs.values()), strict=True)), None))

        if any(spec.dtype == tf.float64 for spec in specs):
            setattr(self._module, IN_FLOAT32, tf.function(rounded, [by_name | signed], autograph=False))
        self._signatures = {
            "serving_default": Signature(lambda inputs: self._checked(inputs, *greedy(inputs)), specs),
            "sample": Signature(lambda inputs: seeded(inputs, _fresh_seed()), specs),
            "inspect": Signature(
                self._reading_the_copy(lambda inputs: self._guarded(inputs, policy.inspect(*self._read(inputs)))), specs
            ),
        } | {name: x._replace(function=self._reading_the_copy(x.function)) for name, x in policy.signatures().items()}
        self._traced = functools.cache(self._trace)

    def prepare(self) -> None:
        """Traces the functions that `write` needs, for a caller who has time to spare now.

        A function that cannot be traced raises its error in `write`, so that timing does not decide where a run ends.
        """
        with contextlib.suppress(Exception), tf.device(None):
            for name in self._signatures:
                self._traced(name)
            getattr(self._module, PORTABLE).get_concrete_function()

    def write(self, directory: Path, weights: Iterable[Any], entries: Mapping[str, Any]) -> None:
        """Writes a SavedModel with these `weights`, and these further `entries` in its manifest, all or nothing."""
        self._load(weights)
        signatures = {name: self._traced(name) for name in self._signatures}
        entries = {**entries, "needs_float64": self._policy.needs_float64(self._weights.variables)}
        with replacing(directory, tf.errors.OpError) as draft:
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(self._module, str(draft), signatures, options)
            (draft / MANIFEST).parent.mkdir()
            (draft / MANIFEST).write_text(json.dumps(self._manifest(entries)))

    def live(self, weights: Iterable[Any], steps: int, policy_class: type[_P]) -> _P:
        """Returns the policy that writing and loading would give, without a file. The `weights` must not change."""

        def call(name: str, inputs: Tensors, *seed: Any) -> Tensors:
            with tf.device("CPU:0"):
                self._load(weights)
                if name == SEEDED:
                    return getattr(self._module, SEEDED)(inputs, *seed)
                return self._traced(name)(*(inputs[spec.name] for spec in self._signatures[name].inputs))

        specs = {name: {spec.name: spec for spec in x.inputs} for name, x in self._signatures.items()}
        return policy_class(
            specs | dict.fromkeys((SEEDED, PORTABLE), specs["sample"]), call, self._manifest({"steps": steps})
        )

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

    def _manifest(self, entries: Mapping[str, Any]) -> dict[str, Any]:
        spaces = self._spaces
        return {
            "format_version": FORMAT_VERSION,
            "space_json": space_json.to_json(spaces),
            **self._about,
            **entries,
            # Python literals, since JSON has neither tuples nor integer keys.
            "observation": repr(nest(spaces.observation, [x.name("observation") for x in spaces.observation_leaves])),
            "action": repr(nest(spaces.action, [x.name("action") for x in spaces.action_leaves])),
            # The size and origin of the input `action_mask`, or None if the policy has no such input.
            "action_mask": spaces.mask_input and spaces.mask_input._asdict(),
            "typical": {  # A converted model is checked on observations from these ranges.
                name: [bound.tolist() for bound in self._policy.typical_range(place)]
                for place, name in self._names.items()
            },
        }

    def _reading_the_copy(self, function: Callable[[Tensors], Any]) -> Callable[[Tensors], Any]:
        """Wraps `function` so that it reads the exporter's copy of the weights instead of those being trained."""

        def wrapped(inputs: Tensors) -> Any:
            with self._weights.in_use():
                return function(inputs)

        return wrapped

    def _read(self, inputs: Tensors) -> tuple[Observation, tf.Tensor]:
        """Returns the policy's inputs, with zeros for the leaves that only a critic reads."""
        given = {place: inputs[name] for place, name in self._names.items()}
        size = tf.shape(next(iter(given.values())))[0]
        leaves = [
            given[place] if place in given else tf.zeros([size, *x.space.shape])
            for place, x in enumerate(self._policy.spaces.observation_leaves)
        ]
        state = inputs["state"] if self._policy.state_size else tf.zeros([size, 0])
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

    def _checked(
        self, inputs: Tensors, draws: tf.Tensor, parameters: tf.Tensor, state: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Returns the actions and the state by name, behind checks of the inputs and of the parameters."""
        outputs = self._guarded(inputs, self._named(self._policy.distribution.to_action(draws), state))
        with tf.control_dependencies(list(outputs.values())), tf.control_dependencies([without_nan(parameters)]):
            return tf.nest.map_structure(tf.identity, outputs)

    def _guarded(self, inputs: Tensors, outputs: Tensors) -> dict[str, tf.Tensor]:
        check = tf.debugging.Assert(guards.are_valid(inputs, self._spaces), [guards.REFUSAL])
        with tf.control_dependencies([check]):
            return {name: tf.identity(x) for name, x in outputs.items()}

    def _portable(self, draws: tf.Tensor, _: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._named(self._policy.distribution.to_portable_action(draws), state)

    def _named(self, action: Any, state: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = {leaf.name("action"): leaf.pick(action) for leaf in self._policy.spaces.action_leaves}
        return outputs | ({"state": state} if self._policy.state_size else {})


def _fresh_seed() -> tf.Tensor:
    """Returns a seed that differs in every load. `tf.random.uniform` would bake in the process's global seed."""
    return tf.raw_ops.RandomUniformInt(shape=[2], minval=0, maxval=2**31 - 1, seed=0, seed2=0)


def _specs(policy: Policy, spaces: Spaces) -> Sequence[tf.TensorSpec]:
    leaves = spaces.observation_leaves
    specs = [tf.TensorSpec([None, *x.space.shape], x.space.dtype, x.name("observation")) for x in leaves]
    if policy.reads_reward:
        specs.append(tf.TensorSpec([None], tf.float32, "reward"))
    if policy.state_size:
        specs.append(tf.TensorSpec([None, policy.state_size], tf.float32, "state"))
    return specs
