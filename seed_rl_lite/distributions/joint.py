"""The distribution over a Dict or Tuple."""

from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution


class Joint(ParametricDistribution):
    """A product of independent distributions, whose parameters and samples are concatenated in the space's order."""

    def __init__(self, space: gym.spaces.Dict | gym.spaces.Tuple, parts: list[ParametricDistribution]) -> None:
        self.space = space
        self._parts = parts
        self._keys = list(space.spaces if isinstance(space, gym.spaces.Dict) else range(len(parts)))
        self.param_size = sum(part.param_size for part in parts)
        self.draw_size = sum(part.draw_size for part in parts)
        self.noise_size = sum(part.noise_size for part in parts)
        self.feature_size = sum(part.feature_size for part in parts)
        self.log_volume = sum(part.log_volume for part in parts)

    def standardize(self, noise: tf.Tensor) -> tf.Tensor:
        return tf.concat([d.standardize(n) for d, n in self._split(noise=[noise])], -1)

    def spread(self, noise: tf.Tensor) -> tf.Tensor:
        return tf.concat([d.spread(n) for d, n in self._split(noise=[noise])], -1)

    def perturb(self, parameters: tf.Tensor, standard_noise: tf.Tensor) -> tf.Tensor:
        return tf.concat([d.perturb(p, n) for d, p, n in self._split(param=[parameters], noise=[standard_noise])], -1)

    def greedy(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.concat([d.greedy(p) for d, p in self._split(param=[parameters])], -1)

    def draw_log_prob(self, parameters: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        return sum(d.draw_log_prob(p, x) for d, p, x in self._split(param=[parameters], draw=[draws]))

    def draw_entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        return sum(d.draw_entropy(p) for d, p in self._split(param=[parameters]))

    def kl(self, parameters: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return sum(d.kl(p, q) for d, p, q in self._split(param=[parameters, other]))

    def to_action(self, draws: tf.Tensor) -> Any:
        return self._nested(d.to_action(x) for d, x in self._split(draw=[draws]))

    def to_portable_action(self, draws: tf.Tensor) -> Any:
        return self._nested(d.to_portable_action(x) for d, x in self._split(draw=[draws]))

    def from_action(self, actions: Any) -> tf.Tensor:
        return tf.concat([d.from_action(actions[key]) for d, key in zip(self._parts, self._keys, strict=True)], -1)

    def action_log_prob(self, parameters: tf.Tensor, actions: Any) -> tf.Tensor:
        pieces = zip(self._split(param=[parameters]), self._keys, strict=True)
        return sum(d.action_log_prob(p, actions[key]) for (d, p), key in pieces)

    def features(self, draws: tf.Tensor) -> tf.Tensor:
        return tf.concat([d.features(x) for d, x in self._split(draw=[draws])], -1)

    def roles(self) -> np.ndarray:
        return np.concatenate([part.roles() for part in self._parts])

    def _split(self, **tensors: list[tf.Tensor]) -> Iterator[tuple[Any, ...]]:
        """Pairs each part with its slice of every tensor. Tensors passed as `param` are split by `param_size`, etc."""
        pieces = [
            tf.split(tensor, [getattr(part, f"{kind}_size") for part in self._parts], -1)
            for kind, group in tensors.items()
            for tensor in group
        ]
        return zip(self._parts, *pieces, strict=True)

    def _nested(self, values: Iterable[Any]) -> Any:
        if isinstance(self.space, gym.spaces.Dict):
            return dict(zip(self._keys, values, strict=True))
        return tuple(values)
