import math
from typing import Annotated, Any, Literal

from seed_rl_lite.config.fields import AUTO, About, settings, unless_auto
from seed_rl_lite.config.runtime import Activation, asks_for_memory
from seed_rl_lite.envs.images import has_images
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require

from ..parts.dimensions import continuous_inputs, free_dimensions, has_continuous_actions
from ..parts.policy_gradient.config import AdaptiveConfig, Epochs, MinibatchSize, OnPolicyConfig, check_minibatches


def _learning_rate(inputs: int) -> float:
    """Adam moves every weight about equally, so a wider first layer changes the policy more at the same rate."""
    return round(max(1e-3 * math.sqrt(32 / max(inputs, 32)), 2.5e-4), 5)


def _entropy_cost(dimensions: int) -> float:
    """The bonus pulls on each dimension of an action alike, while they all share one standardised advantage."""
    return round(0.008 * 6 / max(dimensions, 6), 5)


@settings
class PPOConfig(OnPolicyConfig, AdaptiveConfig):
    """The settings of proximal policy optimisation."""

    agent = "ppo"
    entry_point = ".agent:PPO"
    title = "PPO"
    takes_cost_limit = True

    discounting: float = AUTO
    learning_rate: float = AUTO
    barrier_cost: float = 0.01
    mlp_sizes: tuple[int, ...] = AUTO
    activation: Activation = AUTO
    unroll_length: int = AUTO
    lambda_: float = AUTO
    value_speed: float = AUTO
    entropy_cost: float = AUTO

    num_epochs: Epochs = AUTO
    minibatch_size: MinibatchSize = 256
    std_fraction: Annotated[
        float | None,
        About(
            "A floor under the standard deviation falls to 0 over this fraction of the run. none sets no floor.",
            above=0,
        ),
    ] = AUTO
    policy_loss: Annotated[Literal["clip", "kl_penalty", "awr", "vmpo"], About("The policy loss.")] = "clip"
    clip_epsilon: Annotated[float, About("The probability ratio is clipped this far from 1.", above=0)] = 0.2
    desired_kl: Annotated[float, About("The KL that kl_penalty and vmpo aim at.", above=0)] = 0.01
    awr_temperature: Annotated[float, About("The temperature, beta, of awr.", above=0)] = 1.0
    awr_max_weight: Annotated[float, About("The largest weight that awr gives a step.", above=0)] = 20.0
    vmpo_epsilon: Annotated[float, About("The KL bound that sets the temperature of vmpo.", above=0)] = 0.1
    value_clip: Annotated[float | None, About("Clip the change of a value in one update to this.", above=0)] = None
    early_stop_kl: Annotated[float | None, About("End an update once a minibatch's KL exceeds this.", above=0)] = None
    recompute_advantages: Annotated[bool, About("Estimate the advantages again before each epoch.")] = AUTO

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        # With Box actions and short credit assignment, a policy learns to stand still.
        box, competitive = has_continuous_actions(spaces), self.competitive is True
        grids, inputs = self.reads_grids(spaces), len(spaces.observation_leaves) - len(spaces.mask_leaves)
        inputs += self.use_last_action + self.use_last_reward + self.use_time_step
        critic_keys = unless_auto(self.critic_keys) or ()
        width = continuous_inputs(spaces, critic_keys) if box and not grids and not has_images(spaces) else 0
        # In self-play, the task grows harder as the policy learns, and each batch is soon out of date.
        hidden = (256, 256) if competitive else (64, 64)
        return {
            "discounting": 0.995,
            "learning_rate": _learning_rate(width),
            "mlp_sizes": () if grids and inputs == 1 else hidden,  # The CNN ends in a hidden layer of its own.
            "activation": "relu" if competitive or grids else "tanh",  # A CNN's features would saturate a tanh.
            "num_epochs": 3 if grids else 4 if competitive else 10,
            "unroll_length": 64 if box and not asks_for_memory(self) else 32,  # With memory, it must fit a minibatch.
            "lambda_": 0.96 if box else 0.95,
            "recompute_advantages": box,
            "value_speed": 2.0 if box else 1.0,
            "entropy_cost": _entropy_cost(free_dimensions(spaces)) if box else 0.15 if competitive else 0.0,
            "std_fraction": 1.0 if box and self.target_entropy is None else None,
        }

    def check(self) -> None:
        super().check()
        check_minibatches(self, self.minibatch_size)
        require(
            self.policy_loss not in ("kl_penalty", "vmpo") or (self.target_kl is None and not self.kl_cost),
            f"--policy_loss={self.policy_loss} sets the KL cost itself: use --desired_kl, not --kl_cost or --target_kl",
        )
