import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from seed_rl_lite.config.runtime import asks_for_memory
from seed_rl_lite.learner.reports import SKIPPED, Logs, merged
from seed_rl_lite.networks.heads import PolicyHead

from ..extend import Agent, History, Loss, Replay, Report, Sample, Setup, Unroll, masked_mean
from ..parts.dimensions import free_dimensions
from ..parts.multiplier import Multiplier
from ..parts.off_policy.actor import Actor
from ..parts.off_policy.critics import Critics
from ..parts.off_policy.exploration import random_until_learning
from ..parts.off_policy.scale import Scale
from ..parts.off_policy.transitions import Steps, without_padding
from .config import SACConfig
from .costs import CostCritic
from .critics import NormalizedCritics
from .lookahead import Lookahead
from .loss import actor_loss, soft_targets, temperature_loss


class SAC(Agent[Sample]):
    """Soft actor-critic (Haarnoja et al., 2018), with two critics and a learned temperature.

    With a memory, the actor, the critics and any critic of the cost each have a recurrent core (Ni et al., 2022).
    """

    feed = Replay
    transferable = ("critics/encoders", "critics/heads", "temperature")
    config: SACConfig
    policy: Actor

    def __init__(self, config: SACConfig, setup: Setup) -> None:
        remembers, is_limited = asks_for_memory(config), config.cost_limit is not None
        policy = Actor(config, setup.spaces, setup.encoder, towers=2 + is_limited if remembers else 1)
        policy.head = PolicyHead(policy.distribution, initial_std=0.9, state_dependent_std=True)
        policy.scale = Scale(config, config.normalize_values)
        for tower in range(1, len(policy.cores)):  # Without a core, acting would not create their weights.
            policy.step_features(*policy.blank_inputs(), tower)
        super().__init__(config, setup, policy)
        critics = NormalizedCritics if config.critic == "normalized" else Critics
        self.critics = critics(config, setup, policy, self.add_ons, count=2, tower=1 if remembers else None)
        self.costs = CostCritic(config, setup, policy, 2 if remembers else None) if is_limited else None
        policy.carry(self.critics.first(), functools.partial(self.critics.first_value, policy.scale))
        self.temperature = Multiplier(config.entropy_cost, learned=True, speed=config.entropy_cost_adjustment_speed)
        self.descent = self.critics.actor_descent(config, self.add_ons, temperature=self.temperature)
        self.lookahead = Lookahead(config)
        dimensions = free_dimensions(setup.spaces)
        self._target_entropy = -dimensions if config.target_entropy is None else config.target_entropy

    def exploration(self, envs: np.ndarray, steps: int) -> float:
        """Returns the probability of a random action, which is 1 until learning starts and 0 afterwards."""
        return random_until_learning(self.config, steps)

    def observe(self, unroll: Unroll) -> None:
        """Updates the observation normalisers, and steps the controller of any limit on cost."""
        super().observe(unroll)
        if self.costs:
            self.costs.limit.observe(unroll)

    def after_evaluation(self, metrics: Mapping[str, float | None]) -> None:
        if self.costs:
            self.costs.limit.evaluated(metrics)

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one SAC update on a batch of replayed transitions, or with a memory, of sequences.

        1. The policy samples an action n steps later. The target is the n-step reward plus the discounted soft value of
           that action: the `pooled` value of the target critics, minus temperature * log-probability.
           With normalised critics, the target is the mixture of their distributions, shifted in the same way.
        2. The critics take a gradient step towards the targets. With `--cost_limit`, so does the cost's critic.
        3. Every `--policy_delay` updates, the actor and the temperature take a gradient step on `actor_loss` and
           `temperature_loss`.
        4. The target critics move towards the critics by Polyak averaging.

        Values and the temperature are in the unit of `policy.scale`, and are rescaled whenever it moves.

        Args:
            batch: B replayed unrolls of n steps, or sequences, with their importance weights [1, B].
            progress: The fraction of the run that is over, a scalar.
            seed: The seed of the action noise, int32 [2].

        Returns:
            A report with the logs. Its feedback is the new replay priorities, [B].
        """
        config, scale, pace = self.config, self.policy.scale, self.descent.schedule(progress)
        scale.observe_rewards(batch.unroll, self.critics.descent.steps)
        factor = scale.follow_rewards()
        self.critics.rescale(factor)
        self.temperature.multiply(factor)
        unroll = self.lookahead.shortened(batch.unroll)
        steps = Steps(unroll, self.policy, self.lookahead.discounting, config.n_steps, config.burn_in)
        step, length = steps.learned, steps.reward.shape[0]
        noise, later_noise = tf.unstack(self.policy.distribution.noise([2, *steps.later.done.shape], seed))
        later_draws, later_log_probs, _ = self._sample(steps.later, later_noise)
        reward, later_log_probs = scale.normalised(steps.reward), steps.bootstrapped(later_log_probs)

        def backup(later_values: tf.Tensor) -> tf.Tensor:
            return soft_targets(reward, steps.discount, later_values, later_log_probs, self.temperature.cost)

        critic_logs, errors = self.critics.learn(steps, later_draws, backup, batch.weights, pace, scale)
        if self.costs:
            critic_logs |= self.costs.fit(batch, steps, later_draws, pace)
            self.costs.compare(self.critics, step, self._sample(step.now, noise[:length])[0])
            pace *= self.costs.actor_pace(progress)

        def improve_actor() -> Logs:
            return self.descent.step(self._actor_loss, step, noise[:length], pace=pace).logs

        if config.policy_delay > 1:
            logs = self.critics.delayed(config.policy_delay, improve_actor, critic_logs)
        else:  # A branch in the graph would slow small networks down.
            logs = merged(critic_logs, improve_actor())
        self.critics.target.follow((1 - config.polyak) * (1 - critic_logs[SKIPPED]))
        self.policy.copy_critic()
        logs["policy/entropy"] = -masked_mean(later_log_probs, step.real)
        logs["policy/entropy_cost"] = scale.in_reward_units(self.temperature.cost)
        return Report(logs | self.lookahead.logs(), errors)

    def _actor_loss(self, step: Unroll, noise: tf.Tensor) -> Loss:
        """Returns the sum of the actor's and the temperature's losses, for actions sampled with `noise`."""
        draws, log_probs, features = self._sample(step.now, noise)
        temperature, values = self.temperature.cost, self.critics.pooled(step.now, draws)
        if self.costs:
            values = self.costs.penalised(values, step, draws)
        if self.policy.has_memory:
            values, log_probs = without_padding(values, step.real), without_padding(log_probs, step.real)
        loss = actor_loss(values, log_probs, temperature)
        total = loss + temperature_loss(log_probs, temperature, self._target_entropy)
        return Loss(total, {"losses/policy": loss}, features)

    def _sample(self, history: History, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns reparameterised pre-squash samples, their log-probabilities, and the policy's features."""
        parameters, features = self.policy.parameters(history)
        draws = self.policy.distribution.draw(parameters, noise)
        return draws, self.policy.distribution.draw_log_prob(parameters, draws), features
