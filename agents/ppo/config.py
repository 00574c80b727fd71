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
    barrier_cost: float = 0.01
    std_fraction: Annotated[
        float | None,
        About(
            "The part of the run over which the deviation may shrink to nothing, at the fastest; none: at any rate. "
            "For Box actions, the default is 1.",
            above=0,
            before=None,
        ),
    ] = None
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
        """For Box actions. Where credit reaches back only a few steps, a body learns to stand still."""
        implied = super().implied_defaults(spaces)
        if has_continuous_actions(spaces):
            implied |= {"entropy_cost": 0.008, "lambda_": 0.98, "value_speed": 2.0}
            implied |= {} if self.has_memory else {"unroll_length": 64}  # With memory, it must fit a minibatch.
            implied |= {"std_fraction": 1.0} if self.target_entropy is None else {}
        return implied

    def check(self) -> None:
        super().check()
        require(
            self.policy_loss not in ("kl_penalty", "vmpo") or (self.target_kl is None and not self.kl_cost),
            f"--policy_loss={self.policy_loss} sets the KL cost itself: use --desired_kl, not --kl_cost or --target_kl",
        )
