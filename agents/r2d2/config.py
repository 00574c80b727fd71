from typing import Annotated, Literal

import numpy as np

from seed_rl_lite.networks.config import Activation
from seed_rl_lite.settings import About, require, settings

from ..parts.off_policy.config import QConfig


@settings
class R2D2Config(QConfig):
    agent = "r2d2"
    entry_point = ".agent:R2D2"
    title = "R2D2"

    core: Literal["none", "lstm", "gru"] = "lstm"
    mlp_sizes: tuple[int, ...] = (128,)
    activation: Activation = "relu_norm"
    unroll_length: int = 40
    batch_size: int = 16
    updates_per_step: float = 0.04
    update_target_every_n_step: int = 50
    priority_exponent: float = 0.9
    burn_in: Annotated[int, About("Steps before each sequence that only warm up the state.", least=0)] = 8
    priority_eta: Annotated[float, About("Weight of the largest error, against the mean.", least=0, most=1)] = 0.9
    value_function_rescaling_epsilon: Annotated[
        float, About("Epsilon of the value rescaling.", above=0, fixed=True)
    ] = 1e-3
    base_epsilon: Annotated[float, About("Epsilon of the environment that explores most.", least=0, most=1)] = 0.8
    epsilon_alpha: Annotated[float, About("The one that explores least has base ^ (1 + this).", least=0)] = 15.0

    @property
    def item_length(self) -> int:
        return self.burn_in + self.unroll_length

    def epsilon(self, envs: np.ndarray, steps: int) -> np.ndarray:
        """Horgan et al., 2018, section 4.1."""
        return self.base_epsilon ** (1 + self.epsilon_alpha * envs / max(1, self.num_envs - 1))

    def check(self) -> None:
        super().check()
        require(self.core != "none", "r2d2 is recurrent: use --core=lstm or gru, or --agent=dqn")
