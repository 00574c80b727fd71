from typing import Annotated, Literal

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.config.runtime import Activation
from seed_rl_lite.errors import require

from ..parts.off_policy.config import BurnIn, QConfig, SequenceSizes


@settings
class R2D2Config(QConfig):
    """The settings of R2D2, which is recurrent Q-learning on replayed sequences."""

    agent = "r2d2"
    entry_point = ".agent:R2D2"
    title = "R2D2"
    feed_sizes = SequenceSizes

    core: Literal["none", "lstm", "gru"] = "gru"
    mlp_sizes: tuple[int, ...] = (128,)
    activation: Activation = "relu_norm"
    unroll_length: int = 40
    batch_size: int = 16
    updates_per_step: float = 0.04
    update_target_every_n_step: int = 50
    priority_exponent: float = 0.9
    burn_in: BurnIn = 8
    priority_eta: Annotated[float, About("The largest TD error's share in a priority.", least=0, most=1)] = 0.9
    value_function_rescaling_epsilon: Annotated[float, About("Epsilon of the rescaling.", above=0, fixed=True)] = 1e-3
    base_epsilon: Annotated[float, About("The epsilon of the environment that explores most.", least=0, most=1)] = 0.8
    epsilon_alpha: Annotated[float, About("The smallest epsilon is base_epsilon ^ (1 + this).", least=0)] = 15.0

    def check(self) -> None:
        super().check()
        require(self.core != "none", "r2d2 is recurrent: use --core=lstm or gru, or --agent=dqn")
