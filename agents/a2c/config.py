from typing import Any

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.networks.config import Activation
from seed_rl_lite.settings import settings

from ..policy_gradient.config import OnPolicyConfig


@settings
class A2CConfig(OnPolicyConfig):
    agent = "a2c"

    unroll_length: int = 16
    activation: Activation = "relu"
    learning_rate: float = 1e-3
    value_speed: float = 8.0
    entropy_cost: float = 0.01

    def make_agent(self, spaces: Spaces, encoder: Any) -> Any:
        from ..policy_gradient.on_policy import OnPolicyAgent

        return OnPolicyAgent(self, spaces, encoder)
