"""The VAE's encoder, which is part of the policy."""

import math

import tensorflow as tf

from seed_rl_lite.envs.images import ImageLayout
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.encoders import convolution, dense, flattened


class LatentEncoder(Part):
    """Maps images to a normal distribution over latents. Its convolutions halve each side to at most 6 pixels."""

    def __init__(self, layout: ImageLayout, size: int) -> None:
        halvings = math.ceil(math.log2(max(layout.height, layout.width) / 6))
        self.filters = [min(16 << level, 64) for level in range(halvings)]
        self.convs = [convolution(filters, 4, 2, "same", "relu", 2**0.5) for filters in self.filters]
        self.hidden, self.projection = dense(128, "relu"), dense(2 * size, gain=0.5)

    def __call__(self, x: tf.Tensor) -> list[tf.Tensor]:
        """Returns the means and the log-variances, each [N, size], for the images `x` [N, H, W, C]."""
        x = tf.cast(x, tf.float32)
        for conv in self.convs:
            x = conv(x)
        return tf.split(self.projection(self.hidden(flattened(x))), 2, -1)
