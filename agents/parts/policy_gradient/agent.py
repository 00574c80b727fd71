"""The parts that every actor-critic holds. Each agent's own `update` shows how it uses them."""

from collections.abc import Mapping

from ...extend import Agent, Fresh, Loss, Setup, Unroll
from .baseline import Baseline, Targets
from .config import ActorCriticConfig, OnPolicyConfig
from .estimators import Estimator
from .network import ActorCritic, Outputs
from .regularisers import EntropyBonus, KlPenalty


class ActorCriticAgent(Agent[Unroll]):
    """Holds a policy with a value function, the `baseline` that computes targets, and the regularisers."""

    feed = Fresh
    transferable = ("baseline",)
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
        self.baseline = Baseline(config, policy, self.add_ons, estimator, least_advantage_std)
        self.entropy = EntropyBonus(config, policy.distribution)
        if isinstance(config, OnPolicyConfig):
            self.kl = KlPenalty(config, policy.distribution)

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
