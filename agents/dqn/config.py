from typing import Annotated, Any

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.settings import About, settings

from ..off_policy.config import FeedForwardQConfig


@settings
class DQNConfig(FeedForwardQConfig):
    agent = "dqn"

    n_steps: int = 5
    update_target_every_n_step: int = 250
    huber_delta: Annotated[float, About("Where the Huber loss turns linear.", above=0)] = 10.0

    def make_agent(self, spaces: Spaces, encoder: Any) -> Any:
        from .agent import DQNAgent

        return DQNAgent(self, spaces, encoder)
