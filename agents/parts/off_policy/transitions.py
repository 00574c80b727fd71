"""Builds n-step transitions from the short unrolls and the sequences that the replay buffer returns."""

from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite.networks.gathering import gather

from ...extend import History, TowerPolicy, Unroll


class Transitions(NamedTuple):
    """A batch of n-step transitions, [1, B, ...]. The TD target is `reward` + `discount` * the value of `later`."""

    reward: tf.Tensor
    discount: tf.Tensor
    later: History


def n_step_transitions(unroll: Unroll, discounting: tf.Tensor | float) -> Transitions:
    """Turns each unroll into one n-step transition that starts at its first row.

    Args:
        unroll: B unrolls of n steps each.
        discounting: The discount factor.

    Returns:
        The discounted sum of the rewards, the discount on the bootstrap value, and the row to bootstrap from. If the
        episode ends within n steps, that row is its final observation. The discount is 0 after a termination.
    """
    n, width = unroll.real.shape
    counted = tf.math.cumprod(tf.cast(unroll.real, tf.float32), axis=0)  # [n, B]: 1 until the first padding.
    powers = tf.cast([[discounting**k] for k in range(n)], tf.float32)
    reward = tf.reduce_sum(counted * powers * unroll.rewards, 0, keepdims=True)
    kept = tf.where(counted > 0, tf.where(unroll.terminated, 0.0, discounting), 1.0)
    length = tf.cast(tf.reduce_sum(counted, 0), tf.int32)

    def last_row(rows: tf.Tensor) -> tf.Tensor:
        if n == 1:
            return rows[1:]
        return gather(tf.reshape(rows, [(n + 1) * width, *rows.shape[2:]]), length * width + tf.range(width))[None]

    later = tf.nest.map_structure(last_row, unroll.history._replace(state=()))._replace(state=unroll.history.state)
    return Transitions(reward, tf.reduce_prod(kept, 0, keepdims=True), later)


def n_step_sequences(unroll: Unroll, discounting: tf.Tensor | float, n: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Starts an n-step transition at each step. It is shorter where the episode or the unroll ends sooner.

    Args:
        unroll: B unrolls of T steps each.
        discounting: The discount factor.
        n: The largest number of rewards in a transition.

    Returns:
        The discounted sums of the rewards, the discounts on the bootstrap values, and the indices of the rows to
        bootstrap from. Each is [T, B].
    """
    length = unroll.real.shape[0]
    reward, discount = tf.zeros_like(unroll.rewards), tf.ones_like(unroll.rewards)
    rows, goes_on = tf.range(length)[:, None], unroll.real
    steps = (unroll.rewards, tf.where(unroll.terminated, 0.0, discounting), tf.cast(unroll.real, tf.float32))
    for ahead in range(min(n, length)):
        rewards, discounts, real = (tf.pad(x[ahead:], [[0, ahead], [0, 0]]) for x in steps)
        goes_on &= real > 0
        reward += tf.where(goes_on, discount * rewards, 0.0)
        discount, rows = tf.where(goes_on, discount * discounts, discount), rows + tf.cast(goes_on, tf.int32)
    return reward, discount, rows


class Steps:
    """The steps that one update learns from: a transition of each item, or with a memory, all after the burn-in.

    Args:
        unroll: B replayed items.
        policy: The policy, which warms up the stored recurrent state.
        discounting: The discount factor.
        n: The number of rewards in a target.
        burn_in: The number of steps at the start of a sequence that only warm up the state.

    Attributes:
        whole: The items without their burn-in.
        learned: The T steps that get targets. Without a memory, T is 1.
        later: The rows whose values the targets may need.
        reward: The discounted sum of each step's n rewards, [T, B].
        discount: The discount on each step's bootstrap value, [T, B].
    """

    def __init__(
        self, unroll: Unroll, policy: TowerPolicy, discounting: tf.Tensor | float, n: int, burn_in: int
    ) -> None:
        self._discounting, self._n, self._rows = discounting, n, None
        if policy.has_memory:
            self.later = policy.burnt_in(unroll.history, burn_in)
            self.whole = self.learned = Unroll(self.later, *(x[burn_in:] for x in unroll[1:]))
            self.reward, self.discount, self._rows = n_step_sequences(self.whole, discounting, n)
        else:
            self.whole, self.learned = unroll, unroll.first_step()
            self.reward, self.discount, self.later = n_step_transitions(unroll, discounting)

    def summed(self, other: Unroll) -> tf.Tensor:
        """Returns what `reward` would be, [T, B], for `whole` with `other` rewards."""
        if self._rows is None:
            return n_step_transitions(other, self._discounting).reward
        return n_step_sequences(other, self._discounting, self._n)[0]

    def bootstrapped(self, values: tf.Tensor) -> tf.Tensor:
        """Picks, from `values` for the rows of `later`, the one that each step bootstraps from, [T, B]."""
        if self._rows is None:
            return values
        width = values.shape[1]
        return tf.gather(tf.reshape(values, [-1]), self._rows * width + tf.range(width))


def without_padding(values: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Scales `values`, which broadcast to [T, B], so that their plain mean is their mean where `real` is true."""
    return tf.math.divide_no_nan(tf.where(real, values, 0.0), tf.reduce_mean(tf.cast(real, tf.float32)))
