from collections.abc import Mapping
from typing import Annotated, Literal

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.envs.columns import Column, FromPolicy
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.sizes import FeedSizes

from ..parts.policy_gradient.config import OnPolicyConfig

STATE = "state"  # The column with the state before each row.


class OverlappingSizes(FeedSizes):
    config: "FeudalConfig"

    def __init__(self, config: "FeudalConfig", has_memory: bool) -> None:
        super().__init__(config, has_memory)
        self.rows_per_update += config.batch_size * config.horizon

    def buffer_bytes(self, row: float) -> dict[str, float]:
        config = self.config
        state = 4 * config.horizon * (2 * config.manager_size + config.goal_size)
        return {"--horizon or --num_envs": 3 * state * config.num_envs * (config.horizon + config.unroll_length)}


@settings
class FeudalConfig(OnPolicyConfig):
    """The settings of FeUdal networks."""

    agent = "feudal"
    entry_point = ".agent:Feudal"
    title = "FeUdal"
    takes_turns = False  # Its batches overlap, so an unroll cannot end early.
    takes_critic_keys = False
    feed_sizes = OverlappingSizes

    core: Literal["none", "lstm", "gru"] = "lstm"
    num_envs: int = 8
    batch_size: int = 8
    learning_rate: float = 1.5e-3
    entropy_cost: float = 0.003
    value_speed: float = 4.0
    normalize_advantages: bool = False
    horizon: Annotated[int, About("The steps for which a goal counts.", least=1, most=256, fixed=True)] = 10
    goal_size: Annotated[int, About("The dimensions of the goal space.", least=2, fixed=True)] = 16
    manager_size: Annotated[int, About("The number of units in the manager's LSTM.", least=1, fixed=True)] = 32
    manager_discounting: Annotated[float, About("The manager's discount factor.", least=0, most=1)] = 0.995
    goal_weight: Annotated[float, About("The weight of the worker's intrinsic advantage.", least=0)] = 0.2

    def columns(self) -> Mapping[str, Column]:
        return {**super().columns(), STATE: FromPolicy("state")}

    def check(self) -> None:
        super().check()
        require(self.core != "none", "feudal's worker is recurrent: use --core=lstm or gru")
        require(not self.action_set, "feudal cannot score the items of --action_set: use ppo, vtrace or dqn")
        require(self.towers != "separate", "feudal's manager and worker share one encoder: leave out --towers")
