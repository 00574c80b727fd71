"""What DQN, C51 and R2D2 share: an epsilon-greedy network of action values, and its target network."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import PRIORITIES, Logs, Unroll
from seed_rl_lite.learner.descent import Descent, LossFunction
from seed_rl_lite.networks.encoders import CustomEncoder
from seed_rl_lite.networks.heads import ActionValueHead
from seed_rl_lite.networks.policy import History, Policy
from seed_rl_lite.networks.weight_copy import WeightCopy
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

from .agent import OffPolicyAgent
from .config import FeedForwardQConfig, QConfig
from .transitions import n_step_transitions


class QNetwork(Policy):
    """Its parameters are action values. With a `support`, each is the mean of a distribution over it."""

    def __init__(
        self, spaces: Spaces, config: QConfig, encoder: CustomEncoder | None, support: np.ndarray | None
    ) -> None:
        super().__init__(spaces, config, get_parametric_distribution_for_action_space(spaces.action), encoder)
        self.sampling_epsilon, self.support = config.eval_epsilon, support
        atoms = 1 if support is None else len(support)
        self.q_head = ActionValueHead(self.distribution.param_size, atoms, config.dueling)
        self.atoms(self.blank_history())

    def head(self, features: tf.Tensor) -> tf.Tensor:
        return self.means(self.q_head.project(features))

    def choose(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return self.distribution.greedy(parameters)

    def atoms(self, history: History, burn_in: int = 0) -> tf.Tensor:
        """[T, B, actions, atoms]: the action values in a last axis of 1, or logits over the support."""
        return self.q_head.project(self.features(history, burn_in=burn_in))

    def means(self, atoms: tf.Tensor) -> tf.Tensor:
        return atoms[..., 0] if self.support is None else tf.reduce_sum(tf.nn.softmax(atoms) * self.support, -1)

    def best_actions(self, atoms: tf.Tensor, observation: list[tf.Tensor]) -> tf.Tensor:
        """[T, B, 1], among those that the observation's mask allows."""
        return self.distribution.greedy(self.masked(self.means(atoms), observation))

    def of_actions(self, atoms: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """[T, B, actions, atoms] and [T, B, 1] give [T, B, atoms]."""
        return tf.reduce_sum(atoms * self.distribution.features(actions)[..., None], -2)


class QAgent(OffPolicyAgent):
    config: QConfig
    policy: QNetwork

    def __init__(
        self,
        config: QConfig,
        spaces: Spaces,
        encoder: CustomEncoder | None,
        support: np.ndarray | None = None,
    ) -> None:
        self.config = config
        self.policy = QNetwork(spaces, config, encoder, support)
        self.target = WeightCopy(self.policy.trainable_weights)
        self.descent = Descent(config, self.policy.trainable_weights)

    def training_state(self) -> list[Any]:
        return [*self.target.variables, *self.descent.optimizer.variables]

    def adopt(self, training_state: list[np.ndarray]) -> None:
        self.target.follow(1)

    def descend(self, loss: LossFunction, data: Any, real: tf.Tensor, progress: tf.Tensor) -> Logs:
        logs = self.descent.step(loss, data, real, self.descent.schedule(progress))
        due = self.descent.optimizer.iterations.value % self.config.update_target_every_n_step == 0
        tf.cond(due, lambda: self.target.follow(1), lambda: None)
        return logs


class FeedForwardQAgent(QAgent):
    """Double Q-learning on n-step transitions."""

    config: FeedForwardQConfig

    @abc.abstractmethod
    def losses(
        self, atoms: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor, later_atoms: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each transition's loss and priority [1, B], from the atoms [1, B, atoms] of its two actions."""

    def exploration(self, envs: np.ndarray, steps: int) -> np.ndarray:
        config = self.config
        progress = steps * config.num_action_repeats / config.total_environment_frames
        return np.full(len(envs), 1 + (config.final_epsilon - 1) * min(1, progress / config.exploration_fraction))

    def learn(self, unroll: Unroll, weights: tf.Tensor, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        policy = self.policy
        now, reward, discount, later = n_step_transitions(unroll, self.config.discounting, self.config.max_abs_reward)
        best = policy.best_actions(policy.atoms(later), later.observation)
        with self.target.in_use():
            later_atoms = policy.of_actions(policy.atoms(later), best)

        def loss(data: Any) -> tuple[tf.Tensor, Logs]:
            now, weights, *target = data
            atoms = policy.of_actions(policy.atoms(now), now.action)
            losses, priorities = self.losses(atoms, *target)
            total = tf.reduce_mean(weights * losses)
            return total, {
                "losses/Q": total,
                "Q/value": tf.reduce_mean(policy.means(atoms)),
                PRIORITIES: priorities[0],
            }

        return self.descend(loss, (now, weights, reward, discount, later_atoms), unroll.real[:1], progress)
