"""The interface of all policies. `Policy.act` is the one function that both inference and exports compile."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.envs.spaces import Leaf, Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.named_state import Part, named
from seed_rl_lite.networks.heads import neutral_parameters
from seed_rl_lite.networks.weight_copy import using
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

MASKED = -1e9  # The logit of a forbidden action. Its probability is exactly 0, yet arithmetic on it stays finite.


class Observation(NamedTuple):
    """Holds the policy's input for one step of B environments.

    Attributes:
        leaves: One tensor [B, ...] for each leaf of the observation space, as the environment returned it.
        reward: [B], the reward that came with the observation. It is None unless the policy sets `reads_reward`.
    """

    leaves: Sequence[tf.Tensor]
    reward: tf.Tensor | None


class History(NamedTuple):
    """Holds T consecutive rows from each of B environments. Axis 1 is the batch in every field.

    Attributes:
        observation: One tensor [T, B, ...] for each leaf of the observation space.
        reward: [T, B], the reward that came with the observation.
        done: [T, B], true where the observation is the last of its episode, by termination or truncation.
        action: [T, B, draw_size], the pre-squash sample of the action that was chosen for the observation.
        state: [1, B, S], the recurrent state before row 0.
        columns: One tensor [T, B, ...] for each declared column, by name.
    """

    observation: list[tf.Tensor]
    reward: tf.Tensor
    done: tf.Tensor
    action: tf.Tensor
    state: tf.Tensor
    columns: dict[str, tf.Tensor]

    def rows(self, start: int | None, end: int | None) -> "History":
        """Returns the rows `start:end`. The `state` is not advanced: it remains the state before the original row 0."""
        return tf.nest.map_structure(lambda x: x[start:end], self)._replace(state=self.state)


class Noise(NamedTuple):
    """Holds all the randomness of one action in each of B environments. `Policy.noise` creates it.

    Attributes:
        values: [B, noise_size], the noise for the distribution's `perturb`.
        at_random: [B], true where the action is random and only obeys the action mask. None means nowhere.
    """

    values: tf.Tensor
    at_random: tf.Tensor | None


class Decision(NamedTuple):
    """Holds the output of `Policy.step` for B environments.

    Attributes:
        parameters: [B, param_size], the parameters of the policy's distribution.
        features: [B, F], the features from which the parameters were computed.
        state: [B, S], the next recurrent state.
        columns: Further outputs [B, ...] by name, which a `FromPolicy` column can store.
    """

    parameters: tf.Tensor
    features: tf.Tensor
    state: tf.Tensor
    columns: Mapping[str, tf.Tensor] = MappingProxyType({})


class Acted(NamedTuple):
    """Holds the output of `Policy.act` for B environments.

    Attributes:
        action: One tensor [B, ...] for each leaf of the action space, in the form that the environment takes.
        columns: The tensors [B, ...] that can be stored: `draw`, `parameters`, `features` and the policy's own.
        state: [B, S], the next recurrent state.
    """

    action: list[tf.Tensor]
    columns: dict[str, tf.Tensor]
    state: tf.Tensor


class Signature(NamedTuple):
    """Describes an additional function of an export, which maps named inputs to named outputs."""

    function: Callable[[Mapping[str, tf.Tensor]], dict[str, tf.Tensor]]
    inputs: Sequence[tf.TensorSpec]


class Policy(Part, abc.ABC):
    """The base class of policies, which map an observation and a recurrent state to an action.

    A subclass implements `step`. Its weights must be Keras variables, and its recurrent state is one vector that is
    zero at the start of each episode.

    Attributes:
        spaces: The environment's observation and action spaces.
        distribution: The family of action distributions, whose parameters `step` computes.
        state_size: The size S of the recurrent state.
        reads_reward: Whether `step` needs `Observation.reward`.
        sampling_epsilon: The probability that an export's `sample` signature takes a random action.
        critic_keys: The keys of the observation on which no action depends. An export does not take them.
        column_shapes: The shape of each of `Acted.columns` without the batch axis. `build` sets it.
    """

    state_size = 0
    reads_reward = False
    sampling_epsilon = 0.0
    critic_keys: tuple[str, ...] = ()
    column_shapes: dict[str, tuple[int, ...]]

    def __init__(self, spaces: Spaces, distribution: ParametricDistribution) -> None:
        self.spaces, self.distribution = spaces, distribution

    @property
    def has_memory(self) -> bool:
        """Returns whether the state depends on earlier steps, so that replay must store it and sample sequences."""
        return self.state_size > 0

    @abc.abstractmethod
    def step(self, observation: Observation, state: tf.Tensor) -> Decision:
        """Runs the network for one step. It must not change a variable or use randomness.

        Args:
            observation: The observations of B environments. B may be unknown when the method is traced.
            state: [B, S], the recurrent state.

        Returns:
            A `Decision` with the distribution's parameters, the features and the next state.
        """

    def choose(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Selects the actions during training. By default it samples them from the distribution.

        Args:
            parameters: [B, param_size], the distribution's parameters, with the action mask applied.
            noise: [B, noise_size], standard noise, as the distribution's `standardize` returns it.

        Returns:
            [B, draw_size], the pre-squash samples.
        """
        return self.distribution.perturb(parameters, noise)

    def remember(self, state: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Returns the `state` [B, S] from `step`, updated with the chosen pre-squash samples `draws` [B, draw_size]."""
        return state

    def observe(self, observation: Sequence[tf.Tensor], real: tf.Tensor) -> None:
        """Updates the normalisers, if the policy has any.

        Args:
            observation: One tensor [T, B, ...] for each leaf of the observation space.
            real: [T, B], the mask that is false on padding.
        """

    def observe_rewards(self, rewards: tf.Tensor, real: tf.Tensor) -> None:
        """Sees the environment's `rewards` [T, B] and the mask `real` after each update, to scale the last reward."""

    def is_blind(self) -> tf.Tensor:
        """Returns a boolean scalar that is true if one of the normalisers has not yet seen any data."""
        return tf.constant(False)

    def limited(self, change: Callable[[], dict[str, tf.Tensor]], logs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Calls `change`, which follows an update and may change the weights, and returns `logs` with its own added.

        A policy whose update had a KL bound keeps only as much of the change as that bound allows.
        """
        return logs | change()

    def prepared(self, history: History) -> History:
        """Returns `history` for an update. An override may add columns to cache what each epoch would recompute."""
        return history

    def inspect(self, observation: Observation, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Computes the outputs of the export's `inspect` signature.

        Args:
            observation: The observations of B environments.
            state: [B, S], the recurrent state.

        Returns:
            Tensors [B, ...] by name. By default they are the `probabilities`, or the `mean` and `std`, of each leaf of
                the action space.
        """
        parameters = self.masked(self.step(observation, state).parameters, observation.leaves)
        leaves, greedy = self.spaces.action_leaves, self.distribution.to_action(self.distribution.greedy(parameters))
        outputs: dict[str, tf.Tensor] = {}
        for leaf, piece in zip(leaves, tf.split(parameters, [_param_size(x) for x in leaves], -1), strict=True):
            described = get_parametric_distribution_for_action_space(leaf.space).describe(piece)
            described |= {"mean": tf.cast(leaf.pick(greedy), tf.float32)} if "std" in described else {}
            outputs |= {leaf.name(kind): x for kind, x in described.items()}
        return outputs

    def typical_range(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the usual lower and upper bound of observation leaf `index`. Both broadcast to the leaf's shape."""
        space = (leaf := self.spaces.observation_leaves[index]).space
        if leaf.choices is not None:
            return np.asarray(space.start), space.start + leaf.choices.reshape(space.shape) - 1
        if not isinstance(space, gym.spaces.Box):
            return np.array(0), np.array(1)
        low, high = float(space.low.min()), float(space.high.max())
        low = low if low > -NO_BOUND else min(high, 1.0) - 2
        return np.array(low), np.array(high if high < NO_BOUND else low + 2)

    def needs_float64(self, weights: Iterable[Any]) -> bool:
        """Returns whether, with these values for `self.weights`, rounding an observation to float32 would spoil it."""
        return False

    def signatures(self) -> Mapping[str, Signature]:
        """Returns the functions that the export offers in addition to acting and `inspect`, by name."""
        return {}

    def act(
        self, weights: Sequence[tf.Tensor], observation: Observation, state: tf.Tensor, noise: Noise | None
    ) -> Acted:
        """Computes the actions of B environments, as a pure function that uses only standard operations.

        Args:
            weights: The values to use for the variables in `self.weights`, in the same order.
            observation: The observations of B environments.
            state: [B, S], the recurrent state.
            noise: The result of `self.noise`, or None to act greedily.

        Returns:
            An `Acted` with the actions, the columns and the next state.
        """
        with using(self.weights, weights):
            decision = self.step(observation, state)
            parameters = self.masked(decision.parameters, observation.leaves)
            draws = self.distribution.greedy(parameters) if noise is None else self._sampled(parameters, noise)
            state = self.remember(decision.state, draws)
        action = self.distribution.to_action(draws)
        columns = {**decision.columns, "draw": draws, "parameters": parameters, "features": decision.features}
        return Acted([leaf.pick(action) for leaf in self.spaces.action_leaves], columns, state)

    def noise(self, uniform: tf.Tensor, at_random: tf.Tensor | None = None) -> Noise:
        """Creates the noise for `act`. This is a separate method so that exports can compile `act` without it.

        Args:
            uniform: [B, noise_size], uniform random numbers between 0 and 1.
            at_random: [B], true for the environments that take a random action, or None if none does.

        Returns:
            The `Noise` to pass to `act`.
        """
        values = self.distribution.standardize(uniform)
        if at_random is not None:
            values = tf.where(at_random[:, None], self.distribution.spread(uniform), values)
        return Noise(values, at_random)

    def masked(self, parameters: tf.Tensor, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns `parameters` [..., param_size] with the action mask applied, if the `observation` leaves have one.

        A mask that allows no choice counts as allowing all. A final observation may have such a mask, and although its
        action is ignored, its distribution must be valid.
        """
        if not self.spaces.mask_leaves:
            return parameters
        leaves = self.spaces.observation_leaves
        masks = [
            tf.reshape(tf.cast(observation[i], tf.float32), [-1, int(np.prod(leaves[i].space.shape))])
            for i in self.spaces.mask_leaves
        ]
        whole, at = tf.concat(masks, -1), self.spaces.mask_entries
        whole = whole if at is None else tf.gather(whole, at.astype(np.int32), axis=1)
        entries = iter(tf.split(whole, [part.size for part in self.spaces.mask_parts], -1))
        flat = tf.reshape(parameters, [-1, self.distribution.param_size])
        pieces = tf.split(flat, [_param_size(leaf) for leaf in self.spaces.action_leaves], -1)
        for index, leaf in enumerate(self.spaces.action_leaves):
            if leaf.choices is not None:
                choices = [tf.not_equal(x, 0) for x in tf.split(next(entries), leaf.choices.tolist(), -1)]
                allowed = tf.concat([mask | ~tf.reduce_any(mask, -1, keepdims=True) for mask in choices], -1)
                pieces[index] = tf.where(allowed, pieces[index], MASKED)
            elif isinstance(leaf.space, gym.spaces.MultiBinary) and self.spaces.entries_per_bit:
                mask = tf.not_equal(next(entries), 0)
                may_be_off, may_be_on = (
                    (mask[:, ::2], mask[:, 1::2]) if self.spaces.entries_per_bit == 2 else (True, mask)
                )
                pieces[index] = tf.where(may_be_on, tf.where(may_be_off, pieces[index], -MASKED), MASKED)
        return tf.reshape(tf.concat(pieces, -1), tf.shape(parameters))

    def build(self) -> None:
        """Creates the weights by acting on an observation of zeros. Extend it for layers that acting does not use."""
        decision = self.step(*self.blank_inputs())
        self.column_shapes = {name: tuple(x.shape[1:]) for name, x in decision.columns.items()} | {
            "draw": (self.distribution.draw_size,),
            "parameters": tuple(decision.parameters.shape[1:]),
            "features": tuple(decision.features.shape[1:]),
        }
        require(
            self.column_shapes["parameters"] == (self.distribution.param_size,),
            f"{type(self).__name__} gives parameters of shape {self.column_shapes['parameters']}, but the "
            f"distribution over its actions takes {self.distribution.param_size}: output that many",
        )
        for name, weight in named(self).items():
            require(isinstance(weight, keras.Variable), f"policy/{name} must be a keras.Variable, as exports need")
        # A layer's own tf.function keeps the variables that it captured above, and would ignore the `weights` of act.
        act = tf.function(lambda weights: self.act(weights, *self.blank_inputs(), None), autograph=False)
        traced = act.get_concrete_function([tf.TensorSpec(weight.shape, weight.dtype) for weight in self.weights])
        require(
            not traced.variables,
            "the policy reads variables that target networks and exports could not replace: take @tf.function off "
            "its layers, which are compiled anyway, and make their variables with add_weight",
        )

    def blank_inputs(self) -> tuple[Observation, tf.Tensor]:
        """Returns an observation and a state of zeros, with a batch size of 1."""
        leaves = [tf.zeros([1, *leaf.space.shape], leaf.space.dtype) for leaf in self.spaces.observation_leaves]
        return Observation(leaves, tf.zeros([1]) if self.reads_reward else None), tf.zeros([1, self.state_size])

    def _sampled(self, parameters: tf.Tensor, noise: Noise) -> tf.Tensor:
        chosen = self.choose(parameters, noise.values)
        if noise.at_random is None:
            return chosen
        neutral = neutral_parameters(self.distribution, std=1.0)
        random = self.distribution.perturb(tf.where(tf.abs(parameters) >= -MASKED, parameters, neutral), noise.values)
        return tf.where(noise.at_random[:, None], random, chosen)


def in_float32(leaves: Iterable[tf.Tensor]) -> list[tf.Tensor]:
    """Rounds the float64 tensors among `leaves` to float32, so that `Policy.act` does no float64 arithmetic."""
    return [tf.cast(x, tf.float32) if x.dtype == tf.float64 else x for x in leaves]


def _param_size(leaf: Leaf) -> int:
    return get_parametric_distribution_for_action_space(leaf.space).param_size
