"""The number of rewards in SAC's targets and their discount, which may follow the episodes that a run sees."""

import tensorflow as tf

from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.networks.statistics import statistic

from ..extend import Part, Unroll
from .config import DISCOUNT, SACConfig


class Lookahead(Part):
    """Keeps the targets to one step, and the horizon short, until a replayed episode has terminated.

    Where a mistake ends the episode, looking further ahead teaches caution sooner, and makes a fall cost more than a
    lunge gains. Elsewhere it only holds the policy back, since a longer target values the actions of older policies.
    """

    def __init__(self, config: SACConfig) -> None:
        self._config = config
        self.terminates = statistic(0.0)

    def shortened(self, unroll: Unroll) -> Unroll:
        """Notes any termination in a batch [n, B], and returns the batch with the steps to leave out as padding."""
        if self._config.adapt_n_steps or self._config.adapt_discounting:
            seen = tf.cast(tf.reduce_any(unroll.terminated & unroll.real), tf.float32)
            self.terminates.assign(tf.maximum(self.terminates.value, seen))
        if not self._config.adapt_n_steps:
            return unroll
        is_first = tf.range(unroll.real.shape[0])[:, None] == 0
        return unroll._replace(real=unroll.real & (is_first | (self.terminates.value > 0)))

    @property
    def discounting(self) -> tf.Tensor | float:
        final = self._config.discounting
        if not self._config.adapt_discounting:
            return final
        return tf.where(self.terminates.value > 0, final, min(final, DISCOUNT))

    def logs(self) -> Logs:
        logs = {"n_steps": 1 + self.terminates * (self._config.n_steps - 1.0)} if self._config.adapt_n_steps else {}
        return logs | ({"discounting": self.discounting} if self._config.adapt_discounting else {})
