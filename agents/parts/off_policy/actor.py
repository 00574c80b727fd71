"""A policy that carries a copy of its critic, so that every snapshot and export of it can give a value."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from seed_rl_lite.networks.weight_copy import using

from ...extend import History, Observation, TowerPolicy
from .scale import Scale


class Actor(TowerPolicy):
    """A policy whose `inspect` gives a critic's value of the greedy action, once `carry` has been called.

    Attributes:
        scale: The scale of the values. An agent that learns from rewards sets it.
        copied: The copies of the variables that the value needs, by their paths in the agent.
    """

    scale: Scale
    _value: Callable[[History, tf.Tensor], tf.Tensor] | None = None

    def carry(self, variables: Mapping[str, Any], value: Callable[[History, tf.Tensor], tf.Tensor]) -> None:
        """Adds copies of a critic's variables to the policy's weights.

        Args:
            variables: The variables that `value` reads, by their paths in the agent. The policy's own are left out.
            value: A function from a row [1, B, ...] and pre-squash samples [1, B, A] to their values, [B].
        """
        own = set(map(id, self.weights))
        originals = {name: x for name, x in variables.items() if id(x) not in own}
        self._originals, self._value = originals.values(), value  # As a view, they are not among the policy's weights.
        self.copied = {
            name: keras.Variable(tf.identity(x.value), dtype=x.dtype, trainable=False, autocast=False)
            for name, x in originals.items()
        }

    def copy_critic(self) -> None:
        """Brings the copies up to date. Call it at the end of each update."""
        for copy, original in zip(self.copied.values(), self._originals, strict=True):
            copy.assign(original.value)

    def inspect(self, observation: Observation, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Adds the `value` [B] of the greedy action to what the policy reports, unless it needs `--critic_keys`."""
        outputs = super().inspect(observation, state)
        if self._value is None or self.critic_keys:
            return outputs
        draws, zeros = self.distribution.greedy(self.step(observation, state).parameters), tf.zeros(tf.shape(state)[:1])
        reward = zeros if observation.reward is None else observation.reward
        row = tf.nest.map_structure(
            lambda x: x[None], History(list(observation.leaves), reward, zeros > 0, draws, state, {})
        )
        # An inner scope hides the export's, so it must pass on the policy's own weights too.
        with using([*self.weights, *self._originals], [x.value for x in (*self.weights, *self.copied.values())]):
            return outputs | {"value": self._value(row, row.action)}
