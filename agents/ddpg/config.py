from typing import Annotated

from seed_rl_lite.settings import About, settings

from ..parts.off_policy.config import DeterministicConfig


@settings
class DDPGConfig(DeterministicConfig):
    agent = "ddpg"
    entry_point = ".agent:DDPG"
    title = "DDPG and TD3"

    twin_critics: Annotated[bool, About("Bootstrap from the lesser of two critics.", fixed=True)] = True
    target_noise: Annotated[float, About("Deviation of the noise on target actions; 0: none.", least=0)] = 0.2
    target_noise_clip: Annotated[float, About("The limit on that noise.", least=0)] = 0.5
    policy_delay: Annotated[int, About("Critic updates for each update of the actor and the targets.", least=1)] = 2
