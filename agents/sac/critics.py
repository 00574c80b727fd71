"""SAC's default critics, which follow CrossQ (Bhatt et al., 2024) and XQC (Palenicek et al., 2025)."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.networks.encoders import Encoder
from seed_rl_lite.networks.statistics import statistic

from ..extend import History, Loss, Part, Report, Setup, Unroll, trainable
from ..parts.off_policy.categorical import categorical_loss, project_unevenly
from ..parts.off_policy.config import CriticConfig
from ..parts.off_policy.critics import CUSTOM_HIDDEN, Backup, Critics
from ..parts.off_policy.scale import Scale, multiply
from ..parts.off_policy.transitions import Steps
from .batch_norm import BatchNormLayer, unit_dense

_TAIL = 2.0 * 4.0 ** np.arange(5)  # Rare, large returns fall on these atoms, and leave the others their fine spacing.
_ATOMS = np.concatenate([-_TAIL[::-1], np.linspace(-1, 1, 51), _TAIL], dtype=np.float32)
_FIRST_REACH = 5.0  # In the unit of the values, which is the size of the rewards.
_ROOM, _RARE = 1.5, 0.05  # The even atoms reach this multiple of all mean targets but this share of the largest.
_TAIL_ROOM = 1.25  # The upper tail is capped at the first atom that reaches this multiple of the largest mean target.
_WIDENING = 0.01  # The most by which an update widens the support, as a logarithm, so that the networks keep up.


class CategoricalHead(Part):
    """Maps features [N, F] to the logits of a distribution of returns, and those to its mean.

    Attributes:
        log_reach: The logarithm of the largest of the evenly spaced atoms, which are symmetric about 0.
        largest_target: The largest mean target so far, or 0.
    """

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self.hidden, self.last = [BatchNormLayer(size) for size in sizes], unit_dense(len(_ATOMS))
        self.bias = keras.Variable(-2 * np.log(np.maximum(np.abs(_ATOMS), 1)))  # The tails start out improbable.
        self.log_reach, self.largest_target = statistic(math.log(_FIRST_REACH)), statistic(0.0)

    @property
    def support(self) -> tf.Tensor:
        """The value of each atom, [atoms]. The upper tail is capped just above the targets so far.

        Otherwise the actor seeks out untried actions that have a stray probability on a far atom. The targets then
        spread that probability to other states, the support widens to cover them, and the values diverge.
        """
        reach = tf.exp(self.log_reach.value)
        needed = tf.maximum(_TAIL_ROOM * self.largest_target / reach, 1.0)
        highest = tf.reduce_min(tf.where(needed <= _ATOMS, _ATOMS, _ATOMS[-1]))
        return reach * tf.minimum(_ATOMS, highest)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Returns the Q values [N, 1], with the running statistics."""
        for layer in self.hidden:
            x = layer(x)
        return self.mean(tf.nn.softmax(self.last(x) + self.bias))[:, None]

    def on_batch(self, x: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the logits [N, atoms] with the batch's own statistics, and those of each layer, [2, units]."""
        moments = []
        for layer in self.hidden:
            x, own = layer.on_batch(x)
            moments.append(own)
        return self.last(x) + self.bias, moments

    def mean(self, probs: tf.Tensor) -> tf.Tensor:
        """Returns the means [...] of the distributions `probs` [..., atoms]."""
        return tf.reduce_sum(probs * self.support, -1)

    def cover(self, targets: tf.Tensor) -> None:
        """Widens the even atoms to hold the usual ones of the mean `targets` [B], and the cap to hold the largest."""
        largest = tf.reduce_max(tf.where(tf.math.is_finite(targets), targets, 0.0))
        self.largest_target.assign(tf.maximum(self.largest_target.value, largest))
        usual = tf.math.top_k(tf.abs(targets), 1 + int(_RARE * targets.shape[0])).values[-1]
        lacking = tf.math.log(_ROOM * usual) - self.log_reach
        self.log_reach.assign_add(tf.where(lacking > 0, tf.minimum(lacking, _WIDENING), 0.0))


class NormalizedCritics(Critics):
    """Critics with batch normalisation, weights of unit norm, and a categorical distribution of returns.

    The replayed actions and the policy's later ones come from different distributions. Both kinds therefore pass
    through a network as one batch, in the target networks too, so that they are normalised alike.
    """

    def learn(
        self, steps: Steps, later_draws: tf.Tensor, backup: Backup, weights: tf.Tensor, pace: tf.Tensor, scale: Scale
    ) -> Report:
        """Takes one gradient step towards the `backup` of the mixture of the target critics' distributions."""
        step, later, head = steps.learned, (steps.later, later_draws), self.heads[0][0]
        with self.target.in_use():
            probs = tf.reduce_mean(tf.nn.softmax(self._on_batch(step, later)[0][:, 1]), 0, keepdims=True)
            support = head.support
        returns = tf.transpose(backup(support[:, None, None]), [1, 2, 0])  # [1, B, atoms]
        means = tf.reduce_sum(probs * returns, -1)[0]
        for (each,) in self.heads:
            each.cover(means)
        returns = tf.minimum(returns, head.support[-1])
        targets = project_unevenly(probs, returns / tf.exp(head.log_reach.value), _ATOMS)
        logs, (errors, moments) = self.descent.step(self._categorical_loss, step, later, targets, weights, pace=pace)
        layers = (layer for (head,) in self.heads for layer in head.hidden)
        for layer, of_devices in zip(layers, moments, strict=True):
            layer.observe(tf.reduce_mean(of_devices, -1))
        return Report(logs | {"Q/value": scale.in_reward_units(logs["Q/value"])}, errors)

    def pooled(self, history: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns the mean of the critics' Q values, [1, B]. Their minimum would keep the policy from trying things."""
        return tf.reduce_mean(self.values(history, draws), 0, keepdims=True)

    def rescale(self, factor: tf.Tensor) -> None:
        copies: Mapping[str, Any] = self.target.members()
        for name, log_reach in self._reaches().items():
            for variable in (log_reach, copies[name]):
                variable.assign_add(tf.math.log(factor))
        multiply((head.largest_target for (head,) in self.heads), factor)

    def _network(self, config: CriticConfig, setup: Setup, size: int) -> tuple[Encoder, list[Any]]:
        """Makes the head from `--mlp_sizes` and one more layer, and leaves the encoder only its CNNs and sets."""
        encoder = Encoder(setup.spaces, dataclasses.replace(config, mlp_sizes=()), setup.encoder, is_critic=True)
        sizes = config.mlp_sizes or (CUSTOM_HIDDEN,)
        return encoder, [CategoricalHead((*sizes, sizes[-1]))]

    def _followed(self, networks: dict[str, object]) -> dict[str, Any]:
        """Gives the target networks supports of their own, which follow a wider one as slowly as their weights."""
        return trainable(networks) | self._reaches()

    def _reaches(self) -> dict[str, Any]:
        return {f"heads/{index}/0/log_reach": head.log_reach for index, (head,) in enumerate(self.heads)}

    def _on_batch(self, step: Unroll, later: tuple[History, tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the logits [critics, 2, B, atoms] of the steps and the `later` actions, and the moments."""
        logits, moments = [], []
        features = zip(self.encoded(step.now, step.actions), self.encoded(*later), strict=True)
        for (now, after), (head,) in zip(features, self.heads, strict=True):
            both, own = head.on_batch(tf.concat([now, tf.stop_gradient(after)], 0))
            logits.append(tf.reshape(both, [2, -1, len(_ATOMS)]))
            moments += own
        return tf.stack(logits), moments

    def _categorical_loss(
        self, step: Unroll, later: tuple[History, tf.Tensor], targets: tf.Tensor, weights: tf.Tensor
    ) -> Loss:
        """Returns the KL from the `targets` [1, B, atoms], summed over the critics.

        Its feedback is the absolute TD errors [B], and each layer's moments, [2, units, 1].
        """
        (logits, moments), head = self._on_batch(step, later), self.heads[0][0]
        loss = tf.reduce_sum(tf.reduce_mean(weights * categorical_loss(logits[:, 0], targets), -1))
        values = head.mean(tf.nn.softmax(logits[:, 0]))
        feedback = tf.reduce_mean(tf.abs(values - head.mean(targets)), 0), [x[..., None] for x in moments]
        return Loss(loss, {"losses/Q": loss, "Q/value": tf.reduce_mean(values)}, self.features(step), feedback)
