import tensorflow as tf

from seed_rl_lite.learner.reports import SKIPPED
from seed_rl_lite.networks.statistics import statistic

from ..extend import Descent, Loss, Report, Setup, Unroll
from ..parts.policy_gradient.agent import ActorCriticAgent
from ..parts.policy_gradient.baseline import Targets
from ..parts.policy_gradient.diagnostics import diagnostics
from ..parts.policy_gradient.epochs import one_step
from ..parts.policy_gradient.estimators import chosen_estimator
from ..parts.policy_gradient.loss import policy_gradient_loss, total_loss
from ..parts.policy_gradient.network import ActorCritic, Outputs, behaviour
from .config import VPGConfig

_FACTOR_LIMITS = (1e-4, 10.0)  # A policy that has settled has no KL, and the factor would grow for ever.


def adapted_step_size(size: tf.Tensor, kl: tf.Tensor, desired_kl: float) -> tf.Tensor:
    """Divided by 1.5 when the KL is over twice the desired one, and multiplied when it is under half."""
    return tf.where(kl > 2 * desired_kl, size / 1.5, tf.where(kl < desired_kl / 2, size * 1.5, size))


class VPG(ActorCriticAgent):
    config: VPGConfig

    def __init__(self, config: VPGConfig, setup: Setup) -> None:
        super().__init__(config, setup, ActorCritic(config, setup), chosen_estimator(config, on_policy="returns"))
        parts = {"policy": self.policy, "bonuses": self.baseline.bonuses, "entropy": self.entropy, "kl": self.kl}
        self.descent = Descent(config, parts, self.add_ons, self.policy.speeds)
        self.rate_factor = statistic(1.0)

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        unroll, desired_kl = self.baseline.prepared(batch), self.config.desired_kl
        pace = self.descent.schedule(progress) * (1.0 if desired_kl is None else self.rate_factor.value)
        logs, targets = one_step(self.loss, unroll, self.policy, self.baseline, self.descent, pace)
        self.baseline.adapt(unroll, targets)
        self.policy.observe_within(unroll, self.config.target_kl, desired_kl)
        if desired_kl is not None:
            logs["policy/step_kl"] = kl = self.policy.kl_from(behaviour(unroll), unroll)
            factor = tf.clip_by_value(adapted_step_size(self.rate_factor.value, kl, desired_kl), *_FACTOR_LIMITS)
            self.rate_factor.assign(tf.where(logs[SKIPPED] < 1, factor, self.rate_factor.value))
        return Report(logs | diagnostics(self.policy.distribution, unroll, targets))

    def loss(self, outputs: Outputs, unroll: Unroll, targets: Targets) -> Loss:
        log_probs = self.policy.log_probs(outputs.parameters, unroll)
        policy_loss = policy_gradient_loss(log_probs, targets.weights * targets.advantages, unroll.real)
        return total_loss(policy_loss, *self.value_entropy_and_kl(outputs, unroll, targets), features=outputs.features)
