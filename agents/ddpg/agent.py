import functools

import numpy as np
import tensorflow as tf

from seed_rl_lite.learner.reports import Logs

from ..extend import Agent, Loss, Replay, Report, Sample, Setup, Unroll, WeightCopy, trainable
from ..parts.off_policy.critics import Critics
from ..parts.off_policy.deterministic import DeterministicPolicy
from ..parts.off_policy.exploration import random_until_learning
from ..parts.off_policy.scale import Scale
from ..parts.off_policy.transitions import n_step_transitions
from .config import DDPGConfig
from .loss import deterministic_policy_loss, smoothed


class DDPG(Agent[Sample]):
    """DDPG (Lillicrap et al., 2016), by default with the three additions of TD3 (Fujimoto et al., 2018)."""

    feed = Replay
    transferable = ("critics/encoders", "critics/heads")
    config: DDPGConfig
    policy: DeterministicPolicy

    def __init__(self, config: DDPGConfig, setup: Setup) -> None:
        policy = DeterministicPolicy(config, setup, config.exploration_noise)
        policy.scale = Scale(config, config.normalize_values)
        super().__init__(config, setup, policy)
        self.critics = Critics(config, setup, policy, self.add_ons, count=1 + config.twin_critics)
        policy.carry(self.critics.first(), functools.partial(self.critics.first_value, policy.scale))
        self.descent = self.critics.actor_descent(config, self.add_ons)
        self.target_actor = WeightCopy(trainable(policy))

    def exploration(self, envs: np.ndarray, steps: int) -> float:
        """Returns the probability of a random action, which is 1 until learning starts and 0 afterwards."""
        return random_until_learning(self.config, steps)

    def update(self, batch: Sample, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one DDPG or TD3 update on a batch of replayed transitions.

        1. The target actor chooses an action n steps later, and clipped noise is added to it. The target is the n-step
           reward plus the discounted minimum of the target critics' values for that action.
        2. The critics take a gradient step towards the targets.
        3. Every `--policy_delay` updates, the actor takes a gradient step to raise the first critic's value, and all
           target networks move by Polyak averaging.

        Values are in the unit of `policy.scale`, and the critics are rescaled whenever it moves.

        Args:
            batch: B replayed unrolls of n steps, with their importance weights [1, B].
            progress: The fraction of the run that is over, a scalar.
            seed: The seed of the action noise, int32 [2].

        Returns:
            A report with the logs. Its feedback is the new replay priorities, [B].
        """
        config, step, pace = self.config, batch.unroll.first_step(), self.descent.schedule(progress)
        scale = self.policy.scale
        scale.observe_rewards(batch.unroll, self.critics.descent.steps)
        self.critics.rescale(scale.follow_rewards())
        reward, discount, later = n_step_transitions(batch.unroll, config.discounting)
        with self.target_actor.in_use():
            actions = self.policy.distribution.greedy(self.policy.parameters(later)[0])
        noise = tf.random.stateless_normal(actions.shape, seed)
        actions = smoothed(actions, noise, config.target_noise, config.target_noise_clip)
        targets = scale.normalised(reward) + discount * self.critics.target_value(later, actions)
        critic_logs, errors = self.critics.fit(step, targets, batch.weights, pace, scale)
        self.policy.copy_critic()

        def improve_actor() -> Logs:
            logs, _ = self.descent.step(self._actor_loss, step, pace=pace)
            self.target_actor.follow(1 - config.polyak)
            self.critics.target.follow(1 - config.polyak)
            return logs

        return Report(self.critics.delayed(config.policy_delay, improve_actor, critic_logs), errors)

    def _actor_loss(self, step: Unroll) -> Loss:
        parameters, features = self.policy.parameters(step.now)
        loss = deterministic_policy_loss(self.critics.values(step.now, self.policy.distribution.greedy(parameters)))
        return Loss(loss, {"losses/policy": loss}, features)
