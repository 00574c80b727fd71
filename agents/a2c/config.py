from seed_rl_lite.config.fields import settings
from seed_rl_lite.config.runtime import Activation

from ..parts.policy_gradient.config import OnPolicyConfig


@settings
class A2CConfig(OnPolicyConfig):
    """The settings of advantage actor-critic."""

    agent = "a2c"
    entry_point = ".agent:A2C"

    unroll_length: int = 16
    activation: Activation = "relu"
    learning_rate: float = 1e-3
    value_speed: float = 8.0
    entropy_cost: float = 0.01
