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

_FACTOR_LIMITS = (1e-4, 10.0)  # A converged policy has a KL of 0, so without a limit the factor would grow for ever.


def adapted_step_size(size: tf.Tensor, kl: tf.Tensor, desired_kl: float) -> tf.Tensor:
    """Returns the next step size, adapted so that the KL of a step approaches `desired_kl`.

    Args:
        size: The current step size, a scalar.
        kl: The mean KL of the last step, a scalar.
        desired_kl: The target KL.

    Returns:
        The size, divided by 1.5 if the KL is over twice the target, and multiplied by 1.5 if it is under half.
    """
    return tf.where(kl > 2 * desired_kl, size / 1.5, tf.where(kl < desired_kl / 2, size * 1.5, size))


class VPG(ActorCriticAgent):
    """The vanilla policy gradient (Williams, 1992), with a learned value function as its baseline."""

    config: VPGConfig

    def __init__(self, config: VPGConfig, setup: Setup) -> None:
        super().__init__(config, setup, ActorCritic(config, setup), chosen_estimator(config, on_policy="returns"))
        parts = {"policy": self.policy, "bonuses": self.baseline.bonuses, "entropy": self.entropy, "kl": self.kl}
        self.descent = Descent(config, parts, self.add_ons, self.policy.speeds)
        self.rate_factor = statistic(1.0)

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one policy gradient update on a batch of unrolls.

        1. `one_step` computes the advantages, by default as discounted returns minus values, and takes a gradient step
           on `loss`.
        2. PopArt's statistics and the observation normalisers are updated.
        3. With `--desired_kl`, the learning rate adapts to the KL of the step.

        Args:
            batch: Fresh unrolls, of [T, B] steps.
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the update's logs.
        """
        unroll, desired_kl = self.baseline.prepared(batch, progress), self.config.desired_kl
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
        """Returns the sum of the policy gradient loss, the value loss, the entropy bonus and the KL penalty.

        Args:
            outputs: The network's outputs on the steps, [T, B, ...].
            unroll: The steps.
            targets: Their advantages, importance weights and value targets, [T, B].
        """
        log_probs = self.policy.log_probs(outputs.parameters, unroll)
        policy_loss = policy_gradient_loss(log_probs, targets.weights * targets.advantages, unroll.real)
        return total_loss(policy_loss, *self.value_entropy_and_kl(outputs, unroll, targets), features=outputs.features)
