from typing import Annotated

from seed_rl_lite.config.fields import About, settings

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

    def check(self) -> None:
        super().check()
        check_feed_forward(self)
