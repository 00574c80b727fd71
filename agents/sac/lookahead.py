"""The number of rewards in SAC's targets, which may follow the episodes that a run sees."""

import tensorflow as tf

from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.networks.statistics import statistic

from ..extend import Part, Unroll
from .config import SACConfig


class Lookahead(Part):
    """Cuts the targets to one step until a replayed episode has terminated.

    A longer target values the later actions of older policies. That teaches caution sooner where a mistake ends the
    episode, and elsewhere only holds the policy back.
    """

    def __init__(self, config: SACConfig) -> None:
        self._adapts, self._longest = config.adapt_n_steps, config.n_steps
        self.terminates = statistic(0.0)

    def shortened(self, unroll: Unroll) -> Unroll:
        """Notes any termination in a batch [n, B], and returns the batch with the steps to leave out as padding."""
        if not self._adapts:
            return unroll
        seen = tf.cast(tf.reduce_any(unroll.terminated & unroll.real), tf.float32)
        self.terminates.assign(tf.maximum(self.terminates.value, seen))
        is_first = tf.range(unroll.real.shape[0])[:, None] == 0
        return unroll._replace(real=unroll.real & (is_first | (self.terminates.value > 0)))

    def logs(self) -> Logs:
        return {"n_steps": 1 + self.terminates * (self._longest - 1.0)} if self._adapts else {}
