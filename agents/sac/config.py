from collections.abc import Mapping
from typing import Annotated

from seed_rl_lite.networks.config import Activation
from seed_rl_lite.runs.review import Review
from seed_rl_lite.settings import About, settings

from ..parts.concerns import collapse
from ..parts.off_policy.config import CriticConfig


@settings
class SACConfig(CriticConfig):
    agent = "sac"
    entry_point = ".agent:SAC"
    title = "SAC"

    mlp_sizes: tuple[int, ...] = (128, 128)
    activation: Activation = "relu_norm"
    entropy_cost: Annotated[float, About("The temperature at the start.", above=0)] = 1.0
    target_entropy: Annotated[
        float | None, About("What the temperature is tuned to. Unset: -1 for each dimension.")
    ] = None
    entropy_cost_adjustment_speed: Annotated[float, About("How fast it is tuned.", above=0, fixed=True)] = 1.0

    def concerns(self, review: Review) -> Mapping[str, str]:
        return {**super().concerns(review), **collapse(review)}
