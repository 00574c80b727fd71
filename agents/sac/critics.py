"""SAC's default critics, which follow CrossQ (Bhatt et al., 2024) and XQC (Palenicek et al., 2025)."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.networks.encoders import Encoder

from ..extend import History, Loss, Part, Report, Setup, Unroll, trainable
from ..parts.off_policy.categorical import categorical_loss
from ..parts.off_policy.config import CriticConfig
from ..parts.off_policy.critics import CUSTOM_HIDDEN, Backup, Critics
from ..parts.off_policy.scale import Scale, multiply
from ..parts.off_policy.transitions import Steps
from .batch_norm import BatchNormLayer, unit_dense
from .support import ATOMS, Support

_REACH = "heads/0/0/support/log_reach"  # Its name in the target networks, which is its path in the first head.


class CategoricalHead(Part):
    """Maps features [N, F] to the logits of a distribution of returns, and those to its mean."""

    def __init__(self, sizes: tuple[int, ...], support: Support) -> None:
        self.hidden, self.last = [BatchNormLayer(size) for size in sizes], unit_dense(len(ATOMS))
        self.bias = keras.Variable(-2 * np.log(np.maximum(np.abs(ATOMS), 1)))  # The tails start out improbable.
        self.support = support

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Returns the Q values [N, 1], with the running statistics."""
        for layer in self.hidden:
            x = layer(x)
        return self.support.mean(tf.nn.softmax(self.last(x) + self.bias))[:, None]

    def on_batch(self, x: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the logits [N, atoms] with the batch's own statistics, and those of each layer, [2, units]."""
        moments = []
        for layer in self.hidden:
            x, own = layer.on_batch(x)
            moments.append(own)
        return self.last(x) + self.bias, moments


class NormalizedCritics(Critics):
    """Critics with batch normalisation, weights of unit norm, and a categorical distribution of returns.

    The replayed actions and the policy's later ones come from different distributions. Both kinds therefore pass
    through a network as one batch, in the target networks too, so that they are normalised alike.
    """

    @functools.cached_property
    def support(self) -> Support:
        return Support()

    def members(self) -> Mapping[str, object]:
        """Leaves the support to be found in the first head, where an export also holds it."""
        return {name: member for name, member in super().members().items() if name != "support"}

    def learn(
        self, steps: Steps, later_draws: tf.Tensor, backup: Backup, weights: tf.Tensor, pace: tf.Tensor, scale: Scale
    ) -> Report:
        """Takes one gradient step towards the `backup` of the mixture of the target critics' distributions."""
        step, later = steps.learned, (steps.later, later_draws)
        with self.target.in_use():
            probs = tf.reduce_mean(tf.nn.softmax(self._on_batch(step, later)[0][:, 1]), 0, keepdims=True)
            atoms = self.support.values
        returns = tf.transpose(backup(atoms[:, None, None]), [1, 2, 0])  # [1, B, atoms]
        self.support.cover(tf.reduce_sum(probs * returns, -1)[0])
        targets = self.support.project(probs, returns)
        logs, (errors, moments) = self.descent.step(self._categorical_loss, step, later, targets, weights, pace=pace)
        layers = (layer for (head,) in self.heads for layer in head.hidden)
        for layer, of_devices in zip(layers, moments, strict=True):
            layer.observe(tf.reduce_mean(of_devices, -1))
        return Report(logs | {"Q/value": scale.in_reward_units(logs["Q/value"])}, errors)

    def pooled(self, history: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns the mean of the critics' Q values, [1, B]. Their minimum would keep the policy from trying things."""
        return tf.reduce_mean(self.values(history, draws), 0, keepdims=True)

    def rescale(self, factor: tf.Tensor) -> None:
        reaches: list[Any] = [self.support.log_reach, self.target.members()[_REACH]]
        for log_reach in reaches:
            log_reach.assign_add(tf.math.log(factor))
        multiply([self.support.largest_target], factor)

    def _network(self, config: CriticConfig, setup: Setup, size: int) -> tuple[Encoder, list[Any]]:
        """Makes the head from `--mlp_sizes` and one more layer, and leaves the encoder only its CNNs and sets."""
        encoder = Encoder(setup.spaces, dataclasses.replace(config, mlp_sizes=()), setup.encoder, is_critic=True)
        sizes = config.mlp_sizes or (CUSTOM_HIDDEN,)
        return encoder, [CategoricalHead((*sizes, sizes[-1]), self.support)]

    def _followed(self, networks: dict[str, object]) -> dict[str, Any]:
        """Gives the target networks a support of their own, which follows a wider one as slowly as their weights."""
        return trainable(networks) | {_REACH: self.support.log_reach}

    def _on_batch(self, step: Unroll, later: tuple[History, tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the logits [critics, 2, B, atoms] of the steps and the `later` actions, and the moments."""
        logits, moments = [], []
        features = zip(self.encoded(step.now, step.actions), self.encoded(*later), strict=True)
        for (now, after), (head,) in zip(features, self.heads, strict=True):
            both, own = head.on_batch(tf.concat([now, tf.stop_gradient(after)], 0))
            logits.append(tf.reshape(both, [2, -1, len(ATOMS)]))
            moments += own
        return tf.stack(logits), moments

    def _categorical_loss(
        self, step: Unroll, later: tuple[History, tf.Tensor], targets: tf.Tensor, weights: tf.Tensor
    ) -> Loss:
        """Returns the KL from the `targets` [1, B, atoms], summed over the critics.

        Its feedback is the absolute TD errors [B], and each layer's moments, [2, units, 1].
        """
        logits, moments = self._on_batch(step, later)
        loss = tf.reduce_sum(tf.reduce_mean(weights * categorical_loss(logits[:, 0], targets), -1))
        values = self.support.mean(tf.nn.softmax(logits[:, 0]))
        feedback = tf.reduce_mean(tf.abs(values - self.support.mean(targets)), 0), [x[..., None] for x in moments]
        return Loss(loss, {"losses/Q": loss, "Q/value": tf.reduce_mean(values)}, self.features(step), feedback)
