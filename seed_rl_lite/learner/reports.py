"""What comes back from a loss and from an update, and how the reports of several steps combine."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from seed_rl_lite.errors import require

Logs = dict[str, tf.Tensor]  # Scalars for the metrics, by name.
SKIPPED = "skipped_updates"


class Loss(NamedTuple):
    """The value and each log are means over the real steps, so that a batch can be split between devices."""

    value: tf.Tensor
    logs: Logs
    features: tf.Tensor | None = None  # [T, B, F], for the add-ons.
    feedback: Any = None  # Passed on in the report: a nest of tensors that end in the batch, [..., B].


class Report(NamedTuple):
    logs: Logs
    feedback: Any = None  # For the feed, such as the errors from which replay sets its priorities.


def merged(first: Logs, second: Logs) -> Logs:
    """The logs of an update's two steps. Where both have a name the first counts, but either may have been skipped."""
    return second | first | {SKIPPED: tf.maximum(first[SKIPPED], second[SKIPPED])}


def repeat(times: int, body: Callable[[tf.Tensor], Report], until: str | None = None) -> Report:
    """Runs `body(0)`, `body(1)`, ... in a graph loop, traced once.

    It ends early after a pass whose log named `until` is positive. Logs are averaged over the passes that ran,
    and feedback is stacked.
    """
    traced = tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    example = traced.structured_outputs
    names = sorted(example.logs)
    specs = [] if example.feedback is None else tf.nest.flatten(example.feedback)

    def goes_on(index: tf.Tensor, sums: tf.Tensor, stacks: list[tf.TensorArray]) -> tf.Tensor:
        return (index < times) & ~(sums[names.index(until)] > 0) if until else index < times

    def one_pass(index: tf.Tensor, sums: tf.Tensor, stacks: list[tf.TensorArray]) -> tuple[Any, ...]:
        logs, feedback = traced(index)
        written = [stack.write(index, x) for stack, x in zip(stacks, tf.nest.flatten(feedback), strict=False)]
        return index + 1, sums + packed(logs), written

    start = (0, tf.zeros(len(names)), [tf.TensorArray(spec.dtype, times, element_shape=spec.shape) for spec in specs])
    passes, sums, stacks = tf.while_loop(goes_on, one_pass, start, parallel_iterations=1)
    means = dict(zip(names, tf.unstack(sums / tf.cast(passes, tf.float32)), strict=True))
    return Report(means, tf.nest.pack_sequence_as(example.feedback, [x.stack() for x in stacks]) if stacks else None)


def packed(logs: Logs) -> tf.Tensor:
    """One float32 vector, in the order of the names."""
    values = {name: tf.cast(logs[name], tf.float32) for name in sorted(logs)}
    for name, value in values.items():
        require(value.shape.rank == 0, f"the log {name!r} has shape {value.shape}: log a scalar, such as its mean")
    return tf.stack(list(values.values())) if values else tf.zeros([0])
