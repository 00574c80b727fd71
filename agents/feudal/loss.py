"""Vezhnevets et al., 2017, section 3. Latents and goals are [R, B, D] for R rows, and `done` is [R, B]."""

import tensorflow as tf

from ..extend import masked_mean


def unit_length(x: tf.Tensor) -> tf.Tensor:
    """Along the last axis. A vector of about 0 stays so, with a finite gradient."""
    return x * tf.math.rsqrt(tf.reduce_sum(tf.square(x), -1, keepdims=True) + 1e-8)


def _episodes(done: tf.Tensor) -> tf.Tensor:
    """A number for each row's episode."""
    return tf.cumsum(tf.cast(done, tf.float32), exclusive=True)


def _windows(x: tf.Tensor, first: int, horizon: int) -> tf.Tensor:
    """[horizon, R - horizon - 1, B, ...]: entry [i, t] is row `first` + i + t."""
    length = x.shape[0] - horizon - 1
    return tf.stack([x[first + i : first + i + length] for i in range(horizon)])


def directions_taken(latents: tf.Tensor, done: tf.Tensor, horizon: int) -> tf.Tensor:
    """Of the latent's change from each of the first R - horizon - 1 rows, over the horizon or to the episode's end."""
    episodes = _episodes(done)
    within = tf.equal(_windows(episodes, 1, horizon), episodes[: -horizon - 1])
    changes = _windows(latents, 1, horizon) - _windows(latents, 0, horizon)
    return unit_length(tf.reduce_sum(tf.where(within[..., None], changes, 0.0), 0))


def goal_rewards(latents: tf.Tensor, goals: tf.Tensor, done: tf.Tensor, horizon: int) -> tf.Tensor:
    """Equation 8, for the last R - horizon - 1 steps.

    Each gets the mean cosine between a recent goal of its episode, and the latent's change since that was set.
    """
    episodes, after = _episodes(done), slice(horizon + 1, None)
    within = tf.cast(tf.equal(_windows(episodes, 1, horizon), episodes[after]), tf.float32)
    changes = unit_length(latents[after] - _windows(latents, 1, horizon))
    cosines = tf.reduce_sum(changes * _windows(goals, 1, horizon), -1)
    return tf.math.divide_no_nan(tf.reduce_sum(within * cosines, 0), tf.reduce_sum(within, 0))


def transition_loss(goals: tf.Tensor, directions: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Equation 7, the transition policy gradient: minus the mean of advantage x cosine. The last two are [T, B]."""
    cosines = tf.reduce_sum(goals * tf.stop_gradient(directions), -1)
    return -masked_mean(cosines * tf.stop_gradient(advantages), real)
