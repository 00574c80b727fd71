"""The policy as a SavedModel that needs nothing but TensorFlow."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from seed_rl_lite.distributions.base import without_nan
from seed_rl_lite.envs.spaces import nest
from seed_rl_lite.errors import TrainingError
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.policy import Observation, Policy
from seed_rl_lite.networks.weight_copy import WeightCopy
from seed_rl_lite.runs.folder import FORMAT_VERSION, replacing
from seed_rl_lite.runs.served import MANIFEST


class Exporter:
    """Traces the signatures once, and writes them with any set of weights."""

    def __init__(self, policy: Policy, trained_on: Mapping[str, Any]) -> None:
        self._policy, self._trained_on = policy, trained_on
        with tf.device("CPU:0"):
            self._weights = WeightCopy(named(policy))
        self._module = tf.Module()
        self._module.weights = self._weights.variables
        specs, seed = _specs(policy), tf.TensorSpec([2], tf.int32, "seed")
        # No signature, since those are fixed. With it, `evaluate` can repeat its samples.
        self._module.sample_with_seed = seeded = tf.function(self._act, [specs, seed], autograph=False)

        def signature(act: Callable[[dict[str, tf.Tensor]], Any]) -> Any:
            function = tf.function(lambda *inputs: act(dict(zip(specs, inputs, strict=True))), autograph=False)
            return function.get_concrete_function(*specs.values())

        self._signatures = {
            "serving_default": signature(lambda inputs: self._act(inputs, None)),
            "sample": signature(lambda inputs: seeded(inputs, tf.random.uniform([2], 0, 2**31 - 1, tf.int32))),
        }

    def write(self, directory: Path, weights: Iterable[Any], steps: int) -> None:
        self._weights.assign(weights)
        spaces = self._policy.spaces
        manifest = {
            "format_version": FORMAT_VERSION,
            "steps": steps,
            **self._trained_on,
            # Python literals, since JSON has neither tuples nor integer keys.
            "observation": repr(nest(spaces.observation, [x.name("observation") for x in spaces.observation_leaves])),
            "action": repr(nest(spaces.action, [x.name("action") for x in spaces.action_leaves])),
        }
        try:
            with replacing(directory) as draft:
                options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
                tf.saved_model.save(self._module, str(draft), self._signatures, options)
                (draft / MANIFEST).parent.mkdir()
                (draft / MANIFEST).write_text(json.dumps(manifest))
        except (OSError, tf.errors.OpError) as error:
            raise TrainingError(f"writing {directory} failed, and what was there is intact: {error}") from None

    def _act(self, inputs: dict[str, tf.Tensor], seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
        policy, noise = self._policy, None
        leaves = [inputs[leaf.name("observation")] for leaf in policy.spaces.observation_leaves]
        batch = tf.shape(leaves[0])[0]
        if seed is not None:
            uniform = tf.random.stateless_uniform([batch, policy.distribution.noise_size + 1], seed)
            noise = policy.noise(
                uniform[:, 1:], uniform[:, 0] < policy.sampling_epsilon if policy.sampling_epsilon else None
            )
        state = inputs["state"] if policy.state_size else tf.zeros([batch, 0])
        action, columns, state = policy.act(
            self._weights.variables, Observation(leaves, inputs.get("reward")), state, noise
        )
        outputs = {leaf.name("action"): x for leaf, x in zip(policy.spaces.action_leaves, action, strict=True)}
        outputs |= {"state": state} if policy.state_size else {}
        with tf.control_dependencies([without_nan(columns["parameters"])]):
            return tf.nest.map_structure(tf.identity, outputs)


def _specs(policy: Policy) -> dict[str, tf.TensorSpec]:
    leaves = policy.spaces.observation_leaves
    specs = [tf.TensorSpec([None, *x.space.shape], x.space.dtype, x.name("observation")) for x in leaves]
    if policy.reads_reward:
        specs.append(tf.TensorSpec([None], tf.float32, "reward"))
    if policy.state_size:
        specs.append(tf.TensorSpec([None, policy.state_size], tf.float32, "state"))
    return {spec.name: spec for spec in specs}
