"""Tells whether the logs ever take an action for observations like a given one."""

import numpy as np
import tensorflow as tf

from seed_rl_lite.evaluation.off_policy.regression import Network

_RARE, _MARGIN = 0.01, 1.0  # Unsupported is less likely than this quantile of the logged actions, by this in logarithm.
# A longer fit would learn a small table by heart, and then take every other action for unsupported.
_UPDATES_PER_STEP, _LEAST_UPDATES = 0.6, 300


class Support:
    """Learns the density of the logged actions, by telling them from random ones (noise-contrastive estimation).

    Args:
        observations: [N, S], the logged observations.
        actions: [N, A], the logged actions.
        decoys: [M, A], actions that are spread over the whole action space.
        updates: The greatest number of gradient steps.
        rng: The source of all randomness.
    """

    def __init__(
        self, observations: np.ndarray, actions: np.ndarray, decoys: np.ndarray, updates: int, rng: np.random.Generator
    ) -> None:
        self._network = Network(observations.shape[1] + actions.shape[1], 1, self._loss)
        updates = min(updates, max(_LEAST_UPDATES, round(_UPDATES_PER_STEP * len(actions))))
        self._weights = self._network.fit((observations, actions), updates, rng, decoys)
        self._least = np.quantile(self._scores(np.hstack([observations, actions])), _RARE) - _MARGIN

    def lacks(self, pairs: np.ndarray) -> np.ndarray:
        """Returns whether the logs all but never take each action for its observation, given `pairs` [N, S + A]."""
        return self._scores(pairs) < self._least

    def _scores(self, pairs: np.ndarray) -> np.ndarray:
        return self._network.outputs(self._weights, pairs)[:, 0]

    def _loss(
        self, weights: tf.Tensor, _: tf.Tensor, batch: tuple[tf.Tensor, tf.Tensor], seed: tf.Tensor, decoys: tf.Tensor
    ) -> tf.Tensor:
        observations, actions = batch
        others = tf.gather(decoys, tf.random.stateless_uniform(actions.shape[:1], seed, 0, decoys.shape[0], tf.int32))
        logged, random = (self._network(weights, tf.concat([observations, x], -1)) for x in (actions, others))
        return tf.reduce_mean(tf.nn.softplus(-logged) + tf.nn.softplus(random))
