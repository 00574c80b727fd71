"""Settings that the actor-critic agents share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from seed_rl_lite.config.fields import AUTO, About, settings
from seed_rl_lite.config.runtime import asks_for_memory, devices_of
from seed_rl_lite.envs.columns import Column, FromPolicy
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.training.health_checks import Review

from ...config import RunConfig
from ...health_checks import collapse
from ..dimensions import has_continuous_actions

BEHAVIOUR = "behaviour"  # The column with the parameters of the distribution that each action was drawn from.


@settings
class ActorCriticConfig(RunConfig):
    title = "Actor-critic"
    takes_critic_keys = True

    lambda_: Annotated[float, About("Lambda of V-trace or GAE.", least=0, most=1)] = 0.95
    baseline_cost: Annotated[float, About("The weight of the value loss.", least=0)] = 0.5
    value_speed: Annotated[float, About("Multiplies the learning rate of the value function.", above=0)] = 1.0
    value_loss: Annotated[Literal["squared", "huber"], About("The loss of the value function.")] = "squared"
    huber_delta: Annotated[float, About("The error at which the Huber loss turns linear.", above=0)] = 1.0
    entropy_cost: Annotated[float, About("The weight of the entropy bonus; with a target, at first.", least=0)] = 0.0
    target_entropy: Annotated[float | None, About("Learn the entropy cost so as to hold the entropy at this.")] = None
    entropy_cost_adjustment_speed: Annotated[float, About("How fast that cost is learned.", above=0, fixed=True)] = 10.0
    barrier_cost: Annotated[float, About("The weight of KL(uniform || policy) for discrete actions.", least=0)] = 0.0
    kl_cost: Annotated[float, About("The weight of the KL from the behaviour policy.", least=0)] = 0.0
    normalize_advantages: Annotated[bool, About("Standardise the advantages of each batch.")] = True
    normalize_values: Annotated[bool, About("Normalise the value targets with PopArt.")] = True
    reward_centering: Annotated[
        float, About("The step size with which the mean TD error is moved to 0. 0 turns that off.", least=0, most=1)
    ] = AUTO
    scale_rewards: Annotated[bool, About("Divide rewards by the standard deviation of returns.", fixed=True)] = False
    towers: Annotated[
        Literal["auto", "shared", "separate"],
        About("Whether policy and value share a network. auto shares it given a CNN, a set or a core.", fixed=True),
    ] = "auto"
    action_bounding: Annotated[Literal["tanh", "clip"], About("How a Box action is bounded.", fixed=True)] = "tanh"
    initial_std: Annotated[float, About("The initial standard deviation of continuous actions.", least=0.002)] = 0.6

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        return {"reward_centering": 0.5 * self.normalize_values}

    def check(self) -> None:
        super().check()
        require(
            self.towers != "shared" or not self.critic_keys,
            "with --towers=shared, the policy would read --critic_keys too: leave out --towers",
        )

    def unread(self, spaces: Spaces, custom_encoder: bool) -> set[str]:
        unread = {"entropy_cost_adjustment_speed", "kl_cost_adjustment_speed", "scale_rewards", "towers"}
        unread |= set() if has_continuous_actions(spaces) else {"action_bounding"}
        return super().unread(spaces, custom_encoder) | unread

    def concerns(self, review: Review) -> Mapping[str, str]:
        return {**super().concerns(review), **collapse(review)}

    def columns(self) -> Mapping[str, Column]:
        return {**super().columns(), BEHAVIOUR: FromPolicy("parameters")}


@settings
class AdaptiveConfig(ActorCriticConfig):
    """The base of the agents that adapt their horizon to the task, and explore with noise that persists.

    They declare `discounting` and `lambda_` as `AUTO`. This class changes no default, so that it can be a last base.
    """

    title = "Horizon and exploration"

    adapt_discounting: Annotated[
        bool,
        About(
            "Fit the discount to the episodes' length. auto does, unless you choose --discounting.",
            adapts=("discounting",),
        ),
    ] = AUTO
    adapt_lambda: Annotated[
        bool,
        About(
            "Fit lambda to the episodes. auto does, unless you choose --lambda_ or --discounting.",
            adapts=("lambda_", "discounting"),
        ),
    ] = AUTO
    held_noise: Annotated[
        float, About("The share of the environments that hold their sampling noise for several steps.", least=0, most=1)
    ] = AUTO
    held_noise_fraction: Annotated[
        float, About("They hold it less and less over this fraction of the run.", above=0)
    ] = 0.5
    adapt_held_noise: Annotated[
        bool,
        About(
            "Hold less noise where episodes end with a large penalty. auto does, unless you choose --held_noise.",
            adapts=("held_noise",),
        ),
    ] = AUTO

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        adapts = self.discounting == AUTO if self.adapt_discounting == AUTO else self.adapt_discounting
        return {
            "adapt_discounting": self.discounting == AUTO,
            "adapt_lambda": adapts and self.lambda_ == AUTO,
            "adapt_held_noise": self.held_noise == AUTO,
            "held_noise": 0.25
            * (has_continuous_actions(spaces) and self.cost_limit is None and not self.init_checkpoint),
        }


@settings
class OnPolicyConfig(ActorCriticConfig):
    title = "Advantages and KL"

    max_policy_lag: int | None = 0
    advantage_estimator: Annotated[
        Literal["auto", "vtrace", "gae", "n_step", "returns"],
        About("auto is the agent's own estimator if --max_policy_lag is 0, and otherwise vtrace."),
    ] = "auto"
    n_steps: Annotated[int, About("The number of rewards that the n_step estimator sums.", least=1)] = 5
    kl_direction: Annotated[
        Literal["old_new", "new_old"], About("KL(behaviour || current) or the reverse, for --kl_cost and --target_kl.")
    ] = "old_new"
    target_kl: Annotated[float | None, About("Learn the KL cost so as to hold the KL at this.", least=0)] = None
    kl_cost_adjustment_speed: Annotated[float, About("How fast that cost is learned.", above=0, fixed=True)] = 10.0

    def check(self) -> None:
        super().check()
        require(
            self.max_policy_lag == 0 or self.advantage_estimator in ("auto", "vtrace"),
            f"--advantage_estimator={self.advantage_estimator} does not correct for stale data: use vtrace, or "
            "--max_policy_lag=0",
        )


Epochs = Annotated[int, About("The number of epochs over each batch.", least=1, most=10_000)]
MinibatchSize = Annotated[int, About("The transitions in a gradient step; with a memory, in whole unrolls.", least=1)]


def check_minibatches(config: RunConfig, size: int) -> None:
    """Raises a `UserError` if minibatches of `size` transitions are too small for the memory or the devices."""
    columns = size // config.unroll_length if asks_for_memory(config) else size
    require(
        columns > 0, f"an agent with memory trains on whole unrolls: raise --minibatch_size to {config.unroll_length}"
    )
    require(len(devices_of(config)) <= columns, "--minibatch_size is too small to split between the --device entries")
