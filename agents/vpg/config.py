from typing import Annotated

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.config.runtime import Activation

from ..parts.policy_gradient.config import OnPolicyConfig


@settings
class VPGConfig(OnPolicyConfig):
    """The settings of the vanilla policy gradient."""

    agent = "vpg"
    entry_point = ".agent:VPG"
    title = "VPG"

    activation: Activation = "relu"
    learning_rate: float = 1e-3
    value_speed: float = 8.0
    entropy_cost: float = 0.01
    desired_kl: Annotated[float | None, About("Adapt the learning rate to this KL for each step.", above=0)] = None
