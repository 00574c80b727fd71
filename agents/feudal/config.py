from collections.abc import Mapping
from typing import Annotated, Literal

from seed_rl_lite.envs.columns import Column, FromPolicy
from seed_rl_lite.settings import About, require, settings

from ..parts.policy_gradient.config import OnPolicyConfig

STATE = "state"  # The column with the state before each row.


@settings
class FeudalConfig(OnPolicyConfig):
    agent = "feudal"
    entry_point = ".agent:Feudal"
    title = "FeUdal"

    core: Literal["none", "lstm", "gru"] = "lstm"
    num_envs: int = 8
    batch_size: int = 8
    learning_rate: float = 1.5e-3
    entropy_cost: float = 0.003
    value_speed: float = 4.0
    normalize_advantages: bool = False
    horizon: Annotated[
        int, About("Steps for which a goal counts, and the manager's dilation.", least=1, most=256, fixed=True)
    ] = 10
    goal_size: Annotated[int, About("Dimensions of the latent space.", least=2, fixed=True)] = 16
    manager_size: Annotated[int, About("Units of the manager's LSTM.", least=1, fixed=True)] = 32
    manager_discounting: Annotated[float, About("The manager's gamma.", least=0, most=1)] = 0.995
    goal_weight: Annotated[
        float, About("What following goals is worth to the worker, beside the task's return.", least=0)
    ] = 0.2

    @property
    def rows_per_update(self) -> int:
        return self.batch_size * (self.horizon + self.unroll_length + 1)

    def buffer_bytes(self, row: float) -> dict[str, float]:
        state = 4 * self.horizon * (2 * self.manager_size + self.goal_size)
        return {"--horizon or --num_envs": 3 * state * self.num_envs * (self.horizon + self.unroll_length)}

    def columns(self) -> Mapping[str, Column]:
        return {**super().columns(), STATE: FromPolicy("state")}

    def check(self) -> None:
        super().check()
        require(self.core != "none", "feudal's worker is recurrent: use --core=lstm or gru")
        require(self.towers != "separate", "feudal's manager and worker share one encoder: leave out --towers")
