"""The manager's loss and the worker's intrinsic reward (Vezhnevets et al., 2017, section 3).

A batch has R = horizon + T + 1 rows, and latent states and goals have D dimensions.
"""

import tensorflow as tf

from ..extend import masked_mean


def unit_length(x: tf.Tensor) -> tf.Tensor:
    """Normalises `x` along its last axis. A vector near 0 stays near 0, and has a finite gradient."""
    return x * tf.math.rsqrt(tf.reduce_sum(tf.square(x), -1, keepdims=True) + 1e-8)


def _episodes(done: tf.Tensor) -> tf.Tensor:
    """Returns the index of each row's episode within its unroll, [R, B]."""
    return tf.cumsum(tf.cast(done, tf.float32), exclusive=True)


def _windows(x: tf.Tensor, first: int, horizon: int) -> tf.Tensor:
    """Returns sliding windows, [horizon, T, B, ...], in which entry [i, t] is row `first` + i + t of `x`."""
    length = x.shape[0] - horizon - 1
    return tf.stack([x[first + i : first + i + length] for i in range(horizon)])


def directions_taken(latents: tf.Tensor, done: tf.Tensor, horizon: int) -> tf.Tensor:
    """Returns the direction in which the latent state moved from each of the first T rows.

    The movement is measured over `horizon` steps, or to the end of the episode if that comes first.

    Args:
        latents: The manager's latent states, [R, B, D].
        done: Whether each row is the last of its episode, [R, B].
        horizon: The paper's c.

    Returns:
        Unit vectors, [T, B, D].
    """
    episodes = _episodes(done)
    within = tf.equal(_windows(episodes, 1, horizon), episodes[: -horizon - 1])
    changes = _windows(latents, 1, horizon) - _windows(latents, 0, horizon)
    return unit_length(tf.reduce_sum(tf.where(within[..., None], changes, 0.0), 0))


def goal_rewards(latents: tf.Tensor, goals: tf.Tensor, done: tf.Tensor, horizon: int) -> tf.Tensor:
    """Returns the worker's intrinsic reward for each of the last T steps (equation 8).

    The reward is the cosine similarity between a goal and the change in the latent state since that goal was set,
    averaged over the last `horizon` goals of the same episode.

    Args:
        latents: The manager's latent states, [R, B, D].
        goals: The manager's goals, of unit length, [R, B, D].
        done: Whether each row is the last of its episode, [R, B].
        horizon: The paper's c.

    Returns:
        The rewards, [T, B].
    """
    episodes, after = _episodes(done), slice(horizon + 1, None)
    within = tf.cast(tf.equal(_windows(episodes, 1, horizon), episodes[after]), tf.float32)
    changes = unit_length(latents[after] - _windows(latents, 1, horizon))
    cosines = tf.reduce_sum(changes * _windows(goals, 1, horizon), -1)
    return tf.math.divide_no_nan(tf.reduce_sum(within * cosines, 0), tf.reduce_sum(within, 0))


def transition_loss(goals: tf.Tensor, directions: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """Returns the manager's transition policy gradient loss, -mean(advantage * cosine) (equation 7).

    Args:
        goals: The manager's goals, of unit length, [T, B, D]. Only these get a gradient.
        directions: The directions in which the latent state then moved, [T, B, D].
        advantages: The manager's advantages, [T, B].
        real: The mask, which is false on padding, [T, B].

    Returns:
        A scalar.
    """
    cosines = tf.reduce_sum(goals * tf.stop_gradient(directions), -1)
    return -masked_mean(cosines * tf.stop_gradient(advantages), real)
