from typing import Annotated, Any

from seed_rl_lite.settings import About, settings

from ..parts.policy_gradient.config import ActorCriticConfig


@settings
class VTraceConfig(ActorCriticConfig):
    agent = "vtrace"
    entry_point = ".agent:VTrace"
    title = "V-trace"

    unroll_length: int = 64
    batch_size: int = 4
    discounting: float = 0.995
    lambda_: float = 1.0
    learning_rate: float = 1.5e-3
    value_speed: float = 4.0
    entropy_cost: float = 0.001
    barrier_cost: float = 0.002
    normalize_advantages: bool = False
    clip_norm: float | None = None
    clip_rho_threshold: Annotated[float | None, About("Rho-bar in the value targets; none: no limit.", above=0)] = 1.0
    clip_pg_rho_threshold: Annotated[float | None, About("Rho-bar in the advantages; none: no limit.", above=0)] = 1.0

    def implied_defaults(self) -> dict[str, Any]:
        implied = super().implied_defaults()
        if self.curiosity != "none":  # Else its many small steps commit to the first reward before another is found.
            implied["entropy_cost"] = 0.02
        if not self.normalize_values:  # Its loss is then SEED RL's.
            implied["barrier_cost"] = 0.0
        return implied
