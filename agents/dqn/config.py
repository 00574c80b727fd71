from typing import Annotated

from seed_rl_lite.settings import About, settings

from ..parts.off_policy.config import FeedForwardQConfig


@settings
class DQNConfig(FeedForwardQConfig):
    agent = "dqn"
    entry_point = ".agent:DQN"

    n_steps: int = 5
    update_target_every_n_step: int = 250
    huber_delta: Annotated[float, About("Where the Huber loss turns linear.", above=0)] = 10.0
