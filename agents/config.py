"""`RunConfig`, the base of every agent's config. It adds the built-in add-ons and health checks to the runtime's."""

import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import gymnasium as gym

from seed_rl_lite.config.fields import AUTO, About, settings
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.columns import COST_SO_FAR, Column, RunningTotal
from seed_rl_lite.envs.critic_keys import check_critic_keys
from seed_rl_lite.envs.images import has_boards, has_convolutions, has_images
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.training.health_checks import Review

from .health_checks import divergence, ignored_latent, no_reward, unsuited_horizon


@settings
class RunConfig(RuntimeConfig):
    """The settings that every agent has. `RuntimeConfig` lists most of them, and the hooks to override."""

    title = "Add-ons"

    curiosity: Annotated[Literal["none", "rnd"], About("Add an intrinsic reward for novel observations.")] = "none"
    curiosity_weight: Annotated[
        float | None, About("The initial weight of curiosity, in reward units. none follows the rewards.", least=0)
    ] = None
    curiosity_discounting: Annotated[float, About("The discount of the intrinsic return.", least=0, most=0.9999)] = 0.99
    curiosity_fraction: Annotated[
        float | None, About("The weight decays to 0 over this fraction of the run. none keeps it constant.", above=0)
    ] = 0.8
    vae_latent_size: Annotated[int, About("The latent size of an image VAE. 0 means no VAE.", least=0, fixed=True)] = 0
    vae_beta: Annotated[float, About("The weight of the KL term in the VAE's loss.", least=0)] = 1.0

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        return {
            "cnn": "grid" if self.reads_grids(spaces) else "nature",
            "normalize_images": bool(self.vae_latent_size),  # Otherwise a VAE first learns the still background.
        }

    def reads_grids(self, spaces: Spaces) -> bool:
        """Returns whether `--cnn` is `grid`, or will be once it is derived."""
        if self.cnn != AUTO:
            return self.cnn == "grid"
        return has_boards(spaces, self.image_channels) and not self.vae_latent_size

    def check(self) -> None:
        super().check()
        require(self.cnn != "grid" or not self.vae_latent_size, "--vae_latent_size replaces --cnn=grid: give only one")

    def check_environment(self, spaces: Spaces, make_env: Callable[[], gym.Env]) -> None:
        super().check_environment(spaces, make_env)
        check_critic_keys(spaces, self.critic_keys)
        require(
            not self.vae_latent_size or has_images(spaces),
            "--vae_latent_size needs an image among the observations, of at least 16 pixels a side",
        )
        require(
            self.cnn != "grid" or has_convolutions(self, spaces),
            "--cnn=grid needs a Box or MultiBinary among the observations with two axes of at least 3 cells",
        )

    def columns(self) -> Mapping[str, Column]:
        return {**super().columns(), **({} if self.cost_limit is None else {COST_SO_FAR: RunningTotal(self.cost_key)})}

    def image_encoder(self) -> Callable[..., Any] | None:
        from .add_ons.vae.encoder import LatentEncoder

        return functools.partial(LatentEncoder, size=self.vae_latent_size) if self.vae_latent_size else None

    def concerns(self, review: Review) -> Mapping[str, str]:
        return {
            **super().concerns(review),
            **no_reward(review, curious=self.curiosity != "none", trained_before=bool(self.init_checkpoint)),
            **unsuited_horizon(review, self.time_limits == "bootstrap"),
            **divergence(review),
            **ignored_latent(review),
        }
