from collections.abc import Mapping
from typing import Annotated

from seed_rl_lite.runs.review import Review
from seed_rl_lite.settings import About, settings

from ..parts.off_policy.config import FeedForwardQConfig


@settings
class DQNConfig(FeedForwardQConfig):
    agent = "dqn"
    entry_point = ".agent:DQN"

    update_target_every_n_step: int = 250
    huber_delta: Annotated[float, About("Where the Huber loss turns linear.", above=0)] = 10.0
    normalize_values: Annotated[bool, About("Learn values in a running unit.", before=False)] = True

    def concerns(self, review: Review) -> Mapping[str, str]:
        concerns = super().concerns(review)
        return {key: warning for key, warning in concerns.items() if key != "scale" or not self.normalize_values}
