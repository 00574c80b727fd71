"""The critics of continuous actions that SAC, DDPG and TDM use, with their target networks and their optimizer."""

from typing import Any

import keras
import tensorflow as tf

from seed_rl_lite.learner.add_ons import AddOns
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.encoders import Encoder, dense

from ...extend import Descent, History, Loss, Part, Report, Setup, TowerPolicy, Unroll, WeightCopy, trainable
from ..regression import squared
from .config import CriticConfig
from .scale import Scale, multiply

_CUSTOM_HIDDEN = 256  # The user's encoder does not see the action, so a layer after it must combine the two.


def critic_loss(values: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns half the weighted mean squared TD error, summed over the critics.

    Args:
        values: Each critic's Q values, [critics, B].
        targets: The targets, [1, B].
        weights: The importance weights of prioritised replay, [1, B].

    Returns:
        A scalar.
    """
    return tf.reduce_sum(tf.reduce_mean(weights * squared(values - targets), -1))


class Critics(Part):
    """Holds `count` Q networks with `size` outputs each, their target networks, and their optimizer.

    If they share an encoder with the actor, only the critics train it, because the actor could raise Q just by changing
    the encoder. The add-ons' losses go to whichever optimizer trains the actor's encoder.
    """

    def __init__(
        self, config: CriticConfig, setup: Setup, policy: TowerPolicy, add_ons: AddOns, count: int, size: int = 1
    ) -> None:
        self._policy, self._shares = policy, isinstance(setup.encoder, keras.Layer)
        self.encoders = [Encoder(setup.spaces, config, setup.encoder, is_critic=True) for _ in range(count)]
        mixes = setup.encoder is not None or not config.mlp_sizes
        self.heads = [
            [*[dense(_CUSTOM_HIDDEN, config.activation) for _ in range(mixes)], dense(size, gain=1.0)]
            for _ in range(count)
        ]
        self.values(policy.blank_history(), policy.blank_history().action)
        networks = {"encoders": self.encoders, "heads": self.heads}
        self.target = WeightCopy(trainable(networks))
        self.descent = Descent(config, networks, add_ons if self._shares else None)

    def actor_descent(self, config: CriticConfig, add_ons: AddOns, **others: Part) -> Descent:
        """Returns the optimizer of the actor and of any `others`. It leaves out an encoder that the critics share."""
        parts = {"policy": trainable(self._policy, excluding=self.encoders), **others}
        return Descent(config, parts, None if self._shares else add_ons)

    def first(self) -> dict[str, Any]:
        """Returns the variables of the first critic, by their paths in an agent that holds this part as `critics`."""
        return named({"critics": {"encoders": self.encoders[:1], "heads": self.heads[:1]}})

    def first_value(self, scale: Scale, history: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns the first critic's Q values [B] in the units of the rewards, for the arguments of `values`."""
        return scale.in_reward_units(self.outputs(history, draws, count=1)[0, :, 0])

    def rescale(self, factor: tf.Tensor) -> None:
        """Multiplies the outputs of the critics and of their target networks by the scalar `factor`."""
        last = trainable({"heads": [{len(head) - 1: head[-1]} for head in self.heads]})
        multiply([*last.values(), *(self.target.members()[name] for name in last)], factor)

    def values(self, history: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns each critic's Q values, [critics, B].

        Args:
            history: One row of observations, [1, B, ...].
            draws: The actions, as pre-squash samples, [1, B, A].
        """
        return self.outputs(history, draws)[..., 0]

    def outputs(self, history: History, draws: tf.Tensor, count: int | None = None) -> tf.Tensor:
        """Returns all the outputs of the first `count` critics, [critics, B, size], for the arguments of `values`."""
        inputs = self._policy.preprocessor.transform(history.observation, history.columns)
        context = [
            self._policy.distribution.features(draws[0]),
            *self._policy.context(history.reward[0], history.state[0]),
        ]
        values = []
        for encoder, head in zip(self.encoders[:count], self.heads[:count], strict=True):
            x = encoder.encode(inputs, context)
            for layer in head:
                x = layer(x)
            values.append(x)
        return tf.stack(values)

    def target_value(self, history: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns the minimum over the target critics' Q values, [1, B]. The arguments are those of `values`."""
        with self.target.in_use():
            return tf.reduce_min(self.values(history, draws), 0, keepdims=True)

    def fit(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor, pace: tf.Tensor, scale: Scale) -> Report:
        """Takes one gradient step on `critic_loss`.

        Args:
            step: The transitions, [1, B, ...].
            targets: Their targets, [1, B].
            weights: The importance weights of prioritised replay, [1, B].
            pace: The factor on the learning rate, a scalar.
            scale: The scale of the targets, with which `Q/value` is logged in the units of the rewards.

        Returns:
            A report whose feedback is each transition's absolute TD error, averaged over the critics, [B].
        """
        logs, errors = self.descent.step(self._loss, step, targets, weights, pace=pace)
        return Report(logs | {"Q/value": scale.in_reward_units(logs["Q/value"])}, errors)

    def features(self, step: Unroll) -> tf.Tensor | None:
        """Returns the features [1, B, F] for the add-ons' losses, or None unless the critics train the encoder."""
        return self._policy.features(step.now) if self._shares else None

    def _loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        values = self.values(step.now, step.actions)
        loss, errors = critic_loss(values, targets, weights), tf.reduce_mean(tf.abs(values - targets), 0)
        return Loss(loss, {"losses/Q": loss, "Q/value": tf.reduce_mean(values)}, self.features(step), feedback=errors)
