"""The network that acts: what central inference runs, and what an export holds."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.networks.config import NetworkConfig
from seed_rl_lite.networks.cores import Core
from seed_rl_lite.networks.encoders import CustomEncoder, Encoder
from seed_rl_lite.networks.heads import neutral_parameters
from seed_rl_lite.networks.preprocessing import Preprocessor

MASKED = -1e9  # Its probability is exactly 0, yet differences and products of it stay finite.
_NEAR_UNIFORM_STD = 0.9  # tanh of this normal is about as flat as it gets.


class History(NamedTuple):
    """All that a network reads over T rows of B environments. Axis 1 is the batch in every field."""

    observation: list[tf.Tensor]  # [T, B, ...] for each leaf
    reward: tf.Tensor  # [T, B], which led to the observation
    done: tf.Tensor  # [T, B], the observation is its episode's last
    action: tf.Tensor  # [T, B, draw_size], drawn in answer to it
    state: tf.Tensor  # [1, B, S], before row 0

    def rows(self, end: int) -> "History":
        """The rows before `end`."""
        return tf.nest.map_structure(lambda x: x[:end], self)._replace(state=self.state)


class Policy(keras.Layer, abc.ABC):
    """Towers of encoder and core. The first one feeds the actions; a subclass adds the heads.

    The state is one vector: each core's state, then the last action and the time step where they are inputs.
    """

    sampling_epsilon = 0.0  # How often an export's `sample` signature explores at random.

    def __init__(
        self,
        spaces: Spaces,
        config: NetworkConfig,
        distribution: ParametricDistribution,
        encoder: CustomEncoder | None,
        towers: int = 1,
    ) -> None:
        super().__init__()
        self.spaces, self.config, self.distribution = spaces, config, distribution
        self.preprocessor = Preprocessor(spaces, config)
        self.encoders = [Encoder(spaces, config, encoder) for _ in range(towers)]
        self.cores = [Core(config) for _ in range(towers)]
        self._note_size = config.use_last_action * distribution.feature_size + config.use_time_step
        self.state_size = sum(core.state_size for core in self.cores) + self._note_size

    @abc.abstractmethod
    def head(self, features: tf.Tensor) -> tf.Tensor:
        """The first tower's features [..., F] to the parameters of `distribution`."""

    def choose(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """The draw that the policy makes while training."""
        return self.distribution.draw(parameters, noise)

    def explore(self, parameters: tf.Tensor, noise: tf.Tensor, at_random: tf.Tensor) -> tf.Tensor:
        """Like `choose`, but rows where `at_random` [B] holds ignore all of the policy except its mask."""
        neutral = neutral_parameters(self.distribution, _NEAR_UNIFORM_STD)
        random = self.distribution.draw(tf.where(parameters <= MASKED, MASKED, neutral), noise)
        return tf.where(at_random[:, None], random, self.choose(parameters, noise))

    def step(
        self, observation: Sequence[tf.Tensor], reward: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """One row of B environments. Returns the parameters, and a state that still awaits `remember`."""
        *states, note = self._split(state)
        inputs, context = self.preprocessor.transform(observation), self._context(reward, note)
        outputs = []
        # Without a core, the other towers have no state to keep up, and acting needs only the first.
        for tower in range(len(self.cores) if self.config.core != "none" else 1):
            output, states[tower] = self.cores[tower].step(self.encoders[tower].encode(inputs, context), states[tower])
            outputs.append(output)
        return self.masked(self.head(outputs[0]), observation), tf.concat([*states, note], -1)

    def remember(self, state: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Completes the state from `step` with the action that was taken."""
        if not self._note_size:
            return state
        *states, note = self._split(state)
        return tf.concat([*states, self._next_note(note, draws)], -1)

    def features(self, history: History, tower: int = 0, burn_in: int = 0) -> tf.Tensor:
        """[T - burn_in, B, F]: row for row, what `step` computes."""
        *states, note = self._split(history.state[0])
        steps, batch = history.done.shape
        notes = self._notes(history, note) if self._note_size else tf.zeros([steps, batch, 0])
        context = self._context(tf.reshape(history.reward, [-1]), tf.reshape(notes, [steps * batch, self._note_size]))
        encoded = self.encoders[tower].encode(self.preprocessor.transform(history.observation), context)
        return self.cores[tower].unroll(tf.reshape(encoded, [steps, batch, -1]), history.done, states[tower], burn_in)

    def masked(self, parameters: tf.Tensor, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        """Applies the observation's action mask, if it has one."""
        if not self.spaces.mask_leaves:
            return parameters
        leaves = self.spaces.observation_leaves
        masks = [
            tf.reshape(tf.cast(observation[i], tf.bool), [-1, int(np.prod(leaves[i].space.shape))])
            for i in self.spaces.mask_leaves
        ]
        # A final observation may allow nothing. Its action is ignored, but its distribution must exist.
        choices = tf.split(tf.concat(masks, -1), self.spaces.choice_sizes, -1)
        allowed = tf.concat([mask | ~tf.reduce_any(mask, -1, keepdims=True) for mask in choices], -1)
        is_logit = self.distribution.roles() == "logit"
        allowed = tf.gather(allowed, np.maximum(np.cumsum(is_logit) - 1, 0), axis=1) | ~is_logit
        return tf.where(tf.reshape(allowed, tf.shape(parameters)), parameters, MASKED)

    def blank_history(self) -> History:
        """One row of zeros, with which to create the weights."""
        observation = [tf.zeros([1, 1, *leaf.space.shape], leaf.space.dtype) for leaf in self.spaces.observation_leaves]
        action, state = tf.zeros([1, 1, self.distribution.draw_size]), tf.zeros([1, 1, self.state_size])
        return History(observation, tf.zeros([1, 1]), tf.zeros([1, 1], tf.bool), action, state)

    def _split(self, state: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(state, [*(core.state_size for core in self.cores), self._note_size], -1)

    def _context(self, reward: tf.Tensor, note: tf.Tensor) -> list[tf.Tensor]:
        """The optional inputs. Logarithms keep rewards and times of any size near 1."""
        context = [note[:, : self.distribution.feature_size]] if self.config.use_last_action else []
        if self.config.use_time_step:
            context.append(tf.math.log1p(note[:, -1:]) / 2)
        if self.config.use_last_reward:
            context.append((tf.sign(reward) * tf.math.log1p(tf.abs(reward)))[:, None])
        return context

    def _next_note(self, note: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        parts = [self.distribution.features(draws)] if self.config.use_last_action else []
        return tf.concat([*parts, note[:, -1:] + 1] if self.config.use_time_step else parts, -1)

    def _notes(self, history: History, first: tf.Tensor) -> tf.Tensor:
        later = tf.scan(
            lambda note, row: tf.where(row[1][:, None], 0.0, self._next_note(note, row[0])),
            (history.action, history.done),
            first,
        )
        return tf.concat([first[None], later[:-1]], 0)
