"""Policy losses for several passes over one batch. `log_probs` is [T, B], and each loss is a scalar."""

import math

import tensorflow as tf

from seed_rl_lite.networks.statistics import count, masked_mean

from ..policy_gradient.loss import Targets, importance_weights


def clipped_surrogate_loss(log_probs: tf.Tensor, targets: Targets, epsilon: float) -> tf.Tensor:
    """Schulman et al., 2017, equation 7."""
    ratios = importance_weights(log_probs, targets)
    clipped = tf.clip_by_value(ratios, 1 - epsilon, 1 + epsilon)
    return -masked_mean(tf.minimum(ratios * targets.advantages, clipped * targets.advantages), targets.real)


def adapted_kl_penalty(penalty: tf.Tensor, kl: tf.Tensor, desired_kl: float) -> tf.Tensor:
    """Schulman et al., 2017, section 4."""
    return tf.where(kl > desired_kl * 1.5, penalty * 2, tf.where(kl < desired_kl / 1.5, penalty / 2, penalty))


def awr_loss(log_probs: tf.Tensor, targets: Targets, temperature: float, max_weight: float) -> tf.Tensor:
    """Advantage-weighted regression (Peng et al., 2019), equation 10, with its weight clipping."""
    weights = tf.exp(tf.minimum(targets.advantages / temperature, math.log(max_weight)))
    return -masked_mean(weights * log_probs, targets.real)


def vmpo_loss(
    log_probs: tf.Tensor, targets: Targets, whole: Targets, temperature: tf.Tensor, epsilon: float
) -> tf.Tensor:
    """V-MPO (Song et al., 2020): its policy and temperature losses, on the better half of the advantages.

    The half and the softmax are taken over `whole`, of which `targets` may be one device's share.
    """
    total = count(whole.real)
    ranked = tf.sort(tf.reshape(tf.where(whole.real, whole.advantages, -1e30), [-1]), direction="DESCENDING")
    # Indexing with [] would make XLA take the data for constants, and compile again for every batch.
    threshold = tf.gather(ranked, tf.maximum(tf.cast(total + 1, tf.int32) // 2 - 1, 0))

    def better(part: Targets) -> tf.Tensor:
        return part.real & (part.advantages >= threshold)

    def scores(part: Targets) -> tf.Tensor:
        return tf.where(better(part), part.advantages / temperature, -1e30)

    log_sum = tf.where(total > 0, tf.reduce_logsumexp(scores(whole)), 0.0)
    weights = tf.stop_gradient(tf.exp(scores(targets) - log_sum))
    temperature_loss = temperature * (epsilon + log_sum - tf.math.log(tf.maximum(count(better(whole)), 1.0)))
    return -masked_mean(total * weights * log_probs, targets.real) + temperature_loss
