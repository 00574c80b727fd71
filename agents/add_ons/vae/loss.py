import tensorflow as tf


def kl_from_prior(means: tf.Tensor, log_variances: tf.Tensor) -> tf.Tensor:
    """KL(q || N(0, I)) [N], from [N, Z] each (Kingma and Welling, 2014, appendix B)."""
    return tf.reduce_sum(tf.square(means) + tf.exp(log_variances) - 1 - log_variances, -1) / 2


def pixel_errors(images: tf.Tensor, decoded: tf.Tensor) -> tf.Tensor:
    """The mean squared error [N] of each of the images [N, H, W, C]."""
    return tf.reduce_mean(tf.square(images - decoded), [1, 2, 3])


def vae_loss(error: tf.Tensor, kl: tf.Tensor, pixels: int, beta: float, least_variance: float) -> tf.Tensor:
    """pixels / 2 * log(variance) + beta * KL, from the batch's means.

    The decoder's variance is the one that fits best, its mean squared `error` (Rybkin et al., 2021). With a fixed one,
    the right beta would depend on the images' size and contrast.
    """
    return pixels / 2 * tf.math.log(error + least_variance) + beta * kl
