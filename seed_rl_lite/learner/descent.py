"""One gradient step, on one device or several, and many of them inside one graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.learner.agent import Logs
from seed_rl_lite.learner.config import LearnerConfig
from seed_rl_lite.networks.statistics import count

SKIPPED = "skipped_updates"
LossFunction = Callable[[Any], tuple[tf.Tensor, Logs]]


class Descent:
    """Minimises losses over `variables`, with the config's optimizer, schedule and clipping.

    `speeds`, if given, multiply the learning rate of each variable.
    """

    def __init__(
        self, config: LearnerConfig, variables: Sequence[keras.Variable], speeds: Sequence[float] = ()
    ) -> None:
        self._config, self._variables = config, list(variables)
        self._speeds = speeds or [1.0] * len(variables)
        if config.optimizer == "adam":
            self.optimizer = keras.optimizers.Adam(config.learning_rate, epsilon=1e-7)
        else:
            self.optimizer = keras.optimizers.RMSprop(config.learning_rate, rho=0.99, epsilon=1e-10)
        # The optimizer sees all weights as one vector: a few large operations compile and run much faster
        # than a dozen small ones for each layer. It writes the step into this variable.
        self._sizes = [math.prod(variable.shape) for variable in self._variables]
        self._change = keras.Variable(tf.zeros([sum(self._sizes)]))
        self.optimizer.build([self._change])
        devices = [f"{kind}:{number}" for kind, number in config.devices]
        # Variables and optimizer stay on the first device, so agents need no distribution-aware code.
        self._strategy = tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else None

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

    def step(self, loss: LossFunction, data: Any, real: tf.Tensor, pace: tf.Tensor) -> Logs:
        """Takes a step, unless the gradient is not finite.

        Args:
            loss: maps `data`, or a share of it, to a loss and logs. The loss and each scalar log must be a
                mean over the real rows. Any other log must have the batch as its last axis.
            data: a nest of tensors with the batch as axis 1.
            real: [T, B], the rows that count.
            pace: the factor on the learning rate, usually from `schedule`.
        """
        gradients, logs = self._shared(loss, data, real) if self._strategy else self._gradients(loss, data)
        fused = tf.function(self._apply, autograph=False, jit_compile=self._config.xla != "off")
        rate = self._config.learning_rate * pace
        norm = fused(gradients, rate)
        skipped = tf.cast(~tf.math.is_finite(norm), tf.float32)
        return logs | {"gradient_norm": norm, "learning_rate": rate, SKIPPED: skipped}

    def _apply(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> tf.Tensor:
        gradient = tf.concat([tf.reshape(part, [-1]) for part in gradients], 0)
        norm = tf.sqrt(tf.reduce_sum(tf.square(gradient)))
        finite, limit = tf.math.is_finite(norm), self._config.clip_norm
        gradient = gradient * (limit / tf.maximum(norm, limit)) if limit else gradient
        self.optimizer.learning_rate.assign(tf.where(finite, rate, 0.0))
        self._change.assign(tf.zeros_like(gradient))
        self.optimizer.apply([tf.where(finite, gradient, 0.0)], [self._change])
        changes = tf.split(self._change.value, self._sizes)
        for variable, change, speed in zip(self._variables, changes, self._speeds, strict=True):
            moved = variable.value + speed * tf.reshape(change, variable.shape)
            variable.assign(moved if variable.constraint is None else variable.constraint(moved))
        return norm

    def _gradients(self, loss: LossFunction, data: Any) -> tuple[list[tf.Tensor], Logs]:
        variables = [variable.value for variable in self._variables]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            total, logs = loss(data)
        gradients = tape.gradient(total, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return [tf.convert_to_tensor(gradient) for gradient in gradients], logs

    def _shared(self, loss: LossFunction, data: Any, real: tf.Tensor) -> tuple[list[tf.Tensor], Logs]:
        """Each device's mean is weighted by its real rows, which gives the whole batch's mean exactly."""
        strategy = self._strategy
        assert strategy is not None
        sizes = [len(part) for part in np.array_split(range(real.shape[1]), strategy.num_replicas_in_sync)]

        def share(context: tf.distribute.experimental.ValueContext) -> Any:
            start, size = (
                sum(sizes[: context.replica_id_in_sync_group]),
                sizes[context.replica_id_in_sync_group],
            )
            return tf.nest.map_structure(lambda x: x[:, start : start + size], (data, real))

        def weighted(part: Any, part_real: tf.Tensor) -> tuple[list[tf.Tensor], Logs]:
            weight = count(part_real) / tf.maximum(count(real), 1.0)
            gradients, logs = self._gradients(loss, part)
            return [g * weight for g in gradients], {k: x if x.shape.rank else x * weight for k, x in logs.items()}

        results = strategy.run(weighted, strategy.experimental_distribute_values_from_function(share))
        gradients, logs = zip(*strategy.experimental_local_results(results), strict=True)
        return tf.nest.map_structure(lambda *parts: tf.add_n(parts), *gradients), tf.nest.map_structure(
            lambda *parts: tf.concat(parts, -1) if parts[0].shape.rank else tf.add_n(parts), *logs
        )


def repeat(times: int, body: Callable[[tf.Tensor], Logs], until: str | None = None) -> Logs:
    """Runs `body(0)`, `body(1)`, ... in a graph loop, traced once.

    It ends early after a pass whose log named `until` is positive. Scalar logs are averaged over the
    passes that ran, and the others are stacked.
    """
    traced = tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    specs = traced.structured_outputs
    scalars = sorted(name for name, spec in specs.items() if not spec.shape.rank)
    stacks = {
        name: tf.TensorArray(spec.dtype, times, element_shape=spec.shape)
        for name, spec in specs.items()
        if spec.shape.rank
    }

    def goes_on(index: tf.Tensor, sums: tf.Tensor, stacks: dict[str, tf.TensorArray]) -> tf.Tensor:
        return (index < times) & ~(sums[scalars.index(until)] > 0) if until else index < times

    def one_pass(index: tf.Tensor, sums: tf.Tensor, stacks: dict[str, tf.TensorArray]) -> tuple[Any, ...]:
        logs = traced(index)
        written = {name: stack.write(index, logs[name]) for name, stack in stacks.items()}
        return index + 1, sums + tf.stack([logs[name] for name in scalars]), written

    passes, sums, stacks = tf.while_loop(goes_on, one_pass, (0, tf.zeros(len(scalars)), stacks), parallel_iterations=1)
    means = dict(zip(scalars, tf.unstack(sums / tf.cast(passes, tf.float32)), strict=True))
    return means | {name: stack.stack() for name, stack in stacks.items()}
