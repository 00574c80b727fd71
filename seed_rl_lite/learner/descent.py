"""The optimizer, which takes gradient steps on one device or several."""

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

_MIN_WEIGHTS_FOR_XLA = 500_000  # With fewer weights, calling XLA from an ordinary graph costs more than it saves.


class Descent(Part):
    """Takes gradient steps on losses, with the config's optimizer, learning rate schedule and gradient clipping.

    The optimizer treats all weights as one vector, because a few large operations compile and run much faster than a
    dozen small ones for each layer. With several devices, the variables and the optimizer stay on the first, so agents
    need no code for distributed training.

    Args:
        config: The run's settings.
        parts: The layers, `Part`s or variables to train, by name. Their weights must already exist.
        add_ons: The agent's `add_ons`. If given, their losses are added to each step's, and their variables are
            trained.
        speeds: Factors on the learning rate, by variable path. Pass a function for a factor that changes.

    Attributes:
        steps: An int64 variable that counts the gradient steps taken. Skipped steps do not count.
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
        self._sizes = [math.prod(variable.shape) for variable in self._variables.values()]
        self._rule = RULES[config.optimizer]
        self._moments = {name: tf.Variable(tf.zeros([sum(self._sizes)]), False) for name in self._rule.moments}
        self.steps = tf.Variable(0, False, dtype=tf.int64)
        decay = 0.01 if config.weight_decay is None else config.weight_decay
        self._decay, devices = decay if config.optimizer == "adamw" else 0.0, devices_of(config)
        self._strategy = tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else None

    def members(self) -> Mapping[str, object]:
        """Names the optimizer's moments by variable, so that a checkpoint still loads after a variable is added."""
        places = list(zip(self._variables.items(), itertools.accumulate(self._sizes, initial=0), strict=False))
        return {"steps": self.steps} | {
            moment: {name: Slice(flat, start, tuple(variable.shape)) for (name, variable), start in places}
            for moment, flat in self._moments.items()
        }

    @property
    def splits_batches(self) -> bool:
        """Returns whether each batch is split across several devices."""
        return self._strategy is not None

    def schedule(self, progress: tf.Tensor) -> tf.Tensor:
        """Returns the scalar factor on the learning rate when the fraction `progress` of the run is over."""
        match self._config.learning_rate_schedule:
            case "linear":
                return 1 - progress
            case "cosine":
                return (1 + tf.cos(math.pi * progress)) / 2
            case "constant":
                return tf.ones_like(progress)

    def step(self, loss: Callable[..., Loss], unroll: Unroll, *constants: Any, pace: tf.Tensor) -> Report:
        """Takes one gradient step. If the gradient is not finite, the weights and the optimizer stay unchanged.

        Args:
            loss: A function that returns a `Loss`. It is called with `unroll` and `constants`, or with one device's
                share of them.
            unroll: T steps from each of B environments.
            *constants: Nested structures of tensors whose axis 1 is the batch, such as targets [T, B].
            pace: The scalar factor on the learning rate, usually from `schedule`.

        Returns:
            A `Report` with the loss's feedback and logs, plus `gradient_norm`, `learning_rate` and `skipped_updates`.
        """
        add_ons = self._add_ons is not None and self._add_ons.members()
        # Without add-ons the run's seed stays out of the graph, so that all seeds share one entry of the compile cache.
        seed = tf.cast(tf.stack([self._config.seed % 2**30 if add_ons else 0, self.steps % 2**31]), tf.int32)

        def gradients_of(unroll: Unroll, *constants: Any) -> tuple[list[tf.Tensor], Report]:
            variables = [storage(variable) for variable in self._variables.values()]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(variables)
                result = loss(unroll, *constants)
                result = result if self._add_ons is None else self._add_ons.added_to(result, unroll, seed)
            gradients = tape.gradient(result.value, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
            return [tf.convert_to_tensor(x) for x in gradients], Report(result.logs, result.feedback)

        data = (unroll, *constants)
        gradients, report = self._across_devices(gradients_of, data) if self._strategy else gradients_of(*data)
        rate = self._config.learning_rate * pace
        fuse = self._config.xla != "off" and sum(self._sizes) >= _MIN_WEIGHTS_FOR_XLA
        norm = tf.function(self._apply, autograph=False, jit_compile=fuse)(gradients, rate)
        skipped = tf.cast(~tf.math.is_finite(norm), tf.float32)
        return report._replace(logs=report.logs | {"gradient_norm": norm, "learning_rate": rate, SKIPPED: skipped})

    def _apply(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> tf.Tensor:
        gradient = tf.concat([tf.cast(tf.reshape(part, [-1]), tf.float32) for part in gradients], 0)
        norm = tf.sqrt(tf.reduce_sum(tf.square(gradient)))
        finite, limit = tf.math.is_finite(norm), min(self._config.clip_norm or 0, 1e30)
        scale = tf.where(finite, limit / tf.maximum(norm, limit) if limit else 1.0, 0.0)
        gradient = tf.math.multiply_no_nan(gradient, scale)
        step, applied = tf.cast(self.steps + 1, tf.float32), tf.cast(finite, tf.float32)
        direction, moments = self._rule.direction(gradient, self._moments, step, applied)
        for name, flat in self._moments.items():
            flat.assign(moments[name])
        self.steps.assign_add(tf.cast(finite, tf.int64))
        rate, changes = rate * applied, tf.split(direction, self._sizes)
        for (name, variable), change in zip(self._variables.items(), changes, strict=True):
            value = tf.cast(storage(variable), tf.float32)
            change = tf.reshape(change, variable.shape)
            if self._decay and len(variable.shape) > 1:  # Biases, scales and multipliers get no weight decay.
                change += self._decay * value
            speed = self._speeds.get(name, 1.0)
            moved = tf.cast(value - (speed() if callable(speed) else speed) * rate * change, variable.dtype)
            variable.assign(moved if variable.constraint is None else variable.constraint(moved))
        return norm

    def _across_devices(
        self, gradients_of: Callable[..., Any], data: tuple[Any, ...]
    ) -> tuple[list[tf.Tensor], Report]:
        """Splits the batch across devices. Weighting each by its unmasked steps gives the exact mean of the batch."""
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
