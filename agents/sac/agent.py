from typing import Any

import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import Logs, Unroll
from seed_rl_lite.networks.encoders import CustomEncoder
from seed_rl_lite.networks.heads import PolicyHead
from seed_rl_lite.networks.policy import History, Policy
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

from ..multiplier import Multiplier
from ..off_policy.critics import CriticAgent, merged
from ..off_policy.transitions import n_step_transitions
from .config import SACConfig
from .loss import actor_loss, soft_targets, temperature_loss


class SquashedPolicy(Policy):
    def __init__(self, spaces: Spaces, config: SACConfig, encoder: CustomEncoder | None) -> None:
        super().__init__(spaces, config, get_parametric_distribution_for_action_space(spaces.action), encoder)
        self.policy_head = PolicyHead(self.distribution, initial_std=0.9, state_dependent_std=True)
        self.head(self.features(self.blank_history()))

    def head(self, features: tf.Tensor) -> tf.Tensor:
        return self.policy_head.project(features)


class SACAgent(CriticAgent):
    config: SACConfig

    def __init__(self, config: SACConfig, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        self.temperature = Multiplier(config.entropy_cost, learned=True, speed=config.entropy_cost_adjustment_speed)
        super().__init__(config, SquashedPolicy(spaces, config, encoder), encoder, 2, [self.temperature.parameter])
        dimensions = sum(int((leaf.space.low != leaf.space.high).sum()) for leaf in spaces.action_leaves)
        self._target_entropy = -dimensions if config.target_entropy is None else config.target_entropy

    def learn(self, unroll: Unroll, weights: tf.Tensor, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        config = self.config
        now, reward, discount, later = n_step_transitions(unroll, config.discounting, config.max_abs_reward)
        noise, later_noise = tf.unstack(self.policy.distribution.noise([2, *reward.shape], seed))
        later_draws, later_log_probs = self._sample(later, later_noise)
        targets = soft_targets(
            reward, discount, self.target_value(later, later_draws), later_log_probs, self.temperature.cost
        )
        critic_logs = self.fit_critics(now, targets, weights, progress)
        actor_logs = self.actor_descent.step(
            self._actor_loss, (now, noise), ~now.done, self.actor_descent.schedule(progress)
        )
        self.target_critics.follow(1 - config.polyak)
        return merged(critic_logs, actor_logs)

    def _sample(self, history: History, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parameters = self.parameters(history)
        draws = self.policy.distribution.draw(parameters, noise)
        return draws, self.policy.distribution.draw_log_prob(parameters, draws)

    def _actor_loss(self, data: Any) -> tuple[tf.Tensor, Logs]:
        now, noise = data
        draws, log_probs = self._sample(now, noise)
        temperature = self.temperature.cost
        loss = actor_loss(tf.reduce_min(self.values(now, draws), 0, keepdims=True), log_probs, temperature)
        logs = {
            "losses/policy": loss,
            "policy/entropy": -tf.reduce_mean(log_probs),
            "policy/entropy_cost": temperature,
        }
        return loss + temperature_loss(log_probs, temperature, self._target_entropy), logs
