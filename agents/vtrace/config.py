from typing import Annotated, Any

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.networks.config import Activation
from seed_rl_lite.settings import About, given, require, settings

from ..parts.policy_gradient.config import ActorCriticConfig, has_continuous_actions


@settings
class VTraceConfig(ActorCriticConfig):
    agent = "vtrace"
    entry_point = ".agent:VTrace"
    title = "V-trace"

    activation: Activation = "relu_norm"
    unroll_length: int = 64
    batch_size: int = 4
    discounting: float = 0.995
    lambda_: float = 0.97
    learning_rate: float = 1.5e-3
    value_speed: float = 4.0
    entropy_cost: float = 0.001
    barrier_cost: float = 0.002
    entropy_fraction: Annotated[
        float | None,
        About("The part of the run over which entropy bonus and barrier fade; none: they stay.", above=0, before=None),
    ] = 0.3
    num_epochs: Annotated[
        int | None,
        About("Passes over each batch. auto: 1, or 4 for Box actions.", least=1, most=10_000, before=1),
    ] = None
    minibatch_size: Annotated[
        int | None, About("With several passes, the transitions in a gradient step; none: the whole batch.", least=1)
    ] = None
    clip_epsilon: Annotated[float, About("With several passes, how far they may push pi / mu from 1.", above=0)] = 0.2
    normalize_advantages: bool = False
    clip_norm: float | None = None
    clip_rho_threshold: Annotated[float | None, About("Rho-bar in the value targets; none: no limit.", above=0)] = 1.0
    clip_pg_rho_threshold: Annotated[float | None, About("Rho-bar in the advantages; none: no limit.", above=0)] = 1.0

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        implied = super().implied_defaults(spaces)
        if self.curiosity != "none":  # Else its many small steps commit to the first reward before another is found.
            implied |= {"entropy_cost": 0.02, "entropy_fraction": None}
        if not self.normalize_values:  # Its loss is then SEED RL's.
            implied |= {"barrier_cost": 0.0, "entropy_fraction": None}
        if self.target_entropy is not None or {"entropy_cost", "barrier_cost"} & given(self):  # It holds to the end.
            implied["entropy_fraction"] = None
        shaped = {"batch_size", "unroll_length"} & given(self) or self.batch_size != VTraceConfig.batch_size
        reuses = self.num_epochs > 1 if self.num_epochs else self.normalize_values and has_continuous_actions(spaces)
        if reuses and not shaped:  # Several passes would learn four unrolls by heart.
            implied |= {"num_epochs": 4, "batch_size": 16, "minibatch_size": 256, "learning_rate": 1e-3}
        return implied

    def check(self) -> None:
        super().check()
        require(
            self.target_entropy is None or self.entropy_fraction in (None, VTraceConfig.entropy_fraction),
            "--target_entropy holds the entropy to the end, and --entropy_fraction lets it go: give only one",
        )
