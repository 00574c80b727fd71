"""A value function for one stream of rewards, with its targets and its loss."""

from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite import advantages
from seed_rl_lite.networks.heads import ValueHead

from ...extend import Part, Unroll, masked_mean
from .config import ActorCriticConfig
from .estimators import Estimate, Estimator, Number
from .horizon import Horizon
from .loss import value_loss

_SURPRISE = 3.0  # A batch that raises PopArt's standard deviation by more than this factor has its step scaled down.


class ValueTargets(NamedTuple):
    """The constants in a value loss. Each is [T, B]."""

    values: tf.Tensor  # What the value function should predict.
    old_values: tf.Tensor  # What it predicted before the update.
    unit: tf.Tensor  # The scale by which its errors are divided. All entries are equal.
    shift: tf.Tensor  # What reward centering adds to all values after the update. All entries are equal.


def plain_returns(unroll: Unroll, discounting: Number) -> tf.Tensor:
    """Returns the discounted returns [T, B] up to the end of the unroll, without bootstrapping."""
    steps = (unroll.rewards, unroll.terminated, ~unroll.real, discounting)
    return advantages.discounted_returns(tf.zeros_like(unroll.history.reward), *steps)[0]


def across_episodes(unroll: Unroll, values: tf.Tensor, discounting: Number) -> Unroll:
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


def centering_shift(unroll: Unroll, values: tf.Tensor, discounting: Number, termination_rate: tf.Tensor) -> tf.Tensor:
    """Returns what to add to all values so that the mean TD error is 0, as in reward centering (Naik et al., 2024).

    Where episodes are truncated, a network takes many updates to reach the level of the values, and until then all TD
    errors have one sign. An early step of an episode sums more of them than a late one, so the network learns that
    whatever looks late is better, or worse, and the policy chases that in place of the rewards.

    Terminations set the level by themselves, so the shift shrinks as they become the main end of a return.

    Args:
        unroll: The batch, of T steps.
        values: The values of all its rows, [T + 1, B].
        discounting: The discount factor.
        termination_rate: The chance that a step terminates its episode, over the whole run.

    Returns:
        A scalar.
    """
    discounts = tf.where(unroll.terminated, 0.0, discounting)
    error = masked_mean(unroll.rewards + discounts * values[1:] - values[:-1], unroll.real)
    usual_decay = 1 - discounting + termination_rate
    decay = tf.maximum(masked_mean(1 - discounts, unroll.real), usual_decay)  # A shift of 1 lowers the error by this.
    shift = error / decay * (1 - discounting) / usual_decay
    return tf.where(tf.math.is_finite(shift), shift, 0.0)


class ValueFunction(Part):
    """Holds a value head and its estimator.

    Args:
        config: The run's settings.
        head: The value head.
        estimator: Computes the targets and the advantages.
        horizon: The run's horizon.
        discounting: A fixed discount, or None for that of the `horizon`.
        episodic: Whether a return ends with its episode.
    """

    def __init__(
        self,
        config: ActorCriticConfig,
        head: ValueHead,
        estimator: Estimator,
        horizon: Horizon,
        discounting: float | None = None,
        episodic: bool = True,
    ) -> None:
        self._config, self.head, self._estimator, self._horizon = config, head, estimator, horizon
        self._fixed_discounting, self._episodic = discounting, episodic

    @property
    def _discounting(self) -> Number:
        return self._horizon.discounting if self._fixed_discounting is None else self._fixed_discounting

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
        config, horizon, discounting = self._config, self._horizon, self._discounting
        lambda_ = horizon.lambda_ if self._fixed_discounting is None else config.lambda_
        values, unit, shift = tf.stop_gradient(values), self.head.std, tf.zeros(())
        if not self._episodic:
            unroll = across_episodes(unroll, values, discounting)
        elif config.reward_centering:
            shift = config.reward_centering * centering_shift(unroll, values, discounting, horizon.termination_rate)
            shift = tf.where(self.head.reward_size.value > 0, shift, 0.0)  # Until then, the values have no unit.
        estimate = self._estimator(unroll, values + shift, log_rhos, discounting, lambda_)
        targets, ones = estimate.values - shift, tf.ones_like(estimate.values)
        if config.normalize_values:  # A reward far larger than any before must not swamp the optimizer.
            unit = tf.maximum(unit, self.head.std_after(targets, unroll.real) / _SURPRISE)
        return estimate, ValueTargets(targets, values[:-1], unit * ones, shift * ones)

    def loss(self, values: tf.Tensor, real: tf.Tensor, targets: ValueTargets, clip: float | None = None) -> tf.Tensor:
        """Returns the scalar `value_loss` times `--baseline_cost`. `values` and the mask `real` are [T, B]."""
        delta = self._config.huber_delta if self._config.value_loss == "huber" else None
        loss = value_loss(values, targets.values, targets.old_values, real, targets.unit, delta, clip)
        return self._config.baseline_cost * loss

    def adapt(self, targets: ValueTargets, real: tf.Tensor) -> None:
        """Updates PopArt's statistics from the targets, which keeps the predicted values, and then shifts those."""
        if self._config.normalize_values:
            self.head.adapt(targets.values, real)
        self.head.moments.mean.assign_add(targets.shift[0, 0])
