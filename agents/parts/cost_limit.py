"""Holds the mean cost of an episode at `--cost_limit`, with a PID Lagrangian (Stooke et al., 2020)."""

import math
from collections.abc import Mapping

import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.columns import COST_SO_FAR, EPISODE_COST
from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.networks.statistics import RunningMoments, count, masked_mean, statistic

from ..extend import Part, Unroll

_AIM = 0.98  # The set point, as a fraction of the limit, so that most of the policies around it are within the limit.
_PROPORTIONAL, _INTEGRAL, _DERIVATIVE = 1.0, 30.0, 1.0  # The gains. The second is per whole run.
_LONGEST_STEP = 0.01  # One measurement counts for at most this fraction of the run, so that rare ones cannot overshoot.
_EPISODES, _MEMORY = 16, 0.01  # The cost is averaged over this many episodes, or this fraction of the run if shorter.
_MOST = 4.0  # The integral stops here, so that it unwinds soon after a limit that was out of reach comes within it.
_GAP_RATE, _WIDEST_GAP = 0.3, 2.0  # The weight of one evaluation in the `gap`, and the bound on its log-ratio.
_SPREAD_RATE = 0.02  # The weight of one batch in the standard deviations of the advantages.


def with_costs(unroll: Unroll) -> Unroll:
    """Returns `unroll` with each step's cost in place of its reward."""
    so_far = unroll.history.columns[COST_SO_FAR]
    return unroll._replace(rewards=tf.where(unroll.real, tf.cast(so_far[1:] - so_far[:-1], tf.float32), 0.0))


def relative_error(cost: tf.Tensor, target: float) -> tf.Tensor:
    """Returns by how much the scalar `cost` exceeds `target`, as a fraction of the larger, between -1 and 1."""
    return tf.maximum(tf.math.divide_no_nan(cost - target, tf.maximum(tf.abs(cost), target)), -1.0)


class CostLimit(Part):
    """A Lagrange multiplier on the cost, and the controller that sets it.

    Nothing here has units. The controller sees the cost relative to the limit, and the multiplier weighs the cost's
    advantages against the reward's after each is divided by its own standard deviation.

    Attributes:
        multiplier: The Lagrange multiplier.
        integral: The controller's integral term.
        trend: A slower average of the error, from which the derivative term is measured.
        cost: The mean cost of the recent training episodes.
        episodes: The number of episodes that have ended.
        steps: The number of steps since an episode last ended.
        gap: The log-ratio of the cost of the greedy policy, which is the one that is served, to that of the exploring
            one. Half the limit is added to both, since either may be 0.
        spreads: The running statistics of the advantages of the reward and of the cost.
    """

    def __init__(self, config: RuntimeConfig) -> None:
        assert config.cost_limit is not None
        self._target = _AIM * config.cost_limit
        self._budget = config.total_environment_frames / config.num_action_repeats
        self.multiplier, self.integral, self.trend = statistic(0.0), statistic(0.0), statistic(0.0)
        self.cost, self.episodes, self.steps, self.gap = (statistic(0.0) for _ in range(4))
        self.spreads = RunningMoments((2,), rate=_SPREAD_RATE)

    def observe(self, unroll: Unroll) -> None:
        """Takes one step of the controller, if any episode ends among these newly collected steps."""
        ends = unroll.real & unroll.history.done[1:]
        number, steps = count(ends), self.steps + count(unroll.real)
        elapsed, seen = steps / self._budget, self.episodes + number
        rate = tf.minimum(tf.maximum(number / tf.minimum(seen, _EPISODES), elapsed / _MEMORY), 1.0)
        newest = masked_mean(tf.cast(unroll.history.columns[COST_SO_FAR][1:], tf.float32), ends)
        cost = self.cost + rate * (newest - self.cost)
        error = relative_error((cost + self._target / 2) * tf.exp(self.gap) - self._target / 2, self._target)
        integral = tf.clip_by_value(self.integral + _INTEGRAL * tf.minimum(elapsed, _LONGEST_STEP) * error, 0.0, _MOST)
        trend = self.trend + tf.minimum(elapsed / _MEMORY, 1.0) / 2 * (error - self.trend)
        output = tf.nn.relu(_PROPORTIONAL * error + integral + _DERIVATIVE * tf.nn.relu(error - trend))
        # Above 1 the multiplier grows exponentially, since only a relative change of a large one moves the policy.
        multiplier = tf.where(output < 1, output, tf.exp(output - 1))
        changes = (self.cost, cost), (self.integral, integral), (self.trend, trend), (self.multiplier, multiplier)
        for variable, value in changes:
            variable.assign(tf.where(number > 0, value, variable.value))
        self.episodes.assign(seen)
        self.steps.assign(tf.where(number > 0, 0.0, steps))

    def evaluated(self, metrics: Mapping[str, float | None]) -> None:
        """Updates the `gap` from the metrics of a greedy evaluation."""
        if (greedy := metrics.get(f"eval/{EPISODE_COST}")) is not None and self.episodes.numpy():
            greedy, exploring = (max(x + self._target / 2, 1e-30) for x in (greedy, float(self.cost.numpy())))
            gap = min(max(math.log(greedy / exploring), -_WIDEST_GAP), _WIDEST_GAP)
            self.gap.assign_add(_GAP_RATE * (gap - self.gap))

    def observe_advantages(self, of_reward: tf.Tensor, of_cost: tf.Tensor, real: tf.Tensor) -> None:
        """Updates the standard deviations of both advantages, [T, B], where the mask `real` is true."""
        centred = [x - masked_mean(x, real) for x in (of_reward, of_cost)]
        self.spreads.observe(tf.stack(centred, -1), real)

    def penalised(self, of_reward: tf.Tensor, of_cost: tf.Tensor) -> tf.Tensor:
        """Returns (reward - multiplier * cost) / (1 + multiplier), for advantages or values, in the reward's units."""
        reward_spread, cost_spread = tf.unstack(self.spreads.std(0.0))
        rate = tf.math.divide_no_nan(reward_spread, cost_spread) * tf.sign(self.spreads.count)
        return (of_reward - self.multiplier * rate * of_cost) / (1 + self.multiplier)

    def logs(self) -> Logs:
        return {"cost/multiplier": tf.identity(self.multiplier.value)}
