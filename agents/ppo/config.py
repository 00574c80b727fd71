from typing import Annotated, Any, Literal

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.settings import About, require, settings

from ..parts.policy_gradient.config import EpochsConfig, has_continuous_actions


@settings
class PPOConfig(EpochsConfig):
    agent = "ppo"
    entry_point = ".agent:PPO"
    title = "PPO"

    discounting: float = 0.995
    learning_rate: float = 1e-3
    entropy_cost: float = 0.008  # Unlike any preset's: an equal value would count as unset, and give way to 0 below.
    barrier_cost: float = 0.01
    policy_loss: Annotated[Literal["clip", "kl_penalty", "awr", "vmpo"], About("The policy loss.")] = "clip"
    clip_epsilon: Annotated[float, About("How far the clip loss lets pi / mu leave 1.", above=0)] = 0.2
    desired_kl: Annotated[float, About("The KL that kl_penalty and vmpo aim at.", above=0)] = 0.01
    awr_temperature: Annotated[float, About("Beta of awr.", above=0)] = 1.0
    awr_max_weight: Annotated[float, About("The largest weight of awr.", above=0)] = 20.0
    vmpo_epsilon: Annotated[float, About("The bound that sets the temperature of vmpo.", above=0)] = 0.1
    value_clip: Annotated[float | None, About("Limit on how far values are pushed in one update.", above=0)] = None
    early_stop_kl: Annotated[float | None, About("End an update once a minibatch's KL exceeds this.", above=0)] = None
    recompute_advantages: Annotated[bool, About("Estimate advantages afresh before each epoch.")] = False

    @property
    def kl_bound(self) -> float | None:
        desired = self.desired_kl if self.policy_loss in ("kl_penalty", "vmpo") else None
        return min((kl for kl in (self.target_kl, self.early_stop_kl, desired) if kl is not None), default=None)

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        """The bonus keeps a deviation from shrinking to nothing. Discrete actions have the barrier for that."""
        return super().implied_defaults(spaces) | ({} if has_continuous_actions(spaces) else {"entropy_cost": 0.0})

    def check(self) -> None:
        super().check()
        require(
            self.policy_loss not in ("kl_penalty", "vmpo") or (self.target_kl is None and not self.kl_cost),
            f"--policy_loss={self.policy_loss} sets the KL cost itself: use --desired_kl, not --kl_cost or --target_kl",
        )
