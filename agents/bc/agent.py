from typing import Any

import tensorflow as tf

from seed_rl_lite.envs.datasets import Dataset

from ..extend import Agent, Descent, History, Loss, Report, Setup, Unroll, masked_mean
from .config import BCConfig
from .feed import Context, DemoBatch, Demonstrations
from .loss import cloning_loss
from .network import CloningNetwork, FewShotNetwork


class BC(Agent[DemoBatch]):
    """Behaviour cloning, which maximises the likelihood of the actions in offline demonstrations."""

    feed = Demonstrations
    config: BCConfig
    policy: CloningNetwork

    def __init__(self, config: BCConfig, setup: Setup) -> None:
        super().__init__(config, setup, (FewShotNetwork if config.context_episodes else CloningNetwork)(config, setup))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)

    def update(self, batch: DemoBatch, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one behaviour cloning update on a batch of demonstrations.

        1. The observation normalisers and the add-ons observe the batch, since no actor collects any steps.
        2. The network takes a gradient step on `loss`.
        3. A recurrent policy computes its state after each unroll, from which the episode's next segment starts.

        Args:
            batch: Segments of [T, B] steps and, for few-shot imitation, other episodes of the same tasks.
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the logs. For a recurrent policy, its feedback is that state, [1, B, S].
        """
        self.observe(batch.unroll)
        self.add_ons.observe(batch.unroll)
        report = self.descent.step(self.loss, *batch, pace=self.descent.schedule(progress))
        return Report(report.logs, self._next_state(*batch))

    def validate(self, batch: DemoBatch) -> Report:
        """Returns the loss on a held-out batch, without training on it."""
        return Report({self.config.validation_loss: self.loss(*batch).value}, self._next_state(*batch))

    def before_evaluation(self, policy: Any) -> None:
        """Shows a few-shot policy some demonstrations from the first dataset, so that it can be evaluated."""
        if count := self.config.context_episodes:
            policy.imitate(Dataset(self.config.dataset[0], self.config.observation_keys).examples(count))

    def loss(self, unroll: Unroll, context: Context | tuple[()]) -> Loss:
        """Returns the negative log-likelihood of the demonstrated actions.

        It is the likelihood of the action, not of its pre-squash sample, so that an action on a bound gets all the
        probability mass that the tanh puts there.

        Args:
            unroll: The demonstrated steps, [T, B, ...].
            context: The episodes that show each unroll's task, or () without few-shot imitation.
        """
        distribution = self.policy.distribution
        parameters, features = self.policy.parameters(self._on_task(unroll.now, context))
        log_probs = distribution.log_prob(parameters, distribution.to_action(unroll.actions))
        loss, entropy = cloning_loss(log_probs, unroll.real), distribution.draw_entropy(parameters)
        return Loss(loss, {"losses/policy": loss, "policy/entropy": masked_mean(entropy, unroll.real)}, features)

    def _on_task(self, history: History, context: Context | tuple[()]) -> History:
        """Returns `history` with the embedding of `context` in its state, if the policy is a few-shot one."""
        if not isinstance(self.policy, FewShotNetwork):
            return history
        return self.policy.on_task(history, self.policy.embed(*tf.nest.map_structure(lambda x: x[0], context)))

    def _next_state(self, unroll: Unroll, context: Context | tuple[()]) -> tf.Tensor | None:
        """Returns the recurrent state after each unroll, or None if the policy has no memory."""
        if not self.policy.has_memory:
            return None
        return self.policy.burnt_in(self._on_task(unroll.history, context), self.config.unroll_length).state
