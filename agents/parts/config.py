"""The flags that every agent has: the runtime's, and those of the add-ons."""

from typing import Annotated, Any, Literal

from seed_rl_lite.runs import config
from seed_rl_lite.settings import About, settings


@settings
class RunConfig(config.RunConfig):
    title = "Add-ons"

    curiosity: Annotated[Literal["none", "rnd"], About("Pay a bonus for observations that are new.")] = "none"
    curiosity_weight: Annotated[
        float, About("The deviation of the bonus's return at the start, in the rewards' units.", least=0)
    ] = 1.5
    curiosity_discounting: Annotated[float, About("The discount of that return.", least=0, most=0.9999)] = 0.99
    curiosity_fraction: Annotated[
        float | None, About("The part of the run over which the weight falls to 0; none: it stays.", above=0)
    ] = 0.8

    def implied_defaults(self) -> dict[str, Any]:
        """Defaults that follow from other settings."""
        return {}
