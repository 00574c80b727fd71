import functools

import tensorflow as tf

from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.learner.trainer import takes_own_steps
from seed_rl_lite.networks.weight_copy import using

from ..extend import Descent, Loss, Report, Setup, Unroll, trainable
from ..parts.policy_gradient.agent import ActorCriticAgent
from ..parts.policy_gradient.baseline import Targets
from ..parts.policy_gradient.diagnostics import diagnostics
from ..parts.policy_gradient.epochs import epochs
from ..parts.policy_gradient.estimators import chosen_estimator
from ..parts.policy_gradient.loss import importance_weights, surrogate_loss, total_loss
from ..parts.policy_gradient.network import SIDE_SHARE, STEP_KL, ActorCritic
from .config import TRPOConfig
from .natural_gradient import Search, trust_region_step


class TRPO(ActorCriticAgent):
    """Trust-region policy optimisation (Schulman et al., 2015).

    The policy takes one natural-gradient step on each batch. The optimizer trains only the value functions, the learned
    regulariser weights and the add-ons.
    """

    config: TRPOConfig

    def __init__(self, config: TRPOConfig, setup: Setup) -> None:
        policy, gae = ActorCritic(config, setup, may_share=False), chosen_estimator(config, on_policy="gae")
        super().__init__(config, setup, policy, gae, least_advantage_std=0.0)
        value_weights = policy.value_weights
        parts = {"policy": value_weights, "bonuses": self.baseline.bonuses, "entropy": self.entropy, "kl": self.kl}
        self.descent = Descent(config, parts, self.add_ons, self.policy.speeds)
        self._own_share = 1 - SIDE_SHARE * any(map(takes_own_steps, setup.add_ons))

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one TRPO update on a batch of unrolls.

        1. `baseline.targets` computes the advantages and the value targets, by default with GAE.
        2. The observation normalisers are updated, and the policy takes a `trust_region_step`. Together they stay
           within the KL bound. The bound decays with the learning-rate schedule, because steps of a constant size would
           move the policy away from an optimum. Part of it is left for any add-on that takes its own steps, such as
           the VAE.
        3. `epochs` fits the value function on shuffled minibatches, and PopArt's statistics are updated.

        Args:
            batch: Fresh unrolls, of [T, B] steps.
            progress: The fraction of the run that is over, a scalar.
            seed: The seed of the shuffles, int32 [2].

        Returns:
            A report with the update's logs.
        """
        unroll, pace = self.baseline.prepared(batch, progress), self.descent.schedule(progress)
        before = self.policy.evaluate(unroll.history)
        targets = self.baseline.targets(unroll, before)
        max_kl = self.config.max_kl * pace
        self.policy.observe_within(unroll, max_kl, origin=before.parameters[:-1])
        unroll = self.policy.refreshed(unroll)
        logs = self._improve_policy(unroll, targets, before.parameters[:-1], self._own_share * max_kl)
        fit = functools.partial(self.descent.step, self.loss, pace=pace)
        sizes = self.config.num_epochs, self.config.minibatch_size
        logs |= epochs(fit, unroll, targets, self.policy, *sizes, seed)
        self.baseline.adapt(unroll, targets)
        return Report(logs | diagnostics(self.policy.distribution, unroll, targets))

    def loss(self, unroll: Unroll, targets: Targets) -> Loss:
        """Returns the sum of the surrogate loss, the value loss, the entropy bonus and the KL penalty.

        Args:
            unroll: The batch or a minibatch, of [T, B] steps.
            targets: The advantages and value targets of those steps, [T, B].
        """
        parameters, _, _, value_features = outputs = self.policy.evaluate(unroll.now)
        ratios = importance_weights(self.policy.log_probs(parameters, unroll), targets.behaviour_log_probs, unroll.real)
        return total_loss(
            surrogate_loss(ratios, targets.advantages, unroll.real),
            *self.value_entropy_and_kl(outputs, unroll, targets),
            features=value_features,  # Add-ons train the value tower, so they cannot break the KL bound.
        )

    def _improve_policy(self, unroll: Unroll, targets: Targets, before: tf.Tensor, max_kl: tf.Tensor) -> Logs:
        """Takes the natural-gradient step, keeping the KL from the policy parameters `before` within `max_kl`."""
        config, policy = self.config, self.policy
        weights = list(trainable(policy, excluding=policy.value_weights).values())

        def unflattened(flat: tf.Tensor) -> list[tf.Tensor]:
            pieces = tf.split(flat, [weight.value.shape.num_elements() for weight in weights])
            return [tf.reshape(piece, weight.shape) for weight, piece in zip(weights, pieces, strict=True)]

        def loss(flat: tf.Tensor) -> tf.Tensor:
            with using(weights, unflattened(flat)):
                terms = self.loss(unroll, targets).logs
            return terms["losses/policy"] + terms["losses/entropy"] + terms["losses/kl"]

        def kl(origin: tf.Tensor, flat: tf.Tensor) -> tf.Tensor:
            with using(weights, unflattened(flat)):
                return policy.kl_from(origin, unroll)

        search = Search(config.cg_iterations, config.cg_damping, config.line_search_steps, config.line_search_shrink)
        start = tf.concat([tf.reshape(weight.value, [-1]) for weight in weights], 0)
        local_kl = functools.partial(kl, policy.parameters(unroll.now)[0])
        step = trust_region_step(loss, local_kl, functools.partial(kl, before), start, max_kl, search)
        for weight, value in zip(weights, unflattened(step.weights), strict=True):
            weight.assign(value)
        return {STEP_KL: step.kl, "policy/step_fraction": step.fraction}
