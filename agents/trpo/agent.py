import functools

import tensorflow as tf

from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.networks.weight_copy import using

from ..extend import Descent, Loss, Report, Setup, Unroll, trainable
from ..parts.policy_gradient.agent import ActorCriticAgent
from ..parts.policy_gradient.baseline import Targets
from ..parts.policy_gradient.diagnostics import diagnostics
from ..parts.policy_gradient.epochs import epochs
from ..parts.policy_gradient.estimators import chosen_estimator
from ..parts.policy_gradient.loss import importance_weights, surrogate_loss, total_loss
from ..parts.policy_gradient.network import ActorCritic
from .config import TRPOConfig
from .natural_gradient import Search, trust_region_step


class TRPO(ActorCriticAgent):
    """The policy takes one natural-gradient step. Gradient descent fits the values, the costs and the add-ons."""

    config: TRPOConfig

    def __init__(self, config: TRPOConfig, setup: Setup) -> None:
        policy, gae = ActorCritic(config, setup, may_share=False), chosen_estimator(config, on_policy="gae")
        super().__init__(config, setup, policy, gae, least_advantage_std=0.0)
        parts = {
            "policy": policy.value_weights,
            "bonuses": self.baseline.bonuses,
            "entropy": self.entropy,
            "kl": self.kl,
        }
        self.descent = Descent(config, parts, self.add_ons, self.policy.speeds)

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        unroll, pace = self.baseline.prepared(batch), self.descent.schedule(progress)
        before = self.policy.evaluate(unroll.history)
        targets = self.baseline.targets(unroll, before)
        # Steps of one size for ever would walk away from the optimum, so the bound falls with the schedule.
        max_kl = self.config.max_kl * pace
        self.policy.observe_within(unroll, max_kl)
        logs = self._improve_policy(unroll, targets, before.parameters[:-1], max_kl)
        fit = functools.partial(self.descent.step, self.loss, pace=pace)
        sizes = self.config.num_epochs, self.config.minibatch_size
        logs |= epochs(fit, unroll, lambda: targets, self.policy, *sizes, seed)
        self.baseline.adapt(unroll, targets)
        return Report(logs | diagnostics(self.policy.distribution, unroll, targets))

    def loss(self, unroll: Unroll, targets: Targets) -> Loss:
        parameters, _, _, value_features = outputs = self.policy.evaluate(unroll.now)
        ratios = importance_weights(self.policy.log_probs(parameters, unroll), targets.behaviour_log_probs, unroll.real)
        return total_loss(
            surrogate_loss(ratios, targets.advantages, unroll.real),
            *self.value_entropy_and_kl(outputs, unroll, targets),
            features=value_features,  # An add-on may not move the policy past its bound.
        )

    def _improve_policy(self, unroll: Unroll, targets: Targets, before: tf.Tensor, max_kl: tf.Tensor) -> Logs:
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
        return {"policy/step_kl": step.kl, "policy/step_fraction": step.fraction}
