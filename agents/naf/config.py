from typing import Annotated

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.settings import About, settings

from ..parts.off_policy.config import DeterministicConfig, has_bounded_actions


@settings
class NAFConfig(DeterministicConfig):
    agent = "naf"
    entry_point = ".agent:NAF"
    title = "NAF"

    mlp_sizes: tuple[int, ...] = (128, 128)
    batch_size: int = 128
    clip_norm: float | None = 10.0
    exploration_noise: float = 0.3
    diagonal: Annotated[bool, About("Keep only the diagonal of L, so that actions don't interact.", fixed=True)] = False

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        return has_bounded_actions(spaces)
