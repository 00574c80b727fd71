"""The deterministic policy that DDPG, NAF and TDM share."""

import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.networks.encoders import dense
from seed_rl_lite.networks.heads import neutral_parameters
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

from ...extend import Part, Setup
from .actor import Actor
from .config import CriticConfig


class MeanHead(Part):
    """Outputs a clipped normal. Its mean is the actor's action, and its standard deviation the exploration noise."""

    def __init__(self, distribution: ParametricDistribution, std: float) -> None:
        self._is_mean, self._scales = distribution.roles() == "mean", neutral_parameters(distribution, std)
        self.projection = dense(distribution.param_size, "tanh", gain=0.01)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return tf.where(self._is_mean, self.projection(features), self._scales)


class DeterministicPolicy(Actor):
    """A deterministic actor that explores by adding Gaussian noise with the standard deviation `noise`."""

    def __init__(self, config: CriticConfig, setup: Setup, noise: float, towers: int = 1) -> None:
        distribution = get_parametric_distribution_for_action_space(setup.spaces.action, bounding="clip")
        super().__init__(config, setup.spaces, setup.encoder, distribution, towers)
        self.head = MeanHead(distribution, noise)
