"""The categorical projection and loss of Bellemare et al., 2017."""

import numpy as np
import tensorflow as tf


def project(probs: tf.Tensor, returns: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    """Projects a distribution of returns onto the support (equation 7).

    Each atom collects probability through a triangular kernel, so a target that lands exactly on an atom needs no
    special case.

    Args:
        probs: The probabilities of the returns, [T, B, atoms].
        returns: The reward plus the discounted value of each later atom, [T, B, atoms].
        support: The evenly spaced values of the atoms, [atoms].

    Returns:
        The target probabilities, [T, B, atoms].
    """
    last = support.shape[0] - 1
    places = (returns - support[0]) * (last / (support[-1] - support[0]))
    distances = tf.abs(tf.clip_by_value(places, 0, last)[..., None, :] - np.arange(last + 1, dtype=np.float32)[:, None])
    return tf.reduce_sum(tf.nn.relu(1 - distances) * probs[..., None, :], -1)


def project_unevenly(probs: tf.Tensor, returns: tf.Tensor, support: np.ndarray) -> tf.Tensor:
    """Does what `project` does, for a constant, increasing `support` [atoms] with any spacing."""
    gaps = np.diff(support)
    below, above = (np.concatenate(x)[:, None] for x in ((gaps[:1], gaps), (gaps, gaps[-1:])))
    offsets = tf.clip_by_value(returns, support[0], support[-1])[..., None, :] - support[:, None]
    distances = tf.maximum(offsets * (1 / above), offsets * (-1 / below))
    return tf.reduce_sum(tf.nn.relu(1 - distances) * probs[..., None, :], -1)


def categorical_loss(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Returns KL(targets || softmax(logits)), which is the paper's cross-entropy loss minus a constant.

    Args:
        logits: The predicted logits of the actions that were taken, [T, B, atoms].
        targets: The target probabilities, [T, B, atoms]. They get no gradient.

    Returns:
        The loss of each transition, [T, B].
    """
    targets = tf.stop_gradient(targets)
    return tf.reduce_sum(tf.math.xlogy(targets, targets) - targets * tf.nn.log_softmax(logits), -1)
