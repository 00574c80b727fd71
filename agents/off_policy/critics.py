"""What SAC and DDPG share: an actor, critics of continuous actions, and the critics' update."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import PRIORITIES, Logs
from seed_rl_lite.learner.descent import SKIPPED, Descent
from seed_rl_lite.networks.encoders import CustomEncoder, Encoder, dense
from seed_rl_lite.networks.policy import History, Policy
from seed_rl_lite.networks.weight_copy import WeightCopy

from ..regression import squared
from .agent import OffPolicyAgent
from .config import CriticConfig

_CUSTOM_HIDDEN = 256  # The user's encoder does not see the action, so a layer after it must combine the two.


class Critics(keras.Layer):
    def __init__(self, spaces: Spaces, config: CriticConfig, encoder: CustomEncoder | None, count: int) -> None:
        super().__init__()
        self.encoders = [Encoder(spaces, config, encoder) for _ in range(count)]
        mixes = encoder is not None or not config.mlp_sizes
        self.heads = [
            [*[dense(_CUSTOM_HIDDEN, config.activation) for _ in range(mixes)], dense(1, gain=1.0)]
            for _ in range(count)
        ]

    def values(self, policy: Policy, history: History, draws: tf.Tensor) -> tf.Tensor:
        """One row of history and draws [1, B, ...] give [critics, B]."""
        inputs = policy.preprocessor.transform(history.observation)
        context = [policy.distribution.features(draws[0])]
        values = []
        for encoder, head in zip(self.encoders, self.heads, strict=True):
            x = encoder.encode(inputs, context)
            for layer in head:
                x = layer(x)
            values.append(x[:, 0])
        return tf.stack(values)


def critic_loss(values: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, Logs]:
    """Half the weighted mean squared error, summed over critics. `values` is [critics, B], the rest [1, B]."""
    total = tf.reduce_sum(tf.reduce_mean(weights * squared(values - targets), -1))
    return total, {
        "losses/Q": total,
        "Q/value": tf.reduce_mean(values),
        PRIORITIES: tf.reduce_mean(tf.abs(values - targets), 0),
    }


class CriticAgent(OffPolicyAgent):
    config: CriticConfig

    def __init__(
        self,
        config: CriticConfig,
        policy: Policy,
        encoder: CustomEncoder | None,
        critics: int,
        coefficients: list[keras.Variable],
    ) -> None:
        self.config, self.policy, self._coefficients = config, policy, coefficients
        self.critics = Critics(policy.spaces, config, encoder, critics)
        self.values(policy.blank_history(), policy.blank_history().action)
        self.target_critics = WeightCopy(self.critics.trainable_weights)
        self.critic_descent = Descent(config, self.critics.trainable_weights)
        # An encoder that both share is the critics' alone to train: the actor could raise Q just by changing it.
        shared = set(map(id, self.critics.trainable_weights))
        self.actor_descent = Descent(
            config, [w for w in policy.trainable_weights if id(w) not in shared] + coefficients
        )

    def training_state(self) -> list[Any]:
        optimizers = [*self.critic_descent.optimizer.variables, *self.actor_descent.optimizer.variables]
        return [*self.critics.weights, *self._coefficients, *self.target_critics.variables, *optimizers]

    def adopt(self, training_state: list[np.ndarray]) -> None:
        for weight, value in zip(self.critics.weights + self._coefficients, training_state, strict=False):
            if tuple(weight.shape) == value.shape:
                weight.assign(value)
        self.target_critics.follow(1)

    def exploration(self, envs: np.ndarray, steps: int) -> np.ndarray:
        return np.full(len(envs), float(steps < self.config.replay_buffer_min_size))

    def parameters(self, history: History) -> tf.Tensor:
        return self.policy.head(self.policy.features(history))

    def values(self, history: History, draws: tf.Tensor) -> tf.Tensor:
        return self.critics.values(self.policy, history, draws)

    def target_value(self, history: History, draws: tf.Tensor) -> tf.Tensor:
        """[1, B]: the least of the target critics' values."""
        with self.target_critics.in_use():
            return tf.reduce_min(self.values(history, draws), 0, keepdims=True)

    def fit_critics(self, now: History, targets: tf.Tensor, weights: tf.Tensor, progress: tf.Tensor) -> Logs:
        return self.critic_descent.step(
            lambda data: critic_loss(self.values(data[0], data[0].action), *data[1:]),
            (now, targets, weights),
            ~now.done,
            self.critic_descent.schedule(progress),
        )


def merged(critic_logs: Logs, actor_logs: Logs) -> Logs:
    return actor_logs | critic_logs | {SKIPPED: tf.maximum(critic_logs[SKIPPED], actor_logs[SKIPPED])}
