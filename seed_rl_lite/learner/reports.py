"""The results of a loss and of an update, and functions that combine the results of several gradient steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from seed_rl_lite.errors import require

Logs = dict[str, tf.Tensor]  # Scalars for the metrics, by name.
SKIPPED = "skipped_updates"


class Loss(NamedTuple):
    """Holds the result of a loss function, for `Descent.step`.

    The value and each log must be a mean over the unmasked steps, so that a batch can be split across devices.

    Attributes:
        value: The scalar to minimise.
        logs: Scalars for the metrics, by name.
        features: [T, B, F], the features for the add-ons' losses. With None, those losses are not added.
        feedback: A nested structure of tensors [..., B], which is passed on in the `Report`.
    """

    value: tf.Tensor
    logs: Logs
    features: tf.Tensor | None = None
    feedback: Any = None


class Report(NamedTuple):
    """Holds the result of an update or of one gradient step.

    Attributes:
        logs: Scalars for the metrics, by name.
        feedback: What the feed's `learned` receives. For `Replay` it is each item's error [B], which sets its priority.
    """

    logs: Logs
    feedback: Any = None


def merged(first: Logs, second: Logs) -> Logs:
    """Merges the logs of two gradient steps. `first` wins where names clash, but a skip in either step counts."""
    return second | first | {SKIPPED: tf.maximum(first[SKIPPED], second[SKIPPED])}


def repeat(times: int, body: Callable[[tf.Tensor], Report], until: str | None = None) -> Report:
    """Runs `body(0)`, `body(1)` and so on in a loop inside the graph, so that `body` is traced only once.

    Args:
        times: The number of iterations.
        body: A function that takes the iteration's index, an int32 scalar, and returns a `Report`.
        until: The name of a log. If given, the loop ends after an iteration in which that log is positive.

    Returns:
        A `Report` with the logs averaged over the iterations that ran, and the feedback stacked on a new first axis.
    """
    traced = tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    example = traced.structured_outputs
    names = sorted(example.logs)
    specs = [] if example.feedback is None else tf.nest.flatten(example.feedback)

    def continues(index: tf.Tensor, sums: tf.Tensor, stacks: list[tf.TensorArray]) -> tf.Tensor:
        return (index < times) & ~(sums[names.index(until)] > 0) if until else index < times

    def iterate(index: tf.Tensor, sums: tf.Tensor, stacks: list[tf.TensorArray]) -> tuple[Any, ...]:
        logs, feedback = traced(index)
        written = [stack.write(index, x) for stack, x in zip(stacks, tf.nest.flatten(feedback), strict=False)]
        return index + 1, sums + packed(logs), written

    start = (0, tf.zeros(len(names)), [tf.TensorArray(spec.dtype, times, element_shape=spec.shape) for spec in specs])
    completed, sums, stacks = tf.while_loop(continues, iterate, start, parallel_iterations=1)
    means = dict(zip(names, tf.unstack(sums / tf.cast(completed, tf.float32)), strict=True))
    return Report(means, tf.nest.pack_sequence_as(example.feedback, [x.stack() for x in stacks]) if stacks else None)


def packed(logs: Logs) -> tf.Tensor:
    """Stacks scalar logs into one float32 vector, sorted by name."""
    values = {name: tf.cast(logs[name], tf.float32) for name in sorted(logs)}
    for name, value in values.items():
        require(value.shape.rank == 0, f"the log {name!r} has shape {value.shape}: log a scalar, such as its mean")
    return tf.stack(list(values.values())) if values else tf.zeros([0])
