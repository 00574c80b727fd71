"""The critic of the cost that SAC has with `--cost_limit`."""

import dataclasses

import tensorflow as tf

from seed_rl_lite.learner.reports import SKIPPED, Logs

from ..extend import Part, Sample, Setup, TowerPolicy, Unroll
from ..parts.cost_limit import CostLimit, with_costs
from ..parts.off_policy.critics import Critics
from ..parts.off_policy.scale import Scale
from ..parts.off_policy.transitions import Steps
from .config import SACConfig


class CostCritic(Part):
    """Learns the discounted cost of an action, in a unit of its own, and charges the actor for it."""

    def __init__(self, config: SACConfig, setup: Setup, policy: TowerPolicy, tower: int | None) -> None:
        self._config = config
        self.limit = CostLimit(config)
        self.scale = Scale(dataclasses.replace(config, curiosity="none"), adapts=True)
        self.critics = Critics(config, setup, policy, None, count=1, tower=tower)

    def fit(self, batch: Sample, steps: Steps, later_draws: tf.Tensor, pace: tf.Tensor) -> Logs:
        """Takes one gradient step towards the n-step targets of the cost, and moves the target network.

        Args:
            batch: The replayed batch.
            steps: Its steps to learn from.
            later_draws: The policy's actions for the rows of `steps.later`.
            pace: The factor on the learning rate, a scalar.
        """
        scale, critics = self.scale, self.critics
        scale.observe_rewards(with_costs(batch.unroll), critics.descent.steps)
        critics.rescale(scale.follow_rewards())
        costs = scale.normalised(steps.summed(with_costs(steps.whole)))
        logs, _ = critics.learn(steps, later_draws, lambda x: costs + steps.discount * x, batch.weights, pace, scale)
        critics.target.follow((1 - self._config.polyak) * (1 - logs[SKIPPED]))
        return {"losses/Q/cost": logs["losses/Q"], "cost/value": logs["Q/value"], **self.limit.logs()}

    def actor_pace(self, progress: tf.Tensor) -> tf.Tensor:
        """Returns a factor on the actor's learning rate, which falls to 0 over the second half of the run.

        An actor that can change its ways within one episode would always be ahead of the controller, and never settle.
        """
        return tf.minimum(2 * (1 - progress), 1.0) ** 3

    def compare(self, reward_critics: Critics, step: Unroll, draws: tf.Tensor) -> None:
        """Measures how much each kind of value differs between the policy's actions `draws` and the replayed ones."""
        of_reward, of_cost = (
            critics.pooled(step.now, draws) - critics.pooled(step.now, step.actions)
            for critics in (reward_critics, self.critics)
        )
        self.limit.observe_advantages(of_reward, of_cost, step.real)

    def penalised(self, values: tf.Tensor, step: Unroll, draws: tf.Tensor) -> tf.Tensor:
        """Returns the `values` [T, B] of the actions `draws`, less the multiplier times their cost."""
        return self.limit.penalised(values, self.critics.pooled(step.now, draws))
