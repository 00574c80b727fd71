from typing import Annotated

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.envs.spaces import Spaces

from ..parts.off_policy.config import CriticConfig, ExplorationNoise, NormalizeValues, has_bounded_actions


@settings
class NAFConfig(CriticConfig):
    """The settings of Q-learning with normalised advantage functions."""

    agent = "naf"
    entry_point = ".agent:NAF"
    title = "NAF"

    batch_size: int = 128
    clip_norm: float | None = 10.0
    normalize_values: NormalizeValues = True
    exploration_noise: ExplorationNoise = 0.3
    diagonal: Annotated[bool, About("Give the advantage no terms between two actions.", fixed=True)] = False

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        return has_bounded_actions(spaces)
