"""The flags that every agent has: the runtime's, and those of the add-ons."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import gymnasium as gym

from seed_rl_lite.envs.images import has_images
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.runs import config
from seed_rl_lite.runs.review import Review
from seed_rl_lite.settings import About, require, settings

from .concerns import divergence, ignored_latent, no_reward, unsuited_horizon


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
    vae_beta: Annotated[float, About("The weight of the KL in the loss of --vae_latent_size.", least=0)] = 1.0

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        """Those that follow from other settings or the spaces. A VAE would first learn a still background."""
        return {"normalize_images": True} if self.vae_latent_size else {}

    def check_environment(self, spaces: Spaces, make_env: Callable[[], gym.Env]) -> None:
        super().check_environment(spaces, make_env)
        require(
            not self.vae_latent_size or has_images(spaces),
            "--vae_latent_size needs an image among the observations, of at least 16 pixels a side",
        )
        require(
            self.cnn != "grid" or self.has_convolutions(spaces),
            "--cnn=grid needs a Box or MultiBinary among the observations with two axes of at least 3 cells",
        )

    def concerns(self, review: Review) -> Mapping[str, str]:
        return {
            **super().concerns(review),
            **no_reward(review, curious=self.curiosity != "none", trained_before=bool(self.init_checkpoint)),
            **unsuited_horizon(review, self.discounting, self.time_limits == "bootstrap"),
            **divergence(review, self.discounting),
            **ignored_latent(review),
        }
