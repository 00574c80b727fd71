"""What acts, whatever its architecture. `Policy.act` is the one function that inference and exports compile."""

import abc
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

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

MASKED = -1e9  # Its probability is exactly 0, yet differences and products of it stay finite.


class Observation(NamedTuple):
    leaves: Sequence[tf.Tensor]  # [B, ...] each, as the environment gives them
    reward: tf.Tensor | None  # [B], which came with them; None unless the policy `reads_reward`


class History(NamedTuple):
    """T rows of B environments. Axis 1 is the batch in every field."""

    observation: list[tf.Tensor]  # [T, B, ...] for each leaf
    reward: tf.Tensor  # [T, B], which led to the observation
    done: tf.Tensor  # [T, B], the observation is its episode's last
    action: tf.Tensor  # [T, B, draw_size], drawn in answer to it
    state: tf.Tensor  # [1, B, S], before row 0
    columns: dict[str, tf.Tensor]  # [T, B, ...] for each that was declared

    def rows(self, start: int | None, end: int | None) -> "History":
        """Some rows. The state stays that of row 0."""
        return tf.nest.map_structure(lambda x: x[start:end], self)._replace(state=self.state)


class Noise(NamedTuple):
    """All that is random in an action. `Policy.noise` makes it."""

    values: tf.Tensor  # [B, noise_size]
    at_random: tf.Tensor | None  # [B]: ignore all of the policy but its mask


class Decision(NamedTuple):
    parameters: tf.Tensor  # [B, param_size], of the policy's distribution
    features: tf.Tensor  # [B, F], from which they were computed
    state: tf.Tensor  # [B, S]
    columns: Mapping[str, tf.Tensor] = MappingProxyType({})  # [B, ...] each, for `FromPolicy` to name


class Acted(NamedTuple):
    action: list[tf.Tensor]  # [B, ...] for each leaf, as the environment takes it
    columns: dict[str, tf.Tensor]  # [B, ...]: `draw`, `parameters`, `features` and the policy's own
    state: tf.Tensor  # [B, S]


class Signature(NamedTuple):
    """One more function for the export, from inputs by name to outputs by name."""

    function: Callable[[Mapping[str, tf.Tensor]], dict[str, tf.Tensor]]
    inputs: Sequence[tf.TensorSpec]


