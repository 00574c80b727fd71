"""Two ways through a batch: one gradient step on all of it, or epochs of shuffled minibatches."""

import math
from collections.abc import Callable

import tensorflow as tf

from seed_rl_lite.config.runtime import devices_of
from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.networks.gathering import gather

from ...extend import Descent, Loss, Report, Unroll, repeat
from .baseline import Baseline, Targets
from .network import ActorCritic, Outputs
from .regularisers import KL

STOPPED = "policy/stopped_early"


def one_step(
    loss: Callable[[Outputs, Unroll, Targets], Loss],
    unroll: Unroll,
    policy: ActorCritic,
    baseline: Baseline,
    descent: Descent,
    pace: tf.Tensor,
) -> tuple[Logs, Targets]:
    """The targets and the loss come from the same forward pass."""
    if descent.splits_batches:  # Targets need statistics of the whole batch, so there they come first.
        targets = baseline.targets(unroll)
        report = descent.step(lambda part, own: loss(policy.evaluate(part.now), part, own), unroll, targets, pace=pace)
        return report.logs, targets

    def loss_with_targets(unroll: Unroll) -> Loss:
        outputs = policy.evaluate(unroll.history)
        targets = baseline.targets(unroll, outputs)
        return loss(Outputs(*(x[:-1] for x in outputs)), unroll, targets)._replace(feedback=targets)

    return descent.step(loss_with_targets, unroll, pace=pace)


def epochs(
    step: Callable[[Unroll, Targets], Report],
    unroll: Unroll,
    targets: Callable[[], Targets],
    policy: ActorCritic,
    num_epochs: int,
    minibatch_size: int,
    seed: tf.Tensor,
    stop_kl: float | None = None,
) -> Logs:
    """Calls `step` on each minibatch of each epoch, in one graph, and `targets` before each epoch.

    A minibatch is whole unrolls for an agent with memory, and otherwise single transitions: at least one a device.
    """
    length, width = unroll.real.shape
    total = width if policy.has_memory else length * width
    size = min(
        total, max(minibatch_size // length if policy.has_memory else minibatch_size, len(devices_of(policy.config)), 1)
    )
    count, until = math.ceil(total / size), STOPPED if stop_kl else None

    def gathered(x: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        if policy.has_memory:
            return gather(x, items, axis=1)
        rows = tf.stack([items, items + width]) if x.shape[0] > length else items[None]  # With the row that follows.
        return gather(tf.reshape(x, [x.shape[0] * width, *x.shape[2:]]), rows)

    def epoch(number: tf.Tensor) -> Report:
        stateless = unroll._replace(history=unroll.history._replace(state=tf.zeros([length, width, 0])))
        data = (unroll if policy.has_memory else stateless, targets())
        order = tf.argsort(tf.random.stateless_uniform([count * size], seed + [0, 1] * number[None]))

        def minibatch(index: tf.Tensor) -> Report:
            items = tf.reshape(order, [count, size])[index]  # Those beyond the batch are padding, and not real.
            part, part_targets = tf.nest.map_structure(lambda x: gathered(x, tf.minimum(items, total - 1)), data)
            logs = step(part._replace(real=part.real & (items < total)), part_targets).logs
            return Report(logs | ({STOPPED: tf.cast(logs[KL] > stop_kl, tf.float32)} if stop_kl else {}))

        return repeat(count, minibatch, until)

    logs = repeat(num_epochs, epoch, until).logs
    return logs | ({STOPPED: tf.sign(logs[STOPPED])} if stop_kl else {})
