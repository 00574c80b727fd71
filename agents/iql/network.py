"""The policy and the value networks of implicit Q-learning, and the units in which those learn."""

from collections.abc import Sequence

import gymnasium as gym
import tensorflow as tf

from seed_rl_lite.distributions.continuous import deviation
from seed_rl_lite.learner.trainer import clipped
from seed_rl_lite.networks.encoders import Encoder, dense
from seed_rl_lite.networks.heads import PolicyHead
from seed_rl_lite.networks.reward_size import RewardSize
from seed_rl_lite.networks.statistics import RunningMoments
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

from ..extend import Part, Setup, TowerPolicy, Unroll
from .config import IQLConfig

_INITIAL_STD = 0.6
_CUSTOM_HIDDEN = 256  # The user's encoder does not see the action, so a layer after it must combine the two.
_LEAST_SPREAD = 1e-3  # As a fraction of the rewards' size.


class OfflinePolicy(TowerPolicy):
    """A policy whose weights have the same names and meaning as an actor-critic's, which can thus fine-tune it."""

    def __init__(self, config: IQLConfig, setup: Setup) -> None:
        super().__init__(config, setup.spaces, setup.encoder)
        self.head = PolicyHead(self.distribution, _INITIAL_STD, state_dependent_std=False)

    def log_likelihood(self, parameters: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Returns the log-probability [B] of logged actions, up to a constant.

        As in the paper, a Box action is normal around the squashed mean. Before the tanh, logged actions that lie on a
        bound would be far outliers, and would decide the mean alone.

        Args:
            parameters: The distribution's parameters, [B, param_size].
            draws: The actions, as pre-squash samples, [B, draw_size].
        """
        parts = [get_parametric_distribution_for_action_space(leaf.space) for leaf in self.spaces.action_leaves]
        pieces = (
            tf.split(parameters, [x.param_size for x in parts], -1),
            tf.split(draws, [x.draw_size for x in parts], -1),
        )
        total = []
        for part, own, taken in zip(parts, *pieces, strict=True):
            if isinstance(part.space, gym.spaces.Box):
                means, scales = tf.split(own, 2, -1)
                errors = (part.features(taken) - part.features(means)) / deviation(scales)
                total.append(-tf.reduce_sum(tf.square(errors) / 2 + tf.math.log(deviation(scales)), -1))
            else:
                total.append(part.draw_log_prob(own, taken))
        return tf.add_n(total)


class ValueNetwork(Part):
    """Computes V from an observation, or Q from an observation and an action."""

    def __init__(self, config: IQLConfig, setup: Setup) -> None:
        self.encoder = Encoder(setup.spaces, config, setup.encoder)
        mixes = setup.encoder is not None or not config.mlp_sizes
        self.head = [*[dense(_CUSTOM_HIDDEN, config.activation) for _ in range(mixes)], dense(1, gain=0.1)]

    def __call__(self, inputs: Sequence[tf.Tensor], *action: tf.Tensor) -> tf.Tensor:
        """Returns the values [B] of the preprocessed leaves `inputs` [B, ...], and for Q, of an `action` [B, F]."""
        x = self.encoder.encode(inputs, action)
        for layer in self.head:
            x = layer(x)
        return x[:, 0]


class ValueUnits(Part):
    """Standardises values by the dataset's rewards, so that the networks' outputs are near 0 with a spread near 1.

    A value is `size` * (offset + unit * output). The offset is the value of the mean reward over the mean horizon.
    Subtracting it changes no advantage, even where episodes terminate, because `rewards` pays it back there.
    """

    def __init__(self, config: IQLConfig) -> None:
        self._discounting, self._limit = config.discounting, config.max_abs_reward
        self.size, self.moments = RewardSize(), RunningMoments((3,))  # Of reward, termination, and their sum.

    def observe(self, unroll: Unroll) -> None:
        """Adds the steps of `unroll` to the statistics."""
        rewards, ends = clipped(unroll.rewards, self._limit), tf.cast(unroll.terminated, tf.float32)
        self.size.observe(rewards, unroll.real)
        rewards /= self.size.value
        self.moments.observe(tf.stack([rewards, ends, rewards + ends], -1), unroll.real)

    def rewards(self, rewards: tf.Tensor, discounts: tf.Tensor) -> tf.Tensor:
        """Returns the rewards [B] whose discounted sums are the networks' outputs, given each step's discount [B]."""
        offset, unit = self._frame()
        return (rewards / self.size.value - (1 - discounts) * offset) / unit

    def in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        offset, unit = self._frame()
        return self.size.value * (offset + unit * outputs)

    def _frame(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the offset, and the standard deviation of a sum of independent rewards over the mean horizon."""
        (reward, ends, _), (of_reward, of_ends, of_sum) = map(tf.unstack, (self.moments.mean, self.moments.variance))
        horizon = 1 / (1 - self._discounting * (1 - ends))
        loss = self._discounting * reward * horizon  # What a termination forgoes.
        variance = of_reward + loss**2 * of_ends - loss * (of_sum - of_reward - of_ends)
        return reward * horizon, tf.sqrt(tf.maximum(variance, _LEAST_SPREAD**2) * horizon)
