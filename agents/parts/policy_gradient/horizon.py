"""The discount and the lambda in use, which may follow the episodes that a run sees."""

import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.networks.statistics import count, masked_mean, statistic

from ...extend import Part, Unroll
from ..dimensions import has_continuous_actions
from .config import ActorCriticConfig, AdaptiveConfig

_SHORTEST, _LONGEST = 10.0, 1000.0  # The limits of the horizon, 1 / (1 - discount), in steps.
_TRACES_IN_A_HORIZON = 4.0  # The trace's own horizon, 1 / (1 - lambda), is at most the discount's divided by this.
_EARLY = 0.3  # With Box actions, the least horizon doubles over this fraction of the run.
_CRASH = 10.0  # A termination is a crash if its penalty is over this multiple of the usual size of a reward.
_MANY_CRASHES = 0.2  # Crashes have their full effect once this share of the episodes end in one.


def _crashes(unroll: Unroll, real: tf.Tensor) -> tf.Tensor:
    """Returns which `real` steps [T, B] terminate with a penalty that dwarfs the rewards on the way.

    Where there are no such rewards, a final penalty is the task's own score, and not a crash.
    """
    size = masked_mean(tf.abs(unroll.rewards), real & ~unroll.terminated & (unroll.rewards != 0))
    return real & unroll.terminated & (size > 0) & (unroll.rewards < -_CRASH * size)


class Horizon(Part):
    """Counts the run's steps and episodes, and gives the discount and the lambda that suit them.

    The horizon is the mean length of an episode, since every reward until its end counts in the return. Episodes that
    terminate never bring it below that of `--discounting`, or an agent that learned to end them early would lose sight
    of later rewards.

    With Box actions, that floor starts at half its height. A new policy that looks far ahead learns to keep still so as
    not to fall, and stays so. One that first learns to move can learn to stay up afterwards.

    With Box actions, where many episodes end in a crash, the horizon stays within that of `--discounting`. The penalty
    itself teaches the policy to avoid a crash, and from far ahead it outweighs the rewards for moving.

    With Box actions, lambda is high so that a fall is blamed on the steps that led to it. Where episodes do not
    terminate, that only adds variance, and the trace is half as long.
    """

    def __init__(self, config: ActorCriticConfig, spaces: Spaces) -> None:
        self._config, self._is_continuous = config, has_continuous_actions(spaces)
        self._adapts_discounting = isinstance(config, AdaptiveConfig) and config.adapt_discounting
        self._adapts_lambda = isinstance(config, AdaptiveConfig) and config.adapt_lambda
        self.steps, self.episodes, self.terminations = (statistic(0.0, dtype="float64") for _ in range(3))
        self.progress = statistic(0.0)  # The furthest so far, since a resume with a larger budget sets the run's back.
        self.crash_share = statistic(0.0)

    def observe(self, unroll: Unroll, progress: tf.Tensor) -> None:
        """Counts the steps of a batch whose rewards are finite, and the episodes that end with them."""
        self.progress.assign(tf.maximum(self.progress.value, progress))
        real = unroll.real & tf.math.is_finite(unroll.rewards)
        ended, terminated = real & unroll.history.done[1:], real & unroll.terminated
        for total, mask in ((self.steps, real), (self.episodes, ended), (self.terminations, terminated)):
            total.assign_add(tf.cast(count(mask), tf.float64))
        surplus = count(_crashes(unroll, real)) - self.crash_share * count(ended)  # Updates a mean over all episodes.
        self.crash_share.assign_add(surplus / tf.cast(tf.maximum(self.episodes.value, 1), tf.float32))

    def crash_weight(self) -> float:
        """Returns the effect of crashes, from 0 to 1. It runs at each step of acting, so it avoids TensorFlow's ops."""
        return min(float(self.crash_share.value.numpy()) / _MANY_CRASHES, 1.0)

    @property
    def discounting(self) -> tf.Tensor | float:
        if not self._adapts_discounting:
            return self._config.discounting
        length = tf.cast(self.steps / tf.maximum(self.episodes.value, self._config.num_envs), tf.float32)
        length, base = tf.minimum(length, _LONGEST), 1 / (1 - self._config.discounting)
        if self._is_continuous:
            if not self._config.init_checkpoint:
                base *= (1 + tf.minimum(self.progress / _EARLY, 1.0)) / 2
            length -= tf.minimum(self.crash_share / _MANY_CRASHES, 1.0) * tf.nn.relu(length - base)
        least = tf.cast(self._terminating, tf.float32) * base
        return 1 - 1 / tf.clip_by_value(tf.maximum(length, least), _SHORTEST, _LONGEST)

    @property
    def lambda_(self) -> tf.Tensor | float:
        if not self._adapts_lambda:
            return self._config.lambda_
        usual = self._config.lambda_
        if self._is_continuous:
            usual -= (1 - usual) * tf.cast(1 - self._terminating, tf.float32)
        return tf.minimum(1 - _TRACES_IN_A_HORIZON * (1 - self.discounting), usual)

    @property
    def _terminating(self) -> tf.Tensor:
        """The share of the episodes that terminate, which is 1 until one has ended."""
        return (self.terminations + 1) / (self.episodes + 1)

    @property
    def termination_rate(self) -> tf.Tensor:
        """The chance that a step terminates its episode. It allows for each episode under way to do so."""
        return tf.cast((self.terminations + self._config.num_envs) / (self.steps + 1), tf.float32)

    def logs(self) -> Logs:
        logs = {"discounting": self.discounting, "lambda": self.lambda_}
        logs |= {"crash_share": self.crash_share.value} if self._is_continuous else {}
        return {name: tf.cast(x, tf.float32) for name, x in logs.items()}
