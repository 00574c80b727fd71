import tensorflow as tf

from seed_rl_lite.learner.reports import SKIPPED
from seed_rl_lite.networks.statistics import RunningMoments

from ..extend import Agent, Descent, Loss, Report, Setup, Unroll, WeightCopy, trainable
from .config import IQLConfig
from .feed import Transitions
from .loss import action_weights, critic_loss, policy_loss, value_loss
from .network import OfflinePolicy, ValueNetwork, ValueUnits

_RATE = 0.01  # The least weight of one batch in the running statistics of the advantages.
_LEAST_STD = 1e-6


class IQL(Agent[Unroll]):
    """Implicit Q-learning (Kostrikov et al., 2021), which never evaluates an action that is not in the dataset."""

    feed = Transitions
    config: IQLConfig
    policy: OfflinePolicy

    def __init__(self, config: IQLConfig, setup: Setup) -> None:
        super().__init__(config, setup, OfflinePolicy(config, setup))
        self.value, self.critics = ValueNetwork(config, setup), [ValueNetwork(config, setup) for _ in range(2)]
        self.units, self.advantages = ValueUnits(config), RunningMoments(rate=_RATE)
        blank = self.policy.blank_history()
        self.value(inputs := self.policy.preprocessor.transform(blank.observation))
        self._action_values(inputs, blank.action[0])
        self.target = WeightCopy(trainable(self.critics))
        networks = trainable({"policy": self.policy, "value": self.value, "critics": self.critics})
        self.descent = Descent(config, networks, self.add_ons)

    def observe(self, unroll: Unroll) -> None:
        """Updates the statistics of observations and rewards. The feed shows it the dataset before the first update."""
        super().observe(unroll)
        self.units.observe(unroll)

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one IQL update on a batch of logged transitions.

        1. V, the two critics and the policy take one gradient step on `loss`.
        2. The running standard deviation of the advantages, which is the unit of the temperature, is updated.
        3. The target critics move towards the critics by Polyak averaging.

        Args:
            batch: B transitions, [1, B, ...].
            progress: The fraction of the run that is over, a scalar.
            seed: It is not used.

        Returns:
            A report with the logs.
        """
        self.add_ons.observe(batch)
        rows = batch.now, batch.history.rows(1, None)
        now, later = (self.policy.preprocessor.transform(x.observation, x.columns) for x in rows)
        with self.target.in_use():
            logged = tf.reduce_min(self._action_values(now, batch.actions[0]), 0)
        discounts = tf.where(batch.terminated, 0.0, self.config.discounting)
        constants = logged[None], self.value(later)[None], self.units.rewards(batch.rewards, discounts), discounts
        spread = tf.fill(batch.real.shape, self.advantages.std(_LEAST_STD))
        logs, advantages = self.descent.step(self.loss, batch, *constants, spread, pace=self.descent.schedule(progress))
        self.advantages.observe(advantages[None], batch.real)
        self.target.follow((1 - self.config.polyak) * (1 - logs[SKIPPED]))
        return Report(logs | {"Q/value": self.units.in_reward_units(tf.reduce_mean(logged))})

    def loss(
        self,
        step: Unroll,
        logged: tf.Tensor,
        later: tf.Tensor,
        rewards: tf.Tensor,
        discounts: tf.Tensor,
        spread: tf.Tensor,
    ) -> Loss:
        """Returns the sum of the three losses, each of which reaches only its own network.

        Args:
            step: The transitions, [1, B, ...].
            logged: The smaller of the target critics' values of each logged action, [1, B].
            later: V of the next observations, [1, B].
            rewards: The rewards, in the units of the networks, [1, B].
            discounts: The discount of each step, which is 0 at a termination, [1, B].
            spread: The standard deviation of the advantages, [1, B].

        Returns:
            A loss whose feedback is the advantages, [B].
        """
        inputs, draws = self.policy.preprocessor.transform(step.now.observation, step.now.columns), step.actions[0]
        advantages = logged[0] - self.value(inputs)
        parameters, features = self.policy.parameters(step.now)
        weights = action_weights(advantages / spread[0], self.config.inverse_temperature)
        losses = {
            "losses/V": value_loss(advantages, self.config.expectile),
            "losses/Q": critic_loss(self._action_values(inputs, draws), rewards[0], discounts[0], later[0]),
            "losses/policy": policy_loss(self.policy.log_likelihood(parameters[0], draws), weights),
        }
        return Loss(tf.add_n(list(losses.values())), losses, features, feedback=advantages)

    def _action_values(self, inputs: list[tf.Tensor], draws: tf.Tensor) -> tf.Tensor:
        """Returns each critic's values [critics, B] of preprocessed observations and pre-squash samples [B, A]."""
        action = self.policy.distribution.features(draws)
        return tf.stack([critic(inputs, action) for critic in self.critics])
