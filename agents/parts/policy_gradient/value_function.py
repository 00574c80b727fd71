"""Learning the value of one stream of rewards."""

from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite import advantages
from seed_rl_lite.networks.heads import ValueHead

from ...extend import Part, Unroll
from .config import ActorCriticConfig
from .estimators import Estimate, Estimator
from .loss import value_loss

_SURPRISE = 3.0  # A batch may widen PopArt's deviation by this factor before its own step is scaled down.


class ValueTargets(NamedTuple):
    """Each is [T, B]."""

    values: tf.Tensor  # What the value function should predict.
    old_values: tf.Tensor  # What it predicted when these were made.
    unit: tf.Tensor  # In which its errors are measured; the same throughout.


def plain_returns(unroll: Unroll, discounting: float) -> tf.Tensor:
    """[T, B]: discounted, as far as the unroll goes."""
    steps = (unroll.rewards, unroll.terminated, ~unroll.real, discounting)
    return advantages.discounted_returns(tf.zeros_like(unroll.history.reward), *steps)[0]


def across_episodes(unroll: Unroll, values: tf.Tensor, discounting: float) -> Unroll:
    """Pays a step that ends its episode for good the value at which the next one starts, so that ending gains nothing.

    `values` is [T + 1, B]. Where the unroll stops short of that start, the final observation stands in.
    """
    starts = tf.concat([values[2:], values[-1:]], 0)
    return unroll._replace(rewards=unroll.rewards + tf.where(unroll.terminated, discounting * starts, 0.0))


class ValueFunction(Part):
    """A head with its discount, its targets and its loss. With `episodic` false, its return outlasts episodes."""

    def __init__(
        self, config: ActorCriticConfig, head: ValueHead, estimator: Estimator, discounting: float, episodic: bool
    ) -> None:
        self._config, self.head, self._estimator = config, head, estimator
        self._discounting, self._episodic = discounting, episodic

    def prime(self, unroll: Unroll) -> None:
        """Lets the first rewards set the head's units."""
        head = self.head
        if self._config.normalize_values:
            tf.cond(
                head.reward_size.value > 0,
                lambda: None,
                lambda: head.prime(unroll.rewards, plain_returns(unroll, self._discounting), unroll.real),
            )
        else:  # Should a resumed run turn PopArt on, the values that were learned meanwhile stand.
            head.reward_size.assign(tf.where(head.reward_size.value > 0, head.reward_size.value, 1.0))

    def estimate(self, unroll: Unroll, values: tf.Tensor, log_rhos: tf.Tensor) -> tuple[Estimate, ValueTargets]:
        """From the head's `values` [T + 1, B], and log(pi / mu) [T, B]."""
        values, unit = tf.stop_gradient(values), self.head.std
        unroll = unroll if self._episodic else across_episodes(unroll, values, self._discounting)
        estimate = self._estimator(unroll, values, log_rhos, self._discounting)
        if self._config.normalize_values:  # A reward far larger than any before must not swamp the optimizer.
            unit = tf.maximum(unit, self.head.std_after(estimate.values, unroll.real) / _SURPRISE)
        return estimate, ValueTargets(estimate.values, values[:-1], unit * tf.ones_like(estimate.values))

    def loss(self, values: tf.Tensor, real: tf.Tensor, targets: ValueTargets, clip: float | None = None) -> tf.Tensor:
        delta = self._config.huber_delta if self._config.value_loss == "huber" else None
        loss = value_loss(values, targets.values, targets.old_values, real, targets.unit, delta, clip)
        return self._config.baseline_cost * loss

    def adapt(self, targets: ValueTargets, real: tf.Tensor) -> None:
        """Moves PopArt's statistics, which changes no value."""
        if self._config.normalize_values:
            self.head.adapt(targets.values, real)
