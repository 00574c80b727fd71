from collections.abc import Mapping
from typing import Annotated, Any

from seed_rl_lite.config.fields import AUTO, About, settings
from seed_rl_lite.config.runtime import Activation, asks_for_memory
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.training.health_checks import Review

from ..health_checks import collapse
from ..parts.off_policy.config import BurnIn, CriticConfig, NormalizeValues, SequenceSizes


@settings
class SACConfig(CriticConfig):
    """The settings of soft actor-critic."""

    agent = "sac"
    entry_point = ".agent:SAC"
    title = "SAC"
    takes_critic_keys = takes_cost_limit = takes_memory = True
    feed_sizes = SequenceSizes

    activation: Activation = "relu_norm"
    batch_size: int = AUTO
    updates_per_step: float = AUTO
    unroll_length: int = AUTO
    burn_in: BurnIn = 8
    normalize_values: NormalizeValues = True
    entropy_cost: Annotated[float, About("The initial temperature, alpha, in the unit of the values.", above=0)] = 1.0
    target_entropy: Annotated[float | None, About("The entropy to hold. none is -1 for each action dimension.")] = None
    entropy_cost_adjustment_speed: Annotated[float, About("How fast alpha is tuned.", above=0, fixed=True)] = 1.0

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        if asks_for_memory(self):
            return {"batch_size": 16, "unroll_length": 16, "updates_per_step": 0.5}
        return {"batch_size": 256, "unroll_length": 8, "updates_per_step": 1.0}

    def check(self) -> None:
        super().check()
        require(
            self.cost_limit is None or not self.dataset,
            "the steps of --dataset have no cost, so they cannot be used with --cost_limit: leave out one of them",
        )

    def concerns(self, review: Review) -> Mapping[str, str]:
        return {**super().concerns(review), **collapse(review)}
