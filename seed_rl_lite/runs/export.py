"""The policy as a SavedModel that needs nothing but TensorFlow."""

import json
from collections.abc import Iterable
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
    """Traces the two signatures once, and writes them with any set of weights."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        with tf.device("CPU:0"):
            self._weights = WeightCopy(named(policy))
        self._module = tf.Module()
        self._module.weights = self._weights.variables
        self._signatures = {
            "serving_default": self._signature(sample=False),
            "sample": self._signature(sample=True),
        }

    def write(self, directory: Path, weights: Iterable[Any], steps: int) -> None:
        self._weights.assign(weights)
        spaces = self._policy.spaces
        manifest = {
            "format_version": FORMAT_VERSION,
            "steps": steps,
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

    def _signature(self, sample: bool) -> Any:
        policy, distribution = self._policy, self._policy.distribution
        leaves = policy.spaces.observation_leaves
        specs = [tf.TensorSpec([None, *x.space.shape], x.space.dtype, x.name("observation")) for x in leaves]
        if policy.reads_reward:
            specs.append(tf.TensorSpec([None], tf.float32, "reward"))
        if policy.state_size:
            specs.append(tf.TensorSpec([None, policy.state_size], tf.float32, "state"))

        explores = sample and policy.sampling_epsilon > 0

        def act(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            inputs = {spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}
            batch = tf.shape(tensors[0])[:1]
            state = inputs["state"] if policy.state_size else tf.zeros([batch[0], 0])
            at_random = tf.random.uniform(batch) < policy.sampling_epsilon if explores else None
            noise = policy.noise(distribution.noise(batch), at_random) if sample else None
            observation = Observation(tensors[: len(leaves)], inputs.get("reward"))
            action, columns, state = policy.act(self._weights.variables, observation, state, noise)
            outputs = {leaf.name("action"): x for leaf, x in zip(policy.spaces.action_leaves, action, strict=True)}
            outputs |= {"state": state} if policy.state_size else {}
            with tf.control_dependencies([without_nan(columns["parameters"])]):
                return tf.nest.map_structure(tf.identity, outputs)

        return tf.function(act, autograph=False).get_concrete_function(*specs)