class Policy(Part, abc.ABC):
    """A subclass gives `step`. Its weights are Keras's variables, and its state is one vector that starts at 0."""

    state_size = 0
    reads_reward = False
    sampling_epsilon = 0.0  # How often an export's `sample` signature explores at random.
    column_shapes: dict[str, tuple[int, ...]]  # Of one row of `Acted.columns`; known after `build`.

    def __init__(self, spaces: Spaces, distribution: ParametricDistribution) -> None:
        self.spaces, self.distribution = spaces, distribution

    @property
    def has_memory(self) -> bool:
        """Whether its state depends on earlier steps, so that training needs whole unrolls and their stored state."""
        return self.state_size > 0

    @abc.abstractmethod
    def step(self, observation: Observation, state: tf.Tensor) -> Decision:
        """One row of B environments, where B may be unknown. It changes no variable and draws nothing."""

    def choose(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """The draw that the policy makes while training."""
        return self.distribution.perturb(parameters, noise)

    def remember(self, state: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Completes the state from `step` with the action that was taken."""
        return state

    def observe(self, observation: Sequence[tf.Tensor], real: tf.Tensor) -> None:
        """Moves the normalisers, if there are any, by leaves [T, B, ...]."""

    def is_blind(self) -> tf.Tensor:
        """Whether it has a normaliser that has yet to see data."""
        return tf.constant(False)

    def prepared(self, history: History) -> History:
        """A batch as its update gets it. It may gain columns with what each pass would otherwise compute again."""
        return history

    def inspect(self, observation: Observation, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """What the export's `inspect` signature gives, [B, ...] each."""
        parameters = self.masked(self.step(observation, state).parameters, observation.leaves)
        leaves, greedy = self.spaces.action_leaves, self.distribution.to_action(self.distribution.greedy(parameters))
        outputs: dict[str, tf.Tensor] = {}
        for leaf, piece in zip(leaves, tf.split(parameters, [_param_size(x) for x in leaves], -1), strict=True):
            described = get_parametric_distribution_for_action_space(leaf.space).describe(piece)
            described |= {"mean": tf.cast(leaf.pick(greedy), tf.float32)} if "std" in described else {}
            outputs |= {leaf.name(kind): x for kind, x in described.items()}
        return outputs

    def typical_range(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Between which one leaf of the observations mostly lies. Each bound broadcasts to its shape."""
        space = (leaf := self.spaces.observation_leaves[index]).space
        if leaf.choices is not None:
            return np.asarray(space.start), space.start + leaf.choices.reshape(space.shape) - 1
        if not isinstance(space, gym.spaces.Box):
            return np.array(0), np.array(1)
        low, high = float(space.low.min()), float(space.high.max())
        low = low if low > -NO_BOUND else min(high, 1.0) - 2
        return np.array(low), np.array(high if high < NO_BOUND else low + 2)

    def signatures(self) -> Mapping[str, Signature]:
        """What the export offers beside acting and `inspect`."""
        return {}

    def act(
        self, weights: Sequence[tf.Tensor], observation: Observation, state: tf.Tensor, noise: Noise | None
    ) -> Acted:
        """A pure function of its arguments, in plain operations. Without noise it is greedy."""
        with using(self.weights, weights):
            decision = self.step(observation, state)
            parameters = self.masked(decision.parameters, observation.leaves)
            draws = self.distribution.greedy(parameters) if noise is None else self._drawn(parameters, noise)
            state = self.remember(decision.state, draws)
        action = self.distribution.to_action(draws)
        columns = {**decision.columns, "draw": draws, "parameters": parameters, "features": decision.features}
        return Acted([leaf.pick(action) for leaf in self.spaces.action_leaves], columns, state)

    def noise(self, uniform: tf.Tensor, at_random: tf.Tensor | None = None) -> Noise:
        """From `uniform` [B, noise_size]. It is apart from `act`, which exports compile without it."""
        values = self.distribution.standardize(uniform)
        if at_random is not None:
            values = tf.where(at_random[:, None], self.distribution.spread(uniform), values)
        return Noise(values, at_random)

    def masked(self, parameters: tf.Tensor, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        """Applies the observation's action mask, if it has one."""
        if not self.spaces.mask_leaves:
            return parameters
        leaves = self.spaces.observation_leaves
        masks = [
            tf.reshape(tf.cast(observation[i], tf.float32), [-1, int(np.prod(leaves[i].space.shape))])
            for i in self.spaces.mask_leaves
        ]
        entries = iter(tf.split(tf.concat(masks, -1), [part.size for part in self.spaces.mask_parts], -1))
        flat = tf.reshape(parameters, [-1, self.distribution.param_size])
        pieces = tf.split(flat, [_param_size(leaf) for leaf in self.spaces.action_leaves], -1)
        for index, leaf in enumerate(self.spaces.action_leaves):
            if leaf.choices is not None:
                choices = [tf.not_equal(x, 0) for x in tf.split(next(entries), leaf.choices.tolist(), -1)]
                # A final observation may allow nothing. Its action is ignored, but its distribution must exist.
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
        """Creates the weights by acting on a row of zeros. Extend it for layers that acting does not use."""
        decision = self.step(*self.blank_inputs())
        self.column_shapes = {name: tuple(x.shape[1:]) for name, x in decision.columns.items()} | {
            "draw": (self.distribution.draw_size,),
            "parameters": tuple(decision.parameters.shape[1:]),
            "features": tuple(decision.features.shape[1:]),
        }
        require(
            self.column_shapes["parameters"] == (self.distribution.param_size,),
            f"{type(self).__name__} gives parameters of shape {self.column_shapes['parameters']}, but the "
            f"distribution over its actions takes {self.distribution.param_size}",
        )
        for name, weight in named(self).items():
            require(isinstance(weight, keras.Variable), f"policy/{name} must be a keras.Variable, as exports need")
        # A tf.function keeps the weights that it first saw, which were the live ones just now.
        act = tf.function(lambda weights: self.act(weights, *self.blank_inputs(), None), autograph=False)
        traced = act.get_concrete_function([tf.TensorSpec(weight.shape, weight.dtype) for weight in self.weights])
        require(
            not traced.variables,
            "the policy reads variables that target networks and exports could not replace: take @tf.function off "
            "its layers, which are compiled anyway, and make their variables with add_weight",
        )

    def blank_inputs(self) -> tuple[Observation, tf.Tensor]:
        leaves = [tf.zeros([1, *leaf.space.shape], leaf.space.dtype) for leaf in self.spaces.observation_leaves]
        return Observation(leaves, tf.zeros([1]) if self.reads_reward else None), tf.zeros([1, self.state_size])

    def _drawn(self, parameters: tf.Tensor, noise: Noise) -> tf.Tensor:
        chosen = self.choose(parameters, noise.values)
        if noise.at_random is None:
            return chosen
        neutral = neutral_parameters(self.distribution, std=1.0)
        random = self.distribution.perturb(tf.where(tf.abs(parameters) >= -MASKED, parameters, neutral), noise.values)
        return tf.where(noise.at_random[:, None], random, chosen)


def _param_size(leaf: Leaf) -> int:
    return get_parametric_distribution_for_action_space(leaf.space).param_size
