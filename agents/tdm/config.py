from collections.abc import Callable, Mapping
from typing import Annotated, Literal

import gymnasium as gym

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.envs.goals import goal_leaves
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.training.health_checks import Review

from ..parts.off_policy.config import CriticConfig, ExplorationNoise, has_bounded_actions


@settings
class TDMConfig(CriticConfig):
    """The settings of temporal difference models."""

    agent = "tdm"
    entry_point = ".agent:TDM"
    title = "TDM"
    learns_from_rewards = False

    n_steps: int = 1
    hindsight_ratio: float = 0.8
    batch_size: int = 128
    polyak: float = 0.98
    curiosity_weight: float | None = 1.5  # The bonus is added to distances, so it must not follow the rewards.
    exploration_noise: ExplorationNoise = 0.3
    max_horizon: Annotated[int, About("The largest horizon, tau.", least=0, most=1000, fixed=True)] = 10
    horizon_encoding: Annotated[
        Literal["scalar", "one_hot", "binary"], About("How the horizon enters the networks.", fixed=True)
    ] = "scalar"

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        return super().handles(spaces) and has_bounded_actions(spaces)

    def check(self) -> None:
        super().check()
        require(self.n_steps == 1, "tdm's targets look one step ahead: leave out --n_steps, and use --max_horizon")

    def check_environment(self, spaces: Spaces, make_env: Callable[[], gym.Env]) -> None:
        goal = spaces.observation_leaves[goal_leaves(spaces)[1]].space
        require(
            isinstance(goal, gym.spaces.Box),
            f"tdm measures distances between goals, so they must be Boxes, not {type(goal).__name__}: use sac or ddpg "
            "with --hindsight_ratio",
        )
        super().check_environment(spaces, make_env)

    def concerns(self, review: Review) -> Mapping[str, str]:
        """Leaves out the warnings about rewards and discounting, because TDM learns from distances."""
        beside_the_point = ("reward", "horizon", "divergence")
        return {key: warning for key, warning in super().concerns(review).items() if key not in beside_the_point}
