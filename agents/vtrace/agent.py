import functools
import math
from collections.abc import Collection

import tensorflow as tf

from ..extend import Descent, Loss, Report, Setup, Unroll, masked_mean
from ..parts.policy_gradient.agent import ActorCriticAgent
from ..parts.policy_gradient.baseline import Targets
from ..parts.policy_gradient.diagnostics import diagnostics
from ..parts.policy_gradient.epochs import epochs, one_step
from ..parts.policy_gradient.estimators import Estimate, Number
from ..parts.policy_gradient.loss import policy_gradient_loss, total_loss
from ..parts.policy_gradient.network import ActorCritic, Outputs
from ..parts.policy_gradient.regularisers import kl_term
from ..parts.policy_gradient.warm_start import WarmStart
from .config import VTraceConfig
from .loss import vtrace_targets, within_reach


class VTrace(ActorCriticAgent):
    """IMPALA (Espeholt et al., 2018), an actor-critic that corrects for policy lag with V-trace."""

    config: VTraceConfig

    def __init__(self, config: VTraceConfig, setup: Setup) -> None:
        super().__init__(config, setup, ActorCritic(config, setup), self._estimate)
        self._epochs = config.num_epochs or 1
        parts = {"policy": self.policy, "bonuses": self.baseline.bonuses, "entropy": self.entropy}
        parts["costs"] = self.baseline.costs
        self.warm_start = WarmStart(config, self.policy)
        self.descent = Descent(config, parts, self.add_ons, self.warm_start.speeds)

    def start_without(self, lacking: Collection[str]) -> bool:
        """Begins a warm start if `--init_checkpoint` lacks only the value function, and returns whether it did."""
        return self.warm_start.begin(lacking)

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one V-trace update on a batch of unrolls.

        1. `baseline.targets` computes the value targets and the advantages with `vtrace_targets`.
        2. With one epoch, `one_step` takes a gradient step on `loss` over the whole batch. With several, `epochs` takes
           a step for each shuffled minibatch, and recomputes the targets before each epoch.
        3. PopArt's statistics and the observation normalisers are updated.

        Args:
            batch: Fresh unrolls, of [T, B] steps.
            progress: The fraction of the run that is over, a scalar.
            seed: The seed of the shuffles, int32 [2].

        Returns:
            A report with the update's logs.
        """
        config, unroll, pace = self.config, self.baseline.prepared(batch, progress), self.descent.schedule(progress)
        fraction = config.entropy_fraction
        loss = functools.partial(self.loss, fade=tf.maximum(1 - progress / fraction, 0.0) if fraction else 1.0)

        def step(minibatch: Unroll, targets: Targets) -> Report:
            return self.descent.step(
                lambda part, own: loss(self.policy.evaluate(part.now), part, own), minibatch, targets, pace=pace
            )

        if self._epochs == 1:
            logs, targets = one_step(loss, unroll, self.policy, self.baseline, self.descent, pace)
        else:
            targets, size = self.baseline.targets(unroll), config.minibatch_size or math.prod(unroll.real.shape)
            logs = epochs(step, unroll, targets, self.policy, self._epochs, size, seed, recompute=self.baseline.targets)
        self.baseline.adapt(unroll, targets)
        self.policy.observe(unroll.now.observation, unroll.real)
        self.warm_start.advance(unroll)
        return Report(logs | self.horizon.logs() | diagnostics(self.policy.distribution, unroll, targets))

    def loss(self, outputs: Outputs, unroll: Unroll, targets: Targets, fade: tf.Tensor | float = 1.0) -> Loss:
        """Returns the sum of the policy gradient loss, the value loss, the entropy bonus and the KL penalty.

        With one epoch, these are SEED RL's terms. The KL is the sample estimate mean(log mu - log pi). With several
        epochs, the policy gradient is also clipped, by `within_reach`.

        Args:
            outputs: The network's outputs on the steps, [T, B, ...].
            unroll: The steps.
            targets: Their advantages, importance weights and value targets, [T, B].
            fade: A scalar that multiplies the entropy bonus and the barrier.
        """
        log_probs, advantages = self.policy.log_probs(outputs.parameters, unroll), targets.weights * targets.advantages
        if self._epochs > 1:
            advantages = within_reach(advantages, log_probs - targets.behaviour_log_probs, self.config.clip_epsilon)
        return total_loss(
            policy_gradient_loss(log_probs, advantages, unroll.real),
            self.baseline.loss(outputs, unroll, targets),
            self.entropy.loss(outputs.parameters, unroll, fade),
            kl_term(masked_mean(targets.behaviour_log_probs - log_probs, unroll.real), self.config.kl_cost),
            features=outputs.features,
        )

    def _estimate(
        self, unroll: Unroll, values: tf.Tensor, log_rhos: tf.Tensor, discounting: Number, lambda_: Number
    ) -> Estimate:
        config, steps = self.config, (log_rhos, unroll.rewards, values, unroll.terminated, unroll.real)
        limits = config.clip_rho_threshold, config.clip_pg_rho_threshold
        return Estimate(*vtrace_targets(*steps, discounting, lambda_, *limits))
