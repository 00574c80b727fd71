from typing import Any

import tensorflow as tf

from seed_rl_lite.envs.datasets import Dataset

from ..extend import Agent, Descent, History, Loss, Report, Setup, Unroll, masked_mean
from .config import BCConfig
from .feed import Context, DemoBatch, Demonstrations
from .loss import cloning_loss
from .network import CloningNetwork, FewShotNetwork


class BC(Agent[DemoBatch]):
    feed = Demonstrations
    config: BCConfig
    policy: CloningNetwork

    def __init__(self, config: BCConfig, setup: Setup) -> None:
        super().__init__(config, setup, (FewShotNetwork if config.context_episodes else CloningNetwork)(config, setup))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)

    def update(self, batch: DemoBatch, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        self.observe(batch.unroll)
        self.add_ons.observe(batch.unroll)
        report = self.descent.step(self.loss, *batch, pace=self.descent.schedule(progress))
        return Report(report.logs, self._next_state(*batch))

    def validate(self, batch: DemoBatch) -> Report:
        return Report({self.config.validation_loss: self.loss(*batch).value}, self._next_state(*batch))

    def before_evaluation(self, policy: Any) -> None:
        if count := self.config.context_episodes:
            policy.imitate(Dataset(self.config.dataset[0], self.config.observation_keys).examples(count))

    def loss(self, unroll: Unroll, context: Context | tuple[()]) -> Loss:
        distribution = self.policy.distribution
        parameters, features = self.policy.parameters(self._on_task(unroll.now, context))
        # Of the action, not the draw: one on a bound has all the mass that the tanh puts there.
        log_probs = distribution.log_prob(parameters, distribution.to_action(unroll.actions))
        loss, entropy = cloning_loss(log_probs, unroll.real), distribution.draw_entropy(parameters)
        return Loss(loss, {"losses/policy": loss, "policy/entropy": masked_mean(entropy, unroll.real)}, features)

    def _on_task(self, history: History, context: Context | tuple[()]) -> History:
        if not isinstance(self.policy, FewShotNetwork):
            return history
        return self.policy.on_task(history, self.policy.embed(*tf.nest.map_structure(lambda x: x[0], context)))

    def _next_state(self, unroll: Unroll, context: Context | tuple[()]) -> tf.Tensor | None:
        if not self.policy.has_memory:
            return None
        return self.policy.burnt_in(self._on_task(unroll.history, context), self.config.unroll_length).state
