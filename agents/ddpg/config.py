from typing import Annotated

import numpy as np

from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.settings import About, settings

from ..parts.off_policy.config import CriticConfig


@settings
class DDPGConfig(CriticConfig):
    """Noise is measured with each dimension's bounds at -1 and 1."""

    agent = "ddpg"
    entry_point = ".agent:DDPG"
    title = "DDPG and TD3"

    exploration_noise: Annotated[float, About("Deviation of the noise on actions.", least=0.002)] = 0.1
    twin_critics: Annotated[bool, About("Bootstrap from the lesser of two critics.", fixed=True)] = True
    target_noise: Annotated[float, About("Deviation of the noise on target actions; 0: none.", least=0)] = 0.2
    target_noise_clip: Annotated[float, About("The limit on that noise.", least=0)] = 0.5
    policy_delay: Annotated[int, About("Critic updates for each update of the actor and the targets.", least=1)] = 2

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        """Its actor is a tanh, so every dimension needs both bounds."""
        boxes = [leaf.space for leaf in spaces.action_leaves]
        return super().handles(spaces) and all(
            np.abs([box.low, box.high], dtype=float).max() < NO_BOUND for box in boxes
        )
