"""The atoms of the distributions of returns that SAC's default critics predict."""

import math

import numpy as np
import tensorflow as tf

from seed_rl_lite.networks.statistics import statistic

from ..extend import Part
from ..parts.off_policy.categorical import project_unevenly

_TAIL = 2.0 * 4.0 ** np.arange(5)  # Rare, large returns fall on these atoms, and leave the others their fine spacing.
ATOMS = np.concatenate([-_TAIL[::-1], np.linspace(-1, 1, 51), _TAIL], dtype=np.float32)
_FIRST_REACH = 5.0  # In the unit of the values, which is the size of the rewards.
_ROOM, _RARE = 1.5, 0.05  # The even atoms reach this multiple of all mean targets but this share of the largest.
_TAIL_ROOM = 1.25  # The upper tail is capped at the first atom that reaches this multiple of the largest mean target.
_WIDENING = 0.01  # The most by which an update widens the support, as a logarithm, so that the networks keep up.


class Support(Part):
    """Scales `ATOMS` to the returns that a run sees. All of an agent's critics share one.

    Attributes:
        log_reach: The logarithm of the largest of the evenly spaced atoms, which are symmetric about 0.
        largest_target: The largest mean target so far, or 0.
    """

    def __init__(self) -> None:
        self.log_reach, self.largest_target = statistic(math.log(_FIRST_REACH)), statistic(0.0)

    @property
    def values(self) -> tf.Tensor:
        """The value of each atom, [atoms]. The upper tail is capped just above the targets so far.

        Otherwise the actor seeks out untried actions that have a stray probability on a far atom. The targets then
        spread that probability to other states, the support widens to cover them, and the values diverge.
        """
        reach = tf.exp(self.log_reach.value)
        needed = tf.maximum(_TAIL_ROOM * self.largest_target / reach, 1.0)
        highest = tf.reduce_min(tf.where(needed <= ATOMS, ATOMS, ATOMS[-1]))
        return reach * tf.minimum(ATOMS, highest)

    def mean(self, probs: tf.Tensor) -> tf.Tensor:
        """Returns the means [...] of the distributions `probs` [..., atoms]."""
        return tf.reduce_sum(probs * self.values, -1)

    def project(self, probs: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
        """Moves the probabilities `probs` of the `returns` onto the nearest atoms. All are [1, B, atoms]."""
        return project_unevenly(probs, tf.minimum(returns, self.values[-1]) / tf.exp(self.log_reach.value), ATOMS)

    def cover(self, targets: tf.Tensor) -> None:
        """Widens the even atoms to hold the usual ones of the mean `targets` [B], and the cap to hold the largest."""
        largest = tf.reduce_max(tf.where(tf.math.is_finite(targets), targets, 0.0))
        self.largest_target.assign(tf.maximum(self.largest_target.value, largest))
        usual = tf.math.top_k(tf.abs(targets), 1 + int(_RARE * targets.shape[0])).values[-1]
        lacking = tf.math.log(_ROOM * usual) - self.log_reach
        self.log_reach.assign_add(tf.where(lacking > 0, tf.minimum(lacking, _WIDENING), 0.0))
