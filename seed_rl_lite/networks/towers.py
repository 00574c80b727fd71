"""The usual architecture: preprocessing, an encoder, a recurrent core, and a head."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig, asks_for_memory
from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.envs.critic_keys import critic_leaves
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.networks.cores import Core
from seed_rl_lite.networks.encoders import CustomEncoder, Encoder
from seed_rl_lite.networks.normaliser import Normaliser
from seed_rl_lite.networks.policy import Decision, History, Observation, Policy
from seed_rl_lite.networks.preprocessing import Preprocessor
from seed_rl_lite.networks.reward_size import RewardSize
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space


class TowerPolicy(Policy):
    """A policy that is built from the network flags: preprocessing, an encoder, a recurrent core and a head.

    An encoder with its core is a tower. A subclass sets `head`, which reads the features of the first tower. Only
    the other towers read the leaves of `--critic_keys`.

    The recurrent state is one vector: the state of each core, followed by the *note*. The note holds the last action
    and the time step, if the flags make them inputs.

    Args:
        config: The run's settings.
        spaces: The environment's observation and action spaces.
        encoder: The user's encoder, or None for the default one.
        distribution: The family of action distributions, or None for the action space's default.
        towers: The number of towers, such as 2 for a separate value network.
        core: A function that creates each tower's core from the config.

    Attributes:
        head: A layer that maps features [N, F] to the distribution's parameters [N, param_size].
    """

    head: Callable[[tf.Tensor], tf.Tensor]

    def __init__(
        self,
        config: RuntimeConfig,
        spaces: Spaces,
        encoder: CustomEncoder | None,
        distribution: ParametricDistribution | None = None,
        towers: int = 1,
        core: Callable[[Any], Core] = Core,
    ) -> None:
        super().__init__(spaces, distribution or get_parametric_distribution_for_action_space(spaces.action))
        self.config, self.reads_reward = config, config.use_last_reward
        self.critic_keys = config.critic_keys
        self.reward_size = RewardSize() if config.use_last_reward else None
        self.preprocessor = Preprocessor(spaces, config, amplify=encoder is None)
        self.encoders = [Encoder(spaces, config, encoder, is_critic=tower > 0) for tower in range(towers)]
        self.cores = [core(config) for _ in range(towers)]
        self.note_size = config.use_last_action * self.distribution.feature_size + config.use_time_step
        self.state_size = sum(each.state_size for each in self.cores) + self.note_size

    @property
    def has_memory(self) -> bool:
        return asks_for_memory(self.config) or any(core.state_size for core in self.cores)

    def step(self, observation: Observation, state: tf.Tensor) -> Decision:
        """Implements `Policy.step`. Without a core only the first tower runs, as the others have no state to update."""
        *states, note = self._split(state)
        inputs, context = self.preprocessor.transform(observation.leaves), self.context(observation.reward, note)
        outputs = []
        for tower in range(len(self.cores) if self.config.core != "none" else 1):
            output, states[tower] = self.cores[tower].step(self.encoders[tower].encode(inputs, context), states[tower])
            outputs.append(output)
        return Decision(self.head(outputs[0]), outputs[0], tf.concat([*states, note], -1))

    def step_features(self, observation: Observation, state: tf.Tensor, tower: int) -> tf.Tensor:
        """Returns the features [B, F] of one tower for a single step, given the `state` [B, S]."""
        *states, note = self._split(state)
        inputs, context = self.preprocessor.transform(observation.leaves), self.context(observation.reward, note)
        return self.cores[tower].step(self.encoders[tower].encode(inputs, context), states[tower])[0]

    def remember(self, state: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        if not self.note_size:
            return state
        *states, note = self._split(state)
        return tf.concat([*states, self.next_note(note, draws)], -1)

    def observe(self, observation: Sequence[tf.Tensor], real: tf.Tensor) -> None:
        self.preprocessor.observe(observation, real)

    def observe_rewards(self, rewards: tf.Tensor, real: tf.Tensor) -> None:
        if self.reward_size is not None:
            self.reward_size.observe(rewards, real)

    def prepared(self, history: History) -> History:
        return history._replace(columns=history.columns | self.preprocessor.encoded(history))

    def typical_range(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        moments, space = self.preprocessor.moments[index], self.spaces.observation_leaves[index].space
        if not isinstance(moments, Normaliser) or space.dtype.kind != "f" or len(space.shape) > 1:
            return super().typical_range(index)
        (mean, std), most = moments.raw_moments(), float(np.finfo(space.dtype).max) / 2
        return np.clip(mean - 2 * std, -most, most), np.clip(mean + 2 * std, -most, most)

    def needs_float64(self, weights: Iterable[Any]) -> bool:
        flags = self._float64_flags
        return bool(flags) and any(value for place, value in enumerate(weights) if place in flags)

    @functools.cached_property
    def _float64_flags(self) -> set[int]:
        """Returns the places in `weights` of the variables that say whether a normaliser needs float64."""
        normalisers = [x for x in self.preprocessor.statistics if isinstance(x, Normaliser)]
        unread = [self.preprocessor.moments[index] for index in critic_leaves(self.spaces, self.critic_keys)]
        flags = {id(x.needs_float64) for x in normalisers if x.gain.dtype == "float64" and x not in unread}
        return {place for place, weight in enumerate(self.weights) if id(weight) in flags}

    def is_blind(self) -> tf.Tensor:
        return tf.reduce_any([x.count.value <= 0 for x in self.preprocessor.statistics] or False)

    def features(self, history: History, tower: int = 0) -> tf.Tensor:
        """Returns one tower's features [T, B, F] for a whole history. Each row equals what `step` computes."""
        return self._unroll(history, tower)[0]

    def parameters(self, history: History) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs the first tower and the head over whole unrolls.

        Args:
            history: T rows from each of B environments, with the recurrent state before them.

        Returns:
            The distribution's parameters [T, B, param_size], with the action mask applied, and the features [T, B, F].
        """
        features = self.features(history)
        parameters = self.head(tf.reshape(features, [-1, features.shape[-1]]))
        return self.masked(tf.reshape(parameters, [*features.shape[:-1], -1]), history.observation), features

    def burnt_in(self, history: History, rows: int) -> History:
        """Uses the first rows of a history as burn-in: they only advance the recurrent state, and get no gradient.

        Args:
            history: T rows from each of B environments.
            rows: The number of burn-in rows.

        Returns:
            The remaining T - `rows` rows, with the recurrent state that the burn-in reached.
        """
        if not rows:
            return history
        unrolled = [self._unroll(history.rows(0, rows), tower) for tower in range(len(self.cores))]
        state = tf.concat([*(state for _, state, _ in unrolled), unrolled[0][2]], -1)
        return history.rows(rows, None)._replace(state=tf.stop_gradient(state)[None])

    def context(self, reward: tf.Tensor, note: tf.Tensor) -> list[tf.Tensor]:
        """Returns the optional inputs [N, C] that the flags ask for: the last action, time step and last reward.

        Logarithms keep rewards and time steps of any size near 1. They are written as log(1 + x) because ONNX has no
        log1p.
        """
        context = [note[:, : self.distribution.feature_size]] if self.config.use_last_action else []
        if self.config.use_time_step:
            context.append(tf.math.log(1 + note[:, -1:]) / 2)
        if self.reward_size is not None:  # Until the size of the rewards is known, only their sign counts.
            size = tf.where(self.reward_size.amount.value > 0, tf.abs(reward) / self.reward_size.value, 1.0)
            context.append((tf.sign(reward) * tf.math.log(1 + size))[:, None])
        return context

    def next_note(self, note: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Returns the note [B, note_size] that follows the action whose pre-squash sample is `draws`."""
        parts = [self.distribution.features(draws)] if self.config.use_last_action else []
        return tf.concat([*parts, note[:, -1:] + 1] if self.config.use_time_step else parts, -1)

    def blank_history(self) -> History:
        """Returns a history with one row of zeros, for creating weights."""
        observation, state = self.blank_inputs()
        leaves, action = [x[None] for x in observation.leaves], tf.zeros([1, 1, self.distribution.draw_size])
        return History(leaves, tf.zeros([1, 1]), tf.zeros([1, 1], tf.bool), action, state[None], {})

    def _unroll(self, history: History, tower: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the features [T, B, F], and the core's state and the note after the last row."""
        *states, note = self._split(history.state[0])
        steps, batch = history.done.shape
        notes = self._notes(history, note) if self.note_size else tf.zeros([steps + 1, batch, 0])
        context = self.context(
            tf.reshape(history.reward, [-1]), tf.reshape(notes[:-1], [steps * batch, self.note_size])
        )
        encoded = self.encoders[tower].encode(
            self.preprocessor.transform(history.observation, history.columns), context
        )
        features, state = self.cores[tower].unroll(tf.reshape(encoded, [steps, batch, -1]), history.done, states[tower])
        return features, state, notes[-1]

    def _split(self, state: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(state, [*(core.state_size for core in self.cores), self.note_size], -1)

    def _notes(self, history: History, first: tf.Tensor) -> tf.Tensor:
        """Returns the note before each row and after the last one, [T + 1, B, note_size]."""
        later = tf.scan(
            lambda note, row: tf.where(row[1][:, None], 0.0, self.next_note(note, row[0])),
            (history.action, history.done),
            first,
        )
        return tf.concat([first[None], later], 0)
