"""Policy losses for several passes over one batch. Tensors are [T, B], and each loss is a scalar."""

import math
from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite.networks.statistics import count

from ..extend import masked_mean


def clipped_surrogate_loss(ratios: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Schulman et al., 2017, equation 7."""
    clipped = tf.clip_by_value(ratios, 1 - epsilon, 1 + epsilon)
    return -masked_mean(tf.minimum(ratios * advantages, clipped * advantages), real)


def adapted_kl_penalty(penalty: tf.Tensor, kl: tf.Tensor, desired_kl: float) -> tf.Tensor:
    """Schulman et al., 2017, section 4."""
    return tf.where(kl > desired_kl * 1.5, penalty * 2, tf.where(kl < desired_kl / 1.5, penalty / 2, penalty))


def awr_loss(
    log_probs: tf.Tensor, advantages: tf.Tensor, rhos: tf.Tensor, real: tf.Tensor, temperature: float, max_weight: float
) -> tf.Tensor:
    """Advantage-weighted regression (Peng et al., 2019), equation 10, with its weight clipping.

    `rhos` discount stale steps, and are 1 on-policy.
    """
    weights = tf.exp(tf.minimum(advantages / temperature, math.log(max_weight)))
    return -masked_mean(rhos * weights * log_probs, real)


class Scored(NamedTuple):
    advantages: tf.Tensor
    rhos: tf.Tensor  # They discount stale steps, and are 1 on-policy.
    real: tf.Tensor


def vmpo_loss(log_probs: tf.Tensor, own: Scored, whole: Scored, temperature: tf.Tensor, epsilon: float) -> tf.Tensor:
    """V-MPO (Song et al., 2020): its policy and temperature losses, on the better half of the advantages.

    The half and the softmax are taken over `whole`, of which `own` may be one device's share.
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
