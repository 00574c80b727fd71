"""Fitted Q evaluation (Le et al., 2019) of undiscounted returns, with one output for each number of steps to go."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from seed_rl_lite.evaluation.off_policy.regression import Network

_MOST_STAGES = 128
_GROWTH = 0.6  # The spread of a sum of h rewards is taken to grow like h to this power.
_ROWS_FOR_GRADIENTS = 2000


class Steps(NamedTuple):
    """Holds N logged steps.

    Attributes:
        pair: [N, D], the observation and the logged action, as one vector.
        reward: [N].
        goes_on: [N], 0 where the step terminates its episode, and otherwise 1.
        is_known: [N], 0 where the logs do not show what followed the step, and otherwise 1.
    """

    pair: np.ndarray
    reward: np.ndarray
    goes_on: np.ndarray
    is_known: np.ndarray


class FittedQ:
    """Learns Q_h(s, a) = r + Q_h-1(s', policy(s')), the sum of the next h rewards, for all h up to `horizon` at once.

    No value bootstraps from itself, so it needs no discount (De Asis et al., 2020). Beyond `_MOST_STAGES` steps, each
    output stands for a stage of several steps, and the values in between are interpolated.
    """

    def __init__(self, steps: Steps, horizon: int) -> None:
        self._stages = stages = min(horizon, _MOST_STAGES)
        self._steps, self._rate, to_go = steps, stages / horizon, np.linspace(0, horizon, stages + 1)[1:]
        # An output is a standardised value. Its offset is what the logs' mean reward and terminations would give.
        hazard = max(1 - steps.goes_on.mean(dtype=float), 1e-9)
        lasting = (1 - (1 - hazard) ** to_go) / hazard
        offset = steps.reward.mean() * lasting
        scale = np.sqrt(steps.reward.var() + hazard * offset**2 + 1e-12) * lasting**_GROWTH
        least, most = steps.reward.min(), steps.reward.max()
        low, high = (np.minimum(least, least * to_go), np.maximum(most, most * to_go))
        bounds = (low, high) if steps.goes_on.min() == 0 else (least * to_go, most * to_go)
        self._frame = np.array([offset, scale, *bounds], np.float32)
        self._network = Network(steps.pair.shape[1], stages, self._loss)

    def fit(self, later: np.ndarray, updates: int, rng: np.random.Generator) -> None:
        """Learns the values of the policy that gives `later` [N, D], each next observation with its own action."""
        self._weights = self._network.fit((self._steps, later), updates, rng, self._frame)

    def stage(self, to_go: np.ndarray) -> np.ndarray:
        """Returns the index of the stage in which each number of steps `to_go` lies."""
        return np.ceil(to_go * self._rate - 1e-9).astype(int) - 1

    def values(self, pairs: np.ndarray, to_go: np.ndarray) -> np.ndarray:
        """Returns the values [N, H] of `pairs` [N, D] with each of H numbers of steps `to_go`."""
        values, stage = np.pad(self._values(pairs), [(0, 0), (1, 0)]), self.stage(to_go)
        share = to_go * self._rate - stage
        return (1 - share) * values[:, stage] + share * values[:, stage + 1]

    def residuals(self, later: np.ndarray) -> np.ndarray:
        """Returns the Bellman residual [stages, N] of each logged step, for the `later` of `fit`."""
        targets = self._targets(self._steps, self._values(later)).numpy()
        residuals = targets - self._values(self._steps.pair)
        return np.ascontiguousarray(residuals.T)

    def sensitivity(self, pairs: np.ndarray) -> np.ndarray:
        """Returns the mean outer product [D, D] of the values' gradients, whose large directions are what matters."""
        x, total = tf.constant(pairs[:: len(pairs) // _ROWS_FOR_GRADIENTS + 1]), 0.0
        for stage in np.geomspace(1, self._stages, 4).round().astype(int) - 1:
            with tf.GradientTape() as tape:
                tape.watch(x)
                outputs = self._network(self._weights, x)[:, stage]
            gradients = tape.gradient(outputs, x).numpy().astype(float)
            total += gradients.T @ gradients / (np.square(gradients).sum() + 1e-30) / 4
        return np.asarray(total)

    def _values(self, pairs: np.ndarray) -> np.ndarray:
        offset, scale, low, high = self._frame
        return np.clip(offset + scale * self._network.outputs(self._weights, pairs), low, high)

    def _targets(self, steps: Steps, later_values: tf.Tensor) -> tf.Tensor:
        """Returns the Bellman targets [N, stages], given the values [N, stages] of the next pairs."""
        one_less = (1 - self._rate) * later_values + self._rate * tf.pad(later_values[:, :-1], [[0, 0], [1, 0]])
        return steps.reward[:, None] + steps.goes_on[:, None] * one_less

    def _loss(
        self, weights: tf.Tensor, target: tf.Tensor, batch: tuple[Steps, tf.Tensor], _: tf.Tensor, frame: tf.Tensor
    ) -> tf.Tensor:
        (steps, later), (offset, scale, low, high) = batch, tf.unstack(frame)
        targets = self._targets(steps, tf.clip_by_value(offset + scale * self._network(target, later), low, high))
        errors = self._network(weights, steps.pair) - tf.stop_gradient((targets - offset) / scale)
        # With one step to go, a value is the reward alone, and needs no next observation.
        counts = tf.maximum(steps.is_known[:, None], tf.one_hot(0, self._stages) * float(self._rate == 1))
        return tf.reduce_mean(counts * tf.square(errors))
