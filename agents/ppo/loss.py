"""Policy losses for several passes over one batch. Tensors are [T, B], and each loss is a scalar."""

import math

import tensorflow as tf

from seed_rl_lite.networks.statistics import count, masked_mean


def clipped_surrogate_loss(ratios: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Schulman et al., 2017, equation 7."""
    clipped = tf.clip_by_value(ratios, 1 - epsilon, 1 + epsilon)
    return -masked_mean(tf.minimum(ratios * advantages, clipped * advantages), real)


def adapted_kl_penalty(penalty: tf.Tensor, kl: tf.Tensor, desired_kl: float) -> tf.Tensor:
    """Schulman et al., 2017, section 4."""
    return tf.where(kl > desired_kl * 1.5, penalty * 2, tf.where(kl < desired_kl / 1.5, penalty / 2, penalty))


def awr_loss(
    log_probs: tf.Tensor, advantages: tf.Tensor, real: tf.Tensor, temperature: float, max_weight: float
) -> tf.Tensor:
    """Advantage-weighted regression (Peng et al., 2019), equation 10, with its weight clipping."""
    weights = tf.exp(tf.minimum(advantages / temperature, math.log(max_weight)))
    return -masked_mean(weights * log_probs, real)


def vmpo_loss(
    log_probs: tf.Tensor,
    advantages: tf.Tensor,
    real: tf.Tensor,
    all_advantages: tf.Tensor,
    all_real: tf.Tensor,
    temperature: tf.Tensor,
    epsilon: float,
) -> tf.Tensor:
    """V-MPO (Song et al., 2020): its policy and temperature losses, on the better half of the advantages.

    The half and the softmax are taken over `all_advantages`, of which `advantages` may be one device's share.
    """
    total = count(all_real)
    ranked = tf.sort(tf.reshape(tf.where(all_real, all_advantages, -1e30), [-1]), direction="DESCENDING")
    # Indexing with [] would make XLA take the data for constants, and compile again for every batch.
    threshold = tf.gather(ranked, tf.maximum(tf.cast(total + 1, tf.int32) // 2 - 1, 0))
    better, all_better = real & (advantages >= threshold), all_real & (all_advantages >= threshold)
    log_sum = tf.where(total > 0, tf.reduce_logsumexp(tf.where(all_better, all_advantages / temperature, -1e30)), 0.0)
    weights = tf.stop_gradient(tf.exp(tf.where(better, advantages / temperature, -1e30) - log_sum))
    temperature_loss = temperature * (epsilon + log_sum - tf.math.log(tf.maximum(count(all_better), 1.0)))
    return -masked_mean(total * weights * log_probs, real) + temperature_loss
