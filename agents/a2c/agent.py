import tensorflow as tf

from ..extend import Descent, Loss, Report, Setup, Unroll
from ..parts.policy_gradient.agent import ActorCriticAgent
from ..parts.policy_gradient.baseline import Targets
from ..parts.policy_gradient.diagnostics import diagnostics
from ..parts.policy_gradient.epochs import one_step
from ..parts.policy_gradient.estimators import chosen_estimator
from ..parts.policy_gradient.loss import policy_gradient_loss, total_loss
from ..parts.policy_gradient.network import ActorCritic, Outputs
from .config import A2CConfig


class A2C(ActorCriticAgent):
    """Advantage actor-critic (Mnih et al., 2016), which takes one policy gradient step on each batch."""

    config: A2CConfig

    def __init__(self, config: A2CConfig, setup: Setup) -> None:
        super().__init__(config, setup, ActorCritic(config, setup), chosen_estimator(config, on_policy="gae"))
        parts = {"policy": self.policy, "bonuses": self.baseline.bonuses, "entropy": self.entropy, "kl": self.kl}
        self.descent = Descent(config, parts, self.add_ons, self.policy.speeds)

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one A2C update on a batch of unrolls.

        1. `one_step` computes advantages and value targets, by default with GAE, and takes a gradient step on `loss`.
        2. PopArt's statistics and the observation normalisers are updated.

        Args:
            batch: Fresh unrolls, of [T, B] steps.
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the update's logs.
        """
        unroll, pace = self.baseline.prepared(batch, progress), self.descent.schedule(progress)
        logs, targets = one_step(self.loss, unroll, self.policy, self.baseline, self.descent, pace)
        self.baseline.adapt(unroll, targets)
        self.policy.observe_within(unroll, self.config.target_kl)
        return Report(logs | diagnostics(self.policy.distribution, unroll, targets))

    def loss(self, outputs: Outputs, unroll: Unroll, targets: Targets) -> Loss:
        """Returns the sum of the policy gradient loss, the value loss, the entropy bonus and the KL penalty.

        Args:
            outputs: The network's outputs on the steps, [T, B, ...].
            unroll: The steps.
            targets: Their advantages, importance weights and value targets, [T, B].
        """
        log_probs = self.policy.log_probs(outputs.parameters, unroll)
        policy_loss = policy_gradient_loss(log_probs, targets.weights * targets.advantages, unroll.real)
        return total_loss(policy_loss, *self.value_entropy_and_kl(outputs, unroll, targets), features=outputs.features)
