from collections.abc import Mapping
from typing import Annotated, Any, Literal

from seed_rl_lite.config.fields import AUTO, About, settings
from seed_rl_lite.config.runtime import Activation, Schedule, asks_for_memory
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.training.health_checks import Review

from ..health_checks import collapse
from ..parts.dimensions import free_dimensions
from ..parts.off_policy.config import BurnIn, CriticConfig, NormalizeValues, SequenceSizes

DISCOUNT, DISCOUNT_WITH_TERMINATIONS = 0.99, 0.995


@settings
class SACConfig(CriticConfig):
    """The settings of soft actor-critic."""

    agent = "sac"
    entry_point = ".agent:SAC"
    title = "SAC"
    takes_critic_keys = takes_cost_limit = takes_memory = True
    feed_sizes = SequenceSizes

    activation: Activation = "relu_norm"
    discounting: float = AUTO
    batch_size: int = AUTO
    updates_per_step: float = AUTO
    unroll_length: int = AUTO
    learning_rate_schedule: Schedule = AUTO
    polyak: float = AUTO
    replay_buffer_min_size: int = AUTO
    burn_in: BurnIn = 8
    normalize_values: NormalizeValues = True
    critic: Annotated[
        Literal["normalized", "plain"],
        About("normalized has batch normalisation and a categorical loss. plain is the paper's.", fixed=True),
    ] = AUTO
    adapt_n_steps: Annotated[
        bool,
        About(
            "Use one-step targets until an episode terminates. auto does, unless you choose --n_steps.",
            adapts=("n_steps",),
        ),
    ] = AUTO
    adapt_discounting: Annotated[
        bool,
        About(
            "Use a discount of 0.99 until an episode terminates. auto does, unless you choose --discounting.",
            adapts=("discounting",),
        ),
    ] = AUTO
    policy_delay: Annotated[int, About("Critic updates for each update of the actor.", least=1)] = AUTO
    entropy_cost: Annotated[float, About("The initial temperature, alpha, in the unit of the values.", above=0)] = AUTO
    target_entropy: Annotated[float | None, About("The entropy to hold. none is -1 for each action dimension.")] = AUTO
    entropy_cost_adjustment_speed: Annotated[float, About("How fast alpha is tuned.", above=0, fixed=True)] = 1.0

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        remembers = asks_for_memory(self)
        plain = remembers if self.critic == AUTO else self.critic == "plain"
        # A policy that learns from its first few steps often settles on a poor gait.
        random_steps = min(
            self.total_environment_frames // self.num_action_repeats // 10, 5_000, self.replay_buffer_size
        )
        return {
            "replay_buffer_min_size": 1_000 if plain else max(random_steps, 1_000),
            "adapt_n_steps": self.n_steps == AUTO and not plain,
            "discounting": DISCOUNT if plain and self.adapt_discounting is not True else DISCOUNT_WITH_TERMINATIONS,
            "adapt_discounting": self.discounting == AUTO and not plain,
            "policy_delay": 1 if plain else 3,
            "critic": "plain" if plain else "normalized",
            "batch_size": 16 if remembers else 256 if plain else 128,
            "unroll_length": 16 if remembers else 8,
            "updates_per_step": 0.5 if remembers else 1.0 if plain else 2.0,
            "learning_rate_schedule": "constant" if plain else "linear",
            "polyak": 0.995 if plain else 0.98,
            "entropy_cost": 1.0 if plain else 0.1,
            "target_entropy": None if plain else -free_dimensions(spaces) / 2,
        }

    def unread(self, spaces: Spaces, custom_encoder: bool) -> set[str]:
        return super().unread(spaces, custom_encoder) | {"critic"}

    def check(self) -> None:
        super().check()
        require(
            self.critic == "plain" or not asks_for_memory(self),
            "batch normalisation needs independent steps, and --core, --use_last_action and --use_time_step replay "
            "sequences: use --critic=plain",
        )
        require(
            not (self.adapt_n_steps and asks_for_memory(self)),
            "sequences keep the length of their targets: pass --noadapt_n_steps",
        )
        require(
            self.cost_limit is None or not self.dataset,
            "the steps of --dataset have no cost, so they cannot be used with --cost_limit: leave out one of them",
        )

    def concerns(self, review: Review) -> Mapping[str, str]:
        return {**super().concerns(review), **collapse(review)}
