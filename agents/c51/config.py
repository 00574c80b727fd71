from typing import Annotated, Any

import numpy as np

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.settings import About, require, settings

from ..off_policy.config import FeedForwardQConfig


@settings
class C51Config(FeedForwardQConfig):
    agent = "c51"

    num_atoms: Annotated[int, About("Points on which returns are represented.", least=2, fixed=True)] = 51
    min_value: Annotated[float, About("The lowest atom. Discounted returns should lie above it.", fixed=True)] = -100.0
    max_value: Annotated[float, About("The highest atom. Discounted returns should lie below it.", fixed=True)] = 100.0

    def check(self) -> None:
        super().check()
        require(self.min_value < self.max_value, "--min_value must be below --max_value")

    def make_agent(self, spaces: Spaces, encoder: Any) -> Any:
        from .agent import C51Agent

        return C51Agent(
            self,
            spaces,
            encoder,
            np.linspace(self.min_value, self.max_value, self.num_atoms, dtype=np.float32),
        )
