"""Bellemare et al., 2017. `support` is [atoms], evenly spaced."""

import numpy as np
import tensorflow as tf


def project(probs: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor, support: np.ndarray) -> tf.Tensor:
    """Equation 7: the distribution of reward + discount * Z, on the support.

    `probs` is [T, B, atoms], like the result; `reward` and `discount` are [T, B]. As a tent around each atom,
    it needs no special case for a target that lands exactly on one.
    """
    last = len(support) - 1
    places = (reward[..., None] + discount[..., None] * support - support[0]) * (last / (support[-1] - support[0]))
    distances = tf.abs(tf.clip_by_value(places, 0, last)[..., None, :] - np.arange(last + 1, dtype=np.float32)[:, None])
    return tf.reduce_sum(tf.nn.relu(1 - distances) * probs[..., None, :], -1)


def categorical_loss(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """KL(targets || softmax(logits)), from [T, B, atoms] to [T, B]: the paper's cross-entropy less a constant."""
    targets = tf.stop_gradient(targets)
    return tf.reduce_sum(tf.math.xlogy(targets, targets) - targets * tf.nn.log_softmax(logits), -1)
