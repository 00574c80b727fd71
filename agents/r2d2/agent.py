from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.learner.agent import PRIORITIES, Logs, Unroll
from seed_rl_lite.networks.statistics import masked_mean

from ..off_policy.q_learning import QAgent
from .config import R2D2Config
from .loss import sequence_loss, unscale


class R2D2Agent(QAgent):
    config: R2D2Config

    def exploration(self, envs: np.ndarray, steps: int) -> np.ndarray:
        """Horgan et al., 2018, section 4.1."""
        config = self.config
        return config.base_epsilon ** (1 + config.epsilon_alpha * envs / max(1, config.num_envs - 1))

    def learn(self, unroll: Unroll, weights: tf.Tensor, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        config, policy, start = self.config, self.policy, self.config.burn_in
        with self.target.in_use():
            target_atoms = policy.atoms(unroll.history, start)

        def loss(data: Any) -> tuple[tf.Tensor, Logs]:
            unroll, target_atoms, weights = data
            atoms, real = policy.atoms(unroll.history, start), unroll.real[start:]
            best = policy.best_actions(atoms, [x[start:] for x in unroll.history.observation])
            values = policy.of_actions(atoms[:-1], unroll.actions[start:])[..., 0]
            rewards, target_values = (
                unroll.rewards(config.max_abs_reward)[start:],
                policy.of_actions(target_atoms, best)[..., 0],
            )
            total, priorities = sequence_loss(
                config, values, target_values, rewards, unroll.terminated[start:], real, weights
            )
            value = masked_mean(unscale(values, config.value_function_rescaling_epsilon), real)
            return total, {"losses/Q": total, "Q/value": value, PRIORITIES: priorities}

        return self.descend(loss, (unroll, target_atoms, weights), unroll.real[start:], progress)
