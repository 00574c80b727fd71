from collections.abc import Mapping
from typing import Annotated

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.config.runtime import Activation
from seed_rl_lite.training.health_checks import Review

from ..health_checks import collapse
from ..parts.off_policy.config import CriticConfig, NormalizeValues


@settings
class SACConfig(CriticConfig):
    """The settings of soft actor-critic."""

    agent = "sac"
    entry_point = ".agent:SAC"
    title = "SAC"
    takes_critic_keys = True

    activation: Activation = "relu_norm"
    normalize_values: NormalizeValues = True
    entropy_cost: Annotated[float, About("The initial temperature, alpha, in the unit of the values.", above=0)] = 1.0
    target_entropy: Annotated[float | None, About("The entropy to hold. none is -1 for each action dimension.")] = None
    entropy_cost_adjustment_speed: Annotated[float, About("How fast alpha is tuned.", above=0, fixed=True)] = 1.0

    def concerns(self, review: Review) -> Mapping[str, str]:
        return {**super().concerns(review), **collapse(review)}
