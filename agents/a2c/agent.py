import tensorflow as tf

from seed_rl_lite.feeds.feed import Fresh
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.agent import Agent, Setup
from seed_rl_lite.learner.descent import Descent
from seed_rl_lite.learner.reports import Loss, Report

from ..parts.policy_gradient.baseline import Baseline, Targets
from ..parts.policy_gradient.diagnostics import diagnostics
from ..parts.policy_gradient.estimators import chosen_estimator
from ..parts.policy_gradient.loss import policy_gradient_loss, total_loss
from ..parts.policy_gradient.network import ActorCritic, Outputs
from ..parts.policy_gradient.passes import one_step
from ..parts.policy_gradient.regularisers import EntropyBonus, KlPenalty
from .config import A2CConfig


class A2C(Agent[Unroll]):
    feed = Fresh
    transferable = ("baseline",)
    config: A2CConfig
    policy: ActorCritic

    def __init__(self, config: A2CConfig, setup: Setup) -> None:
        super().__init__(config, setup, ActorCritic(config, setup))
        self.baseline = Baseline(config, self.policy, self.add_ons, chosen_estimator(config))
        self.entropy = EntropyBonus(config, self.policy.distribution)
        self.kl = KlPenalty(config, self.policy.distribution)
        parts = {"policy": self.policy, "bonuses": self.baseline.bonuses, "entropy": self.entropy, "kl": self.kl}
        self.descent = Descent(config, parts, self.add_ons, self.policy.speeds)

    def observe(self, unroll: Unroll) -> None:
        """The normalisers move at the end of `update`, so that it sees the very network that acted."""

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        unroll, pace = self.baseline.prepared(batch), self.descent.schedule(progress)
        logs, targets = one_step(self.loss, unroll, self.policy, self.baseline, self.descent, pace)
        self.baseline.adapt(unroll, targets)
        self.policy.observe_within(unroll, self.config.kl_bound)
        return Report(logs | diagnostics(self.policy.distribution, unroll, targets))

    def loss(self, outputs: Outputs, unroll: Unroll, targets: Targets) -> Loss:
        log_probs = self.policy.log_probs(outputs.parameters, unroll)
        return total_loss(
            policy_gradient_loss(log_probs, targets.weights * targets.advantages, unroll.real),
            self.baseline.loss(outputs, unroll, targets),
            self.entropy.loss(outputs.parameters, unroll),
            self.kl.loss(outputs.parameters, unroll),
            features=outputs.features,
        )
