"""The head of a deterministic policy."""

import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.encoders import dense
from seed_rl_lite.networks.heads import neutral_parameters


class MeanHead(Part):
    """A clipped normal whose mean is the actor's action and whose deviation is the exploration noise."""

    def __init__(self, distribution: ParametricDistribution, std: float) -> None:
        self._is_mean, self._scales = distribution.roles() == "mean", neutral_parameters(distribution, std)
        self.projection = dense(distribution.param_size, "tanh", gain=0.01)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return tf.where(self._is_mean, self.projection(features), self._scales)
