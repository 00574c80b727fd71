from typing import Annotated, Any

from seed_rl_lite.config.fields import AUTO, About, settings
from seed_rl_lite.config.runtime import Activation
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require

from ..parts.dimensions import has_continuous_actions
from ..parts.policy_gradient.config import AdaptiveConfig


@settings
class VTraceConfig(AdaptiveConfig):
    """The settings of IMPALA's V-trace agent."""

    agent = "vtrace"
    entry_point = ".agent:VTrace"
    title = "V-trace"
    takes_cost_limit = True

    activation: Activation = "relu_norm"
    unroll_length: int = 64
    discounting: float = AUTO
    lambda_: float = AUTO
    value_speed: float = 4.0
    normalize_advantages: bool = False
    clip_norm: float | None = None
    batch_size: int = AUTO
    learning_rate: float = AUTO
    entropy_cost: float = AUTO
    barrier_cost: float = AUTO

    entropy_fraction: Annotated[
        float | None, About("Entropy and barrier costs decay to 0 over this fraction of the run, unless none.", above=0)
    ] = AUTO
    num_epochs: Annotated[int | None, About("The epochs over each batch. none is 1.", least=1, most=10_000)] = AUTO
    minibatch_size: Annotated[
        int | None, About("With several epochs, the transitions in a gradient step. none is the whole batch.", least=1)
    ] = AUTO
    clip_epsilon: Annotated[float, About("How far several epochs may push pi / mu from 1.", above=0)] = 0.2
    clip_rho_threshold: Annotated[float | None, About("Clip rho to this in the value targets.", above=0)] = 1.0
    clip_pg_rho_threshold: Annotated[float | None, About("Clip rho to this in the advantages.", above=0)] = 1.0

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        # Without normalised values, the loss is exactly SEED RL's: one epoch, no barrier and no decay.
        curious, epochs = self.curiosity != "none", 4 if self.normalize_values and has_continuous_actions(spaces) else 1
        several = (epochs if self.num_epochs == AUTO else self.num_epochs or 1) > 1
        # With less entropy, it commits to the first reward that it finds, or to a strategy that can be exploited.
        competitive = self.competitive is True and not has_continuous_actions(spaces)
        decays = self.normalize_values and not (curious or competitive) and self.target_entropy is None
        return {
            "discounting": 0.995,
            "lambda_": 0.97,
            "num_epochs": epochs,
            "batch_size": 16 if several else 4,  # Several epochs would overfit four unrolls.
            "minibatch_size": 256 if several else None,
            "learning_rate": 1e-3 if several else 1.5e-3,
            "entropy_cost": 0.04 if competitive else 0.02 if curious else 0.001,
            "barrier_cost": 0.002 if self.normalize_values else 0.0,
            "entropy_fraction": 0.3 if decays else None,
        }

    def check(self) -> None:
        super().check()
        require(
            self.target_entropy is None or self.entropy_fraction is None,
            "--target_entropy holds the entropy to the end, so its cost cannot decay: pass --entropy_fraction=none",
        )
