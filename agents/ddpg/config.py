from typing import Annotated

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.envs.spaces import Spaces

from ..parts.off_policy.config import CriticConfig, ExplorationNoise, NormalizeValues, has_bounded_actions


@settings
class DDPGConfig(CriticConfig):
    """The settings of DDPG. The defaults include TD3's three additions."""

    agent = "ddpg"
    entry_point = ".agent:DDPG"
    title = "DDPG and TD3"
    takes_critic_keys = True

    mlp_sizes: tuple[int, ...] = (256, 256)
    normalize_values: NormalizeValues = True
    exploration_noise: ExplorationNoise = 0.1
    twin_critics: Annotated[bool, About("Bootstrap from the lesser of two critics.", fixed=True)] = True
    target_noise: Annotated[float, About("The standard deviation of the noise on target actions.", least=0)] = 0.2
    target_noise_clip: Annotated[float, About("Clip the noise on target actions to this.", least=0)] = 0.5
    policy_delay: Annotated[int, About("Critic updates for each update of the actor and the targets.", least=1)] = 2

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        return super().handles(spaces) and has_bounded_actions(spaces)
