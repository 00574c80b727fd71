"""The Q network that DQN, C51 and R2D2 share."""

import tensorflow as tf

from seed_rl_lite.networks.heads import ActionValueHead, ItemValueHead
from seed_rl_lite.networks.statistics import Scalar

from ...extend import History, Observation, Setup, TowerPolicy, WeightCopy
from .config import QConfig
from .scale import Scale

ERROR = "Q/error"  # The tag under which the mean absolute TD error is logged, in the units of the network's outputs.
_TEMPERATURE_RATE = 0.01


class QNetwork(TowerPolicy):
    """A policy whose parameters are Q values, in the units of its `scale`.

    `q_head` outputs "atoms", [T, B, actions, atoms]. A single atom is the Q value. A subclass with more overrides
    `means`.
    """

    config: QConfig

    def __init__(self, config: QConfig, setup: Setup, scale: Scale, atoms: int = 1) -> None:
        super().__init__(config, setup.spaces, setup.encoder)
        self.sampling_epsilon, self.scale = config.eval_epsilon, scale
        self.q_head = (
            ItemValueHead(self.item_features, atoms, config.dueling)
            if self.item_features
            else ActionValueHead(self.distribution.param_size, atoms, config.dueling)
        )
        self.head = lambda features: self.means(self.q_head(features))
        self.temperature = Scalar(0.0)

    def choose(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Chooses actions from Q values [B, actions], greedily or by a softmax at the current temperature."""
        if not self.config.exploration_temperature:
            return self.distribution.greedy(parameters)
        return self.distribution.perturb(parameters, self.temperature.amount * noise)

    def adapt_temperature(self, error: tf.Tensor, progress: tf.Tensor) -> None:
        """Moves the softmax temperature towards a multiple of the TD error, which decays to 0 over the run.

        Actions whose values differ by less than the TD error cannot be told apart, so all of them should be tried.

        Args:
            error: The mean absolute TD error of the last batch, a scalar.
            progress: The fraction of the run that is over, a scalar.
        """
        temperature, wanted = self.temperature.amount, self.config.exploration_temperature * error * (1 - progress)
        temperature.assign_add(tf.where(tf.math.is_finite(wanted), _TEMPERATURE_RATE * (wanted - temperature), 0.0))

    def inspect(self, observation: Observation, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the `q_values` [B, actions] and their maximum, `value` [B], in the units of the rewards."""
        outputs = self.step(observation, state).parameters
        best = tf.reduce_max(self.masked(outputs, observation.leaves), -1)
        values = self.masked(self.in_reward_units(outputs), observation.leaves)
        return {"q_values": values, "value": self.in_reward_units(best)}

    def in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        """Converts the network's outputs to the units of the rewards."""
        return self.scale.in_reward_units(outputs)

    def means(self, atoms: tf.Tensor) -> tf.Tensor:
        """Returns the Q values [...] that `atoms` [..., atoms] represent."""
        return atoms[..., 0]

    def of_actions(self, features: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Returns the atoms [T, B, atoms] of the `actions` [T, B, 1], computed from `features` [T, B, F]."""
        return self.picked(self.q_head(features), actions)

    def picked(self, atoms: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Selects from `atoms` [T, B, actions, atoms] those of the `actions` [T, B, 1], and returns [T, B, atoms]."""
        return tf.reduce_sum(atoms * self.distribution.features(actions)[..., None], -2)

    def double_q(self, history: History, target: WeightCopy) -> tf.Tensor:
        """Returns the bootstrap values of double Q-learning (van Hasselt et al., 2016).

        Args:
            history: The observations to bootstrap from, [T, B, ...].
            target: The target network's weights.

        Returns:
            The target network's atoms for the allowed action that the online network ranks highest, [T, B, atoms].
        """
        best = self.distribution.greedy(self.parameters(history)[0])
        with target.in_use():
            return self.of_actions(self.features(history), best)
