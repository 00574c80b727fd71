import tensorflow as tf


def kl_from_prior(means: tf.Tensor, log_variances: tf.Tensor) -> tf.Tensor:
    """Returns KL(q || N(0, I)) for a diagonal normal q (Kingma and Welling, 2014, appendix B).

    Args:
        means: The means of q, [N, Z].
        log_variances: The log-variances of q, [N, Z].

    Returns:
        The divergences, [N].
    """
    return tf.reduce_sum(tf.square(means) + tf.exp(log_variances) - 1 - log_variances, -1) / 2


def pixel_errors(images: tf.Tensor, decoded: tf.Tensor) -> tf.Tensor:
    """Returns the mean squared error [N] between the `images` and their `decoded` versions, both [N, H, W, C]."""
    return tf.reduce_mean(tf.square(images - decoded), [1, 2, 3])


def vae_loss(error: tf.Tensor, kl: tf.Tensor, pixels: int, beta: float, least_variance: float) -> tf.Tensor:
    """Returns the beta-VAE loss, pixels / 2 * log(variance) + beta * KL.

    The decoder's variance is set to its maximum-likelihood value, the mean squared error (Rybkin et al., 2021). With a
    fixed variance, the right beta would depend on the size and the contrast of the images.

    Args:
        error: The batch's mean squared reconstruction error, a scalar.
        kl: The batch's mean KL from the prior, a scalar.
        pixels: The number of values in one image, H * W * C.
        beta: The weight of the KL term.
        least_variance: A constant that is added to the variance.

    Returns:
        A scalar.
    """
    return pixels / 2 * tf.math.log(error + least_variance) + beta * kl
