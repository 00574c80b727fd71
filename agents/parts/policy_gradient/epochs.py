"""Two ways to train on a batch: one gradient step on all of it, or several epochs of shuffled minibatches."""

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
    """Takes one gradient step on the whole batch.

    The targets and the loss share one forward pass, unless the batch is split between devices. The targets need
    statistics of the whole batch, so in that case they are computed first.

    Args:
        loss: Computes the agent's loss from the network's outputs on the T steps, the batch and the targets.
        unroll: The batch.
        policy: The network.
        baseline: Computes the targets.
        descent: The optimizer.
        pace: The factor on the learning rate, a scalar.

    Returns:
        The step's logs, and the targets that it used.
    """
    if descent.splits_batches:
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
    targets: Targets,
    policy: ActorCritic,
    num_epochs: int,
    minibatch_size: int,
    seed: tf.Tensor,
    stop_kl: float | None = None,
    recompute: Callable[[Unroll], Targets] | None = None,
) -> Logs:
    """Trains on a batch for several epochs of shuffled minibatches, all in one graph.

    A minibatch consists of whole unrolls if the policy is recurrent, and otherwise of single transitions. It holds at
    least one for each device. The last minibatch is filled up with padding.

    Args:
        step: Takes a gradient step on a minibatch and its targets.
        unroll: The batch, of [T, B] steps.
        targets: The targets of the whole batch.
        policy: The network, which determines whether unrolls are kept whole.
        num_epochs: The number of epochs.
        minibatch_size: The number of transitions in a minibatch.
        seed: The seed of the shuffles, int32 [2].
        stop_kl: If given, training on this batch stops once a minibatch's KL exceeds it.
        recompute: If given, it computes the batch's targets again before each epoch but the first.

    Returns:
        The logs, averaged over the steps that were taken.
    """
    length, width = unroll.real.shape
    total = width if policy.has_memory else length * width
    wanted = minibatch_size // length if policy.has_memory else minibatch_size
    size = min(total, max(wanted, len(devices_of(policy.config)), 1))
    count, until = math.ceil(total / size), STOPPED if stop_kl else None

    def gathered(x: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        if policy.has_memory:
            return gather(x, items, axis=1)
        rows = tf.stack([items, items + width]) if x.shape[0] > length else items[None]  # Include the next row.
        return gather(tf.reshape(x, [x.shape[0] * width, *x.shape[2:]]), rows)

    def epoch(number: tf.Tensor) -> Report:
        stateless = unroll._replace(history=unroll.history._replace(state=tf.zeros([length, width, 0])))
        latest = targets
        if recompute:
            latest = tf.cond(number > 0, lambda: recompute(unroll).with_old_values_of(targets), lambda: targets)
        data = (unroll if policy.has_memory else stateless, latest)
        order = tf.argsort(tf.random.stateless_uniform([count * size], seed + [0, 1] * number[None]))

        def minibatch(index: tf.Tensor) -> Report:
            items = tf.reshape(order, [count, size])[index]  # Indices beyond the batch are masked as padding.
            part, part_targets = tf.nest.map_structure(lambda x: gathered(x, tf.minimum(items, total - 1)), data)
            logs = step(part._replace(real=part.real & (items < total)), part_targets).logs
            return Report(logs | ({STOPPED: tf.cast(logs[KL] > stop_kl, tf.float32)} if stop_kl else {}))

        return repeat(count, minibatch, until)

    logs = repeat(num_epochs, epoch, until).logs
    return logs | ({STOPPED: tf.sign(logs[STOPPED])} if stop_kl else {})
