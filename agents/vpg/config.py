from typing import Annotated

from seed_rl_lite.networks.config import Activation
from seed_rl_lite.settings import About, settings

from ..parts.policy_gradient.config import OnPolicyConfig


@settings
class VPGConfig(OnPolicyConfig):
    agent = "vpg"
    entry_point = ".agent:VPG"
    title = "VPG"

    activation: Activation = "relu"
    learning_rate: float = 1e-3
    value_speed: float = 8.0
    entropy_cost: float = 0.01
    desired_kl: Annotated[float | None, About("Adapt the learning rate so that a step has about this KL.", above=0)] = (
        None
    )

    @property
    def kl_bound(self) -> float | None:
        return min((kl for kl in (self.target_kl, self.desired_kl) if kl is not None), default=None)

    @property
    def on_policy_estimator(self) -> str:
        return "returns"
