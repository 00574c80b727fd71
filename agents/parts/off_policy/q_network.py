"""The network of action values that DQN, C51 and R2D2 share."""

import numpy as np
import tensorflow as tf

from seed_rl_lite.networks.heads import ActionValueHead
from seed_rl_lite.networks.statistics import Scalar

from ...extend import History, Observation, Setup, TowerPolicy, WeightCopy
from .config import QConfig

ERROR = "Q/error"  # The log of the mean absolute TD error, in the units of the network's outputs.
_TEMPERATURE_RATE = 0.01


class QNetwork(TowerPolicy):
    """Its parameters are action values. With a `support`, each is the mean of a distribution over it.

    `q_head` gives atoms [T, B, actions, atoms]: the values in a last axis of 1, or logits over the support.
    """

    config: QConfig

    def __init__(self, config: QConfig, setup: Setup, support: np.ndarray | None = None) -> None:
        super().__init__(config, setup.spaces, setup.encoder)
        self.sampling_epsilon, self._support = config.eval_epsilon, support
        atoms = 1 if support is None else len(support)
        self.q_head = ActionValueHead(self.distribution.param_size, atoms, config.dueling)
        self.head = lambda features: self.means(self.q_head(features))
        self.temperature = Scalar(0.0)

    def choose(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        if not self.config.exploration_temperature:
            return self.distribution.greedy(parameters)
        return self.distribution.perturb(parameters, self.temperature.amount * noise)

    def adapt_temperature(self, error: tf.Tensor, progress: tf.Tensor) -> None:
        """Actions whose values differ by less than the mean TD `error` cannot be told apart, so all get their turn."""
        temperature, wanted = self.temperature.amount, self.config.exploration_temperature * error * (1 - progress)
        temperature.assign_add(tf.where(tf.math.is_finite(wanted), _TEMPERATURE_RATE * (wanted - temperature), 0.0))

    def inspect(self, observation: Observation, state: tf.Tensor) -> dict[str, tf.Tensor]:
        values = self.masked(self.in_reward_units(self.step(observation, state).parameters), observation.leaves)
        return {"q_values": values, "value": tf.reduce_max(values, -1)}

    def in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def means(self, atoms: tf.Tensor) -> tf.Tensor:
        return atoms[..., 0] if self._support is None else tf.reduce_sum(tf.nn.softmax(atoms) * self._support, -1)

    def of_actions(self, features: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """[T, B, F] and [T, B, 1] give [T, B, atoms]."""
        return self.picked(self.q_head(features), actions)

    def picked(self, atoms: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(atoms * self.distribution.features(actions)[..., None], -2)

    def double_q(self, history: History, target: WeightCopy) -> tf.Tensor:
        """[T, B, atoms]: what `target` makes of the allowed actions that this network likes best."""
        best = self.distribution.greedy(self.parameters(history)[0])
        with target.in_use():
            return self.of_actions(self.features(history), best)
