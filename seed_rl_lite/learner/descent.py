"""One gradient step, on one device or several."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig, devices_of
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.add_ons import AddOns
from seed_rl_lite.learner.optimizers import RULES
from seed_rl_lite.learner.reports import SKIPPED, Loss, Report
from seed_rl_lite.named_state import Part, Slice, storage, trainable
from seed_rl_lite.networks.statistics import count

_WORTH_FUSING = 500_000  # Weights. For fewer, entering XLA from a plain graph costs more than it saves.


class Descent(Part):
    """Minimises losses, with the config's optimizer, schedule and clipping.

    Args:
        config: the run's.
        parts: by name, whatever holds the variables to train.
        add_ons: whose losses join each step's, and whose variables are trained too.
        speeds: factors on the learning rate, by a variable's name. One that changes is a function.
    """

    def __init__(
        self,
        config: RuntimeConfig,
        parts: Mapping[str, object],
        add_ons: AddOns | None = None,
        speeds: Mapping[str, float | Callable[[], tf.Tensor | float]] | None = None,
    ) -> None:
        self._config, self._add_ons, self._speeds = config, add_ons, speeds or {}
        self._variables = trainable(parts)
        require(
            bool(self._variables), f"there are no trainable weights in {', '.join(parts)}: call its layers once first"
        )
        if add_ons is not None:
            self._variables |= trainable({"add_ons": add_ons}, excluding=(parts, add_ons.policy))
        # The optimizer sees all weights as one vector: a few large operations compile and run much faster
        # than a dozen small ones for each layer.
        self._sizes = [math.prod(variable.shape) for variable in self._variables.values()]
        self._rule = RULES[config.optimizer]
        self._moments = {name: tf.Variable(tf.zeros([sum(self._sizes)]), False) for name in self._rule.moments}
        self.steps = tf.Variable(0, False, dtype=tf.int64)  # Taken so far; one that is skipped does not count.
        decay = 0.01 if config.weight_decay is None else config.weight_decay
        self._decay, devices = decay if config.optimizer == "adamw" else 0.0, devices_of(config)
        # Variables and optimizer stay on the first device, so agents need no distribution-aware code.
        self._strategy = tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else None

    def members(self) -> Mapping[str, object]:
        """Each variable's moments go by its name, so that a checkpoint still fits once another is added."""
        places = list(zip(self._variables.items(), itertools.accumulate(self._sizes, initial=0), strict=False))
        return {"steps": self.steps} | {
            moment: {name: Slice(flat, start, tuple(variable.shape)) for (name, variable), start in places}
            for moment, flat in self._moments.items()
        }

    @property
    def splits_batches(self) -> bool:
        return self._strategy is not None

    def schedule(self, progress: tf.Tensor) -> tf.Tensor:
        """The factor on the learning rate, when the fraction `progress` of the run is over."""
        match self._config.learning_rate_schedule:
            case "linear":
                return 1 - progress
            case "cosine":
                return (1 + tf.cos(math.pi * progress)) / 2
            case "constant":
                return tf.ones_like(progress)

    def step(self, loss: Callable[..., Loss], unroll: Unroll, *constants: Any, pace: tf.Tensor) -> Report:
        """Takes a step. If the gradient is not finite, nothing moves.

        Args:
            loss: is called with `unroll` and `constants`, or with one device's share of them.
            unroll: the steps to learn from.
            constants: nests of tensors with the batch as axis 1, such as targets.
            pace: the factor on the learning rate, usually from `schedule`.
        """
        seed = tf.cast(tf.stack([self._config.seed % 2**30, self.steps % 2**31]), tf.int32)

        def gradients_of(unroll: Unroll, *constants: Any) -> tuple[list[tf.Tensor], Report]:
            variables = [storage(variable) for variable in self._variables.values()]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(variables)
                result = loss(unroll, *constants)
                result = result if self._add_ons is None else self._add_ons.added_to(result, unroll, seed)
            gradients = tape.gradient(result.value, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
            return [tf.convert_to_tensor(x) for x in gradients], Report(result.logs, result.feedback)

        data = (unroll, *constants)
        gradients, report = self._shared(gradients_of, data) if self._strategy else gradients_of(*data)
        rate = self._config.learning_rate * pace
        fuse = self._config.xla != "off" and sum(self._sizes) >= _WORTH_FUSING
        norm = tf.function(self._apply, autograph=False, jit_compile=fuse)(gradients, rate)
        skipped = tf.cast(~tf.math.is_finite(norm), tf.float32)
        return report._replace(logs=report.logs | {"gradient_norm": norm, "learning_rate": rate, SKIPPED: skipped})

    def _apply(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> tf.Tensor:
        gradient = tf.concat([tf.cast(tf.reshape(part, [-1]), tf.float32) for part in gradients], 0)
        norm = tf.sqrt(tf.reduce_sum(tf.square(gradient)))
        finite, limit = tf.math.is_finite(norm), min(self._config.clip_norm or 0, 1e30)
        scale = tf.where(finite, limit / tf.maximum(norm, limit) if limit else 1.0, 0.0)
        gradient = tf.math.multiply_no_nan(gradient, scale)
        step, heed = tf.cast(self.steps + 1, tf.float32), tf.cast(finite, tf.float32)
        direction, moments = self._rule.direction(gradient, self._moments, step, heed)
        for name, flat in self._moments.items():
            flat.assign(moments[name])
        self.steps.assign_add(tf.cast(finite, tf.int64))
        rate, changes = rate * heed, tf.split(direction, self._sizes)
        for (name, variable), change in zip(self._variables.items(), changes, strict=True):
            value = tf.cast(storage(variable), tf.float32)
            change = tf.reshape(change, variable.shape)
            if self._decay and len(variable.shape) > 1:  # Biases, scales and multipliers are no penalty.
                change += self._decay * value
            speed = self._speeds.get(name, 1.0)
            moved = tf.cast(value - (speed() if callable(speed) else speed) * rate * change, variable.dtype)
            variable.assign(moved if variable.constraint is None else variable.constraint(moved))
        return norm

    def _shared(self, gradients_of: Callable[..., Any], data: tuple[Any, ...]) -> tuple[list[tf.Tensor], Report]:
        """Each device's mean is weighted by its real rows, which gives the whole batch's mean exactly."""
        strategy, real = self._strategy, data[0].real
        assert strategy is not None
        shares = np.array_split(range(real.shape[1]), strategy.num_replicas_in_sync)

        def share(context: tf.distribute.experimental.ValueContext) -> Any:
            own = shares[context.replica_id_in_sync_group]
            return tf.nest.map_structure(lambda x: x[:, own[0] : own[-1] + 1], data)

        def weighted(*part: Any) -> tuple[Any, Any]:
            weight = count(part[0].real) / tf.maximum(count(real), 1.0)
            gradients, (logs, feedback) = gradients_of(*part)
            return tf.nest.map_structure(lambda x: tf.cast(x, tf.float32) * weight, (gradients, logs)), feedback

        results = strategy.run(weighted, strategy.experimental_distribute_values_from_function(share))
        means, feedback = zip(*strategy.experimental_local_results(results), strict=True)
        gradients, logs = tf.nest.map_structure(lambda *parts: tf.add_n(parts), *means)
        joined = None if feedback[0] is None else tf.nest.map_structure(lambda *parts: tf.concat(parts, -1), *feedback)
        return gradients, Report(logs, joined)
