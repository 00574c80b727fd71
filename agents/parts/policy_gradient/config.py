"""Settings that the actor-critic agents share."""

from collections.abc import Mapping
from typing import Annotated, Literal

import gymnasium as gym

from seed_rl_lite.envs.columns import Column, FromPolicy
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.runs.review import Review
from seed_rl_lite.settings import About, require, settings

from ..concerns import collapse, unsuited_scale
from ..config import RunConfig

BEHAVIOUR = "behaviour"  # The column with the parameters of the distribution that each action was drawn from.


def has_continuous_actions(spaces: Spaces) -> bool:
    return any(isinstance(leaf.space, gym.spaces.Box) for leaf in spaces.action_leaves)


@settings
class ActorCriticConfig(RunConfig):
    title = "Actor-critic"

    lambda_: Annotated[float, About("Lambda of V-trace or GAE.", least=0, most=1)] = 0.95
    baseline_cost: Annotated[float, About("Weight of the value loss.", least=0)] = 0.5
    value_speed: Annotated[
        float, About("Multiplies the learning rate of the weights that only the value function uses.", above=0)
    ] = 1.0
    value_loss: Annotated[Literal["squared", "huber"], About("The value loss.")] = "squared"
    huber_delta: Annotated[float, About("Where the Huber loss turns linear.", above=0)] = 1.0
    entropy_cost: Annotated[float, About("Weight of the entropy bonus; with a target, its start.", least=0)] = 0.0
    target_entropy: Annotated[float | None, About("Learn the entropy cost so as to keep this entropy.")] = None
    entropy_cost_adjustment_speed: Annotated[float, About("How fast that cost is learned.", above=0, fixed=True)] = 10.0
    barrier_cost: Annotated[
        float, About("Weight of KL(uniform || policy), which keeps every discrete action in play.", least=0, before=0.0)
    ] = 0.0
    kl_cost: Annotated[float, About("Weight of the KL between the acting policy and the learned one.", least=0)] = 0.0
    normalize_advantages: Annotated[bool, About("Standardise the advantages of each batch.")] = True
    normalize_values: Annotated[bool, About("Learn values in running units, with PopArt.")] = True
    scale_rewards: Annotated[bool, About("Divide rewards by the running deviation of returns.", fixed=True)] = False
    towers: Annotated[
        Literal["auto", "shared", "separate"],
        About("Of policy and value. auto shares them if there is a CNN or a core.", fixed=True),
    ] = "auto"
    action_bounding: Annotated[Literal["tanh", "clip"], About("How a normal is kept in a Box.", fixed=True)] = "tanh"
    initial_std: Annotated[float, About("Deviation of continuous actions at the start.", least=0.002)] = 0.6

    def unread(self, spaces: Spaces, custom_encoder: bool) -> set[str]:
        unread = {"entropy_cost_adjustment_speed", "kl_cost_adjustment_speed", "scale_rewards", "towers"}
        unread |= set() if has_continuous_actions(spaces) else {"action_bounding"}
        return super().unread(spaces, custom_encoder) | unread

    def concerns(self, review: Review) -> Mapping[str, str]:
        scale = (
            {}
            if self.normalize_values or self.scale_rewards
            else unsuited_scale(review, 0.1, 1e4, "--normalize_values")
        )
        return {**super().concerns(review), **collapse(review), **scale}

    def columns(self) -> Mapping[str, Column]:
        return {**super().columns(), BEHAVIOUR: FromPolicy("parameters")}


@settings
class OnPolicyConfig(ActorCriticConfig):
    title = "Advantages and KL"

    max_policy_lag: int | None = 0
    advantage_estimator: Annotated[
        Literal["auto", "vtrace", "gae", "n_step", "returns"],
        About("auto is the agent's own on-policy, and vtrace when --max_policy_lag is not 0."),
    ] = "auto"
    n_steps: Annotated[int, About("n of the n_step estimator.", least=1)] = 5
    kl_direction: Annotated[
        Literal["old_new", "new_old"],
        About("KL(acting || learned), or the reverse, for --kl_cost and --target_kl."),
    ] = "old_new"
    target_kl: Annotated[float | None, About("Learn the KL cost so as to keep the KL at this.", least=0)] = None
    kl_cost_adjustment_speed: Annotated[float, About("How fast that cost is learned.", above=0, fixed=True)] = 10.0

    @property
    def on_policy_estimator(self) -> str:
        return "gae"

    @property
    def kl_bound(self) -> float | None:
        """The least of the KLs that the flags ask an update to keep to."""
        return self.target_kl

    @property
    def estimator(self) -> str:
        if self.advantage_estimator != "auto":
            return self.advantage_estimator
        return self.on_policy_estimator if self.max_policy_lag == 0 else "vtrace"

    def check(self) -> None:
        super().check()
        require(
            self.max_policy_lag == 0 or self.estimator == "vtrace",
            f"--advantage_estimator={self.estimator} does not correct for stale data: "
            "use vtrace, or --max_policy_lag=0",
        )


@settings
class EpochsConfig(OnPolicyConfig):
    title = "Epochs"

    num_epochs: Annotated[int, About("Passes over each batch.", least=1, most=10_000)] = 10
    minibatch_size: Annotated[
        int, About("Transitions in a gradient step; rounded down to whole unrolls when recurrent.", least=1)
    ] = 256

    def check(self) -> None:
        super().check()
        require(
            not self.has_memory or self.minibatch_size >= self.unroll_length,
            f"an agent with memory trains on whole unrolls: raise --minibatch_size to {self.unroll_length}",
        )
        columns = self.minibatch_size // self.unroll_length if self.has_memory else self.minibatch_size
        require(
            len(self.devices) <= columns,
            "--minibatch_size is too small to split between the --device entries",
        )
