from typing import Annotated

from seed_rl_lite.settings import About, require, settings

from ..parts.off_policy.config import FeedForwardQConfig


@settings
class C51Config(FeedForwardQConfig):
    agent = "c51"
    entry_point = ".agent:C51"

    num_atoms: Annotated[int, About("Points on which returns are represented.", least=2, fixed=True)] = 51
    min_value: Annotated[float, About("The lowest atom. Discounted returns should lie above it.", fixed=True)] = -100.0
    max_value: Annotated[float, About("The highest atom. Discounted returns should lie below it.", fixed=True)] = 100.0

    def check(self) -> None:
        super().check()
        require(self.min_value < self.max_value, "--min_value must be below --max_value")
