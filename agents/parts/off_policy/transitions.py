"""Builds n-step transitions from the short unrolls that the replay buffer returns."""

from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite.networks.gathering import gather

from ...extend import History, Unroll


class Transitions(NamedTuple):
    """A batch of n-step transitions, [1, B, ...]. The TD target is `reward` + `discount` * the value of `later`."""

    reward: tf.Tensor
    discount: tf.Tensor
    later: History


def n_step_transitions(unroll: Unroll, discounting: float) -> Transitions:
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
    powers = tf.constant([[discounting**k] for k in range(n)], tf.float32)
    reward = tf.reduce_sum(counted * powers * unroll.rewards, 0, keepdims=True)
    kept = tf.where(counted > 0, tf.where(unroll.terminated, 0.0, discounting), 1.0)
    length = tf.cast(tf.reduce_sum(counted, 0), tf.int32)

    def last_row(rows: tf.Tensor) -> tf.Tensor:
        if n == 1:
            return rows[1:]
        return gather(tf.reshape(rows, [(n + 1) * width, *rows.shape[2:]]), length * width + tf.range(width))[None]

    later = tf.nest.map_structure(last_row, unroll.history._replace(state=()))._replace(state=unroll.history.state)
    return Transitions(reward, tf.reduce_prod(kept, 0, keepdims=True), later)
