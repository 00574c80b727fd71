"""The parts that every actor-critic holds. Each agent's own `update` shows how it uses them."""

from collections.abc import Mapping

import numpy as np

from ...extend import Agent, Fresh, Loss, Setup, Unroll
from .baseline import Baseline, Targets
from .config import ActorCriticConfig, AdaptiveConfig, OnPolicyConfig
from .estimators import Estimator
from .horizon import Horizon
from .network import ActorCritic, Outputs
from .regularisers import EntropyBonus, KlPenalty

_HELD_AT_FIRST = 0.9  # The share of steps with held noise in the environments that hold it, at the start of a run.
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples pick environments evenly, also among the seats of any game.


class ActorCriticAgent(Agent[Unroll]):
    """Holds a policy with a value function, the `baseline` that computes targets, and the regularisers."""

    feed = Fresh
    transferable = ("baseline",)
    persistence = 64
    policy: ActorCritic

    def __init__(
        self,
        config: ActorCriticConfig,
        setup: Setup,
        policy: ActorCritic,
        estimator: Estimator,
        least_advantage_std: float = 0.5,
    ) -> None:
        super().__init__(config, setup, policy)
        # Assigned before the baseline, which also holds it, so that `--init_checkpoint` does not load it with that.
        self.horizon = Horizon(config, setup.spaces)
        self.baseline = Baseline(config, policy, self.add_ons, estimator, self.horizon, least_advantage_std)
        self.entropy = EntropyBonus(config, policy.distribution)
        if isinstance(config, OnPolicyConfig):
            self.kl = KlPenalty(config, policy.distribution)

    def held_noise(self, envs: np.ndarray, steps: int) -> np.ndarray | None:
        """Returns the share of steps with held noise, [B]. It falls linearly, and is 0 in most environments.

        Held noise reaches places that independent noise seldom does, but it also causes falls from which an episode
        does not recover. The other environments keep those from filling the batches. Where falls are heavily
        penalised, even a few teach the policy to keep still, so no noise is held.
        """
        config = self.config
        if not isinstance(config, AdaptiveConfig) or not config.held_noise:
            return None
        left = 1 - steps * config.num_action_repeats / config.total_environment_frames / config.held_noise_fraction
        if left > 0 and config.adapt_held_noise:
            left *= 1 - self.horizon.crash_weight()
        return _HELD_AT_FIRST * left * ((envs + 0.5) * _GOLDEN_RATIO % 1 < config.held_noise) if left > 0 else None

    def observe(self, unroll: Unroll) -> None:
        """Steps the controller of any limit on cost. `update` itself updates the normalisers, after its steps."""
        if self.baseline.limit:
            self.baseline.limit.observe(unroll)

    def after_evaluation(self, metrics: Mapping[str, float | None]) -> None:
        if self.baseline.limit:
            self.baseline.limit.evaluated(metrics)

    def value_entropy_and_kl(self, outputs: Outputs, unroll: Unroll, targets: Targets) -> list[Loss]:
        """Returns the weighted value loss, entropy bonus and KL penalty, which are added to the policy loss."""
        value = self.baseline.loss(outputs, unroll, targets)
        return [value, self.entropy.loss(outputs.parameters, unroll), self.kl.loss(outputs.parameters, unroll)]
