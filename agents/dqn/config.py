from collections.abc import Mapping
from typing import Annotated

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.training.health_checks import Review

from ..parts.off_policy.config import ExplorationFraction, FinalEpsilon, QConfig, check_feed_forward


@settings
class DQNConfig(QConfig):
    """The settings of deep Q-learning."""

    agent = "dqn"
    entry_point = ".agent:DQN"
    title = "DQN"

    update_target_every_n_step: int = 250
    final_epsilon: FinalEpsilon = 0.02
    exploration_fraction: ExplorationFraction = 0.4
    huber_delta: Annotated[float, About("The error at which the Huber loss turns linear.", above=0)] = 10.0
    normalize_values: Annotated[bool, About("Divide values by the running standard deviation of the targets.")] = True

    def check(self) -> None:
        super().check()
        check_feed_forward(self)

    def concerns(self, review: Review) -> Mapping[str, str]:
        concerns = super().concerns(review)
        return {key: warning for key, warning in concerns.items() if key != "scale" or not self.normalize_values}
