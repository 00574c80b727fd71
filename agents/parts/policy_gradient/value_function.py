"""A value function for one stream of rewards, with its targets and its loss."""

from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite import advantages
from seed_rl_lite.networks.heads import ValueHead

from ...extend import Part, Unroll
from .config import ActorCriticConfig
from .estimators import Estimate, Estimator
from .loss import value_loss

_SURPRISE = 3.0  # A batch that raises PopArt's standard deviation by more than this factor has its step scaled down.


class ValueTargets(NamedTuple):
    """The constants in a value loss. Each is [T, B]."""

    values: tf.Tensor  # What the value function should predict.
    old_values: tf.Tensor  # What it predicted when the targets were computed.
    unit: tf.Tensor  # The scale by which its errors are divided. All entries are equal.


def plain_returns(unroll: Unroll, discounting: float) -> tf.Tensor:
    """Returns the discounted returns [T, B] up to the end of the unroll, without bootstrapping."""
    steps = (unroll.rewards, unroll.terminated, ~unroll.real, discounting)
    return advantages.discounted_returns(tf.zeros_like(unroll.history.reward), *steps)[0]


def across_episodes(unroll: Unroll, values: tf.Tensor, discounting: float) -> Unroll:
    """Makes a return non-episodic, so that the agent neither gains nor loses by ending an episode.

    Args:
        unroll: The batch, of T steps.
        values: The values of all its rows, [T + 1, B].
        discounting: The discount factor.

    Returns:
        The unroll, with the discounted value of the next episode's first observation added to the reward of each
        terminal step. If the unroll ends before that observation, the final observation's value is used.
    """
    starts = tf.concat([values[2:], values[-1:]], 0)
    return unroll._replace(rewards=unroll.rewards + tf.where(unroll.terminated, discounting * starts, 0.0))


class ValueFunction(Part):
    """Holds a value head with its discount and estimator. If `episodic` is false, returns span episodes."""

    def __init__(
        self, config: ActorCriticConfig, head: ValueHead, estimator: Estimator, discounting: float, episodic: bool
    ) -> None:
        self._config, self.head, self._estimator = config, head, estimator
        self._discounting, self._episodic = discounting, episodic

    def prime(self, unroll: Unroll) -> None:
        """Initialises the scale of the head's values from the first rewards that it sees."""
        head = self.head
        if self._config.normalize_values:
            tf.cond(
                head.reward_size.value > 0,
                lambda: None,
                lambda: head.prime(unroll.rewards, plain_returns(unroll, self._discounting), unroll.real),
            )
        else:  # Mark the scale as set, so that a resumed run that turns PopArt on keeps the learned values.
            head.reward_size.assign(tf.where(head.reward_size.value > 0, head.reward_size.value, 1.0))

    def estimate(self, unroll: Unroll, values: tf.Tensor, log_rhos: tf.Tensor) -> tuple[Estimate, ValueTargets]:
        """Computes the advantages and the value targets of a batch.

        Args:
            unroll: The batch, of T steps.
            values: The head's values on all its rows, [T + 1, B].
            log_rhos: The log importance weights, log(pi / mu), [T, B].

        Returns:
            The estimator's result, and the targets for `loss`. All tensors are [T, B].
        """
        values, unit = tf.stop_gradient(values), self.head.std
        unroll = unroll if self._episodic else across_episodes(unroll, values, self._discounting)
        estimate = self._estimator(unroll, values, log_rhos, self._discounting)
        if self._config.normalize_values:  # A reward far larger than any before must not swamp the optimizer.
            unit = tf.maximum(unit, self.head.std_after(estimate.values, unroll.real) / _SURPRISE)
        return estimate, ValueTargets(estimate.values, values[:-1], unit * tf.ones_like(estimate.values))

    def loss(self, values: tf.Tensor, real: tf.Tensor, targets: ValueTargets, clip: float | None = None) -> tf.Tensor:
        """Returns the scalar `value_loss` times `--baseline_cost`. `values` and the mask `real` are [T, B]."""
        delta = self._config.huber_delta if self._config.value_loss == "huber" else None
        loss = value_loss(values, targets.values, targets.old_values, real, targets.unit, delta, clip)
        return self._config.baseline_cost * loss

    def adapt(self, targets: ValueTargets, real: tf.Tensor) -> None:
        """Updates PopArt's statistics from the targets. The predicted values stay the same."""
        if self._config.normalize_values:
            self.head.adapt(targets.values, real)
