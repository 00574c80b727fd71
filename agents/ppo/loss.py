"""Policy losses that are safe to minimise for several epochs on one batch. Every mean leaves out padding."""

import math
from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite.networks.statistics import count

from ..extend import masked_mean


def clipped_surrogate_loss(ratios: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Returns PPO's clipped surrogate loss (Schulman et al., 2017, equation 7).

    Args:
        ratios: The probability ratios pi / mu of the current policy to the behaviour policy, [T, B].
        advantages: The advantages, [T, B].
        real: The mask, which is false on padding, [T, B].
        epsilon: The ratios are clipped to between 1 - epsilon and 1 + epsilon.

    Returns:
        A scalar.
    """
    clipped = tf.clip_by_value(ratios, 1 - epsilon, 1 + epsilon)
    return -masked_mean(tf.minimum(ratios * advantages, clipped * advantages), real)


def adapted_kl_penalty(penalty: tf.Tensor, kl: tf.Tensor, desired_kl: float) -> tf.Tensor:
    """Returns the next weight of the adaptive KL penalty (Schulman et al., 2017, section 4).

    Args:
        penalty: The current weight, a scalar.
        kl: The mean KL of the last update, a scalar.
        desired_kl: The target KL.

    Returns:
        The weight, doubled if the KL is over 1.5 times the target, and halved if it is under the target / 1.5.
    """
    return tf.where(kl > desired_kl * 1.5, penalty * 2, tf.where(kl < desired_kl / 1.5, penalty / 2, penalty))


def awr_loss(
    log_probs: tf.Tensor, advantages: tf.Tensor, rhos: tf.Tensor, real: tf.Tensor, temperature: float, max_weight: float
) -> tf.Tensor:
    """Returns the loss of advantage-weighted regression (Peng et al., 2019, equation 10).

    Args:
        log_probs: The log-probabilities of the actions that were taken, [T, B].
        advantages: Their advantages, [T, B].
        rhos: Importance weights that down-weight off-policy steps, [T, B]. They are 1 on-policy.
        real: The mask, which is false on padding, [T, B].
        temperature: The paper's beta. A step's weight is exp(advantage / temperature).
        max_weight: The value at which that weight is clipped.

    Returns:
        A scalar.
    """
    weights = tf.exp(tf.minimum(advantages / temperature, math.log(max_weight)))
    return -masked_mean(rhos * weights * log_probs, real)


class Scored(NamedTuple):
    advantages: tf.Tensor
    rhos: tf.Tensor  # Importance weights that down-weight off-policy steps. They are 1 on-policy.
    real: tf.Tensor


def vmpo_loss(log_probs: tf.Tensor, own: Scored, whole: Scored, temperature: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Returns the sum of V-MPO's policy and temperature losses (Song et al., 2020).

    Only the steps with the top half of the advantages count, and they are weighted by a softmax of the advantages.

    Args:
        log_probs: The log-probabilities of the actions in `own`, [T, B].
        own: The advantages, importance weights and mask of this device's share of the minibatch, each [T, B].
        whole: The same for the whole minibatch, over which the top half and the softmax are taken.
        temperature: The learned temperature, eta, a scalar.
        epsilon: The KL bound that determines the temperature.

    Returns:
        A scalar.
    """
    total = count(whole.real)
    ranked = tf.sort(tf.reshape(tf.where(whole.real, whole.advantages, -1e30), [-1]), direction="DESCENDING")
    # Indexing with [] would make XLA take the data for constants, and compile again for every batch.
    threshold = tf.gather(ranked, tf.maximum(tf.cast(total + 1, tf.int32) // 2 - 1, 0))

    def shares(part: Scored) -> tf.Tensor:
        return tf.where(part.real & (part.advantages >= threshold), part.rhos, 0.0)

    def scores(part: Scored) -> tf.Tensor:
        return tf.where(shares(part) > 0, part.advantages / temperature + tf.math.log(shares(part)), -1e30)

    mass = tf.reduce_sum(shares(whole))
    log_sum = tf.where(mass > 0, tf.reduce_logsumexp(scores(whole)), 0.0)
    weights = tf.stop_gradient(tf.exp(scores(own) - log_sum))
    temperature_loss = temperature * (epsilon + log_sum - tf.math.log(tf.where(mass > 0, mass, 1.0)))
    return -masked_mean(total * weights * log_probs, own.real) + temperature_loss
