from seed_rl_lite.networks.config import Activation
from seed_rl_lite.settings import settings

from ..parts.policy_gradient.config import OnPolicyConfig


@settings
class A2CConfig(OnPolicyConfig):
    agent = "a2c"
    entry_point = ".agent:A2C"

    unroll_length: int = 16
    activation: Activation = "relu"
    learning_rate: float = 1e-3
    value_speed: float = 8.0
    entropy_cost: float = 0.01
