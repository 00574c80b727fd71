"""Metrics that describe a batch. They have no effect on training."""

import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.distributions.continuous import deviation
from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.networks.statistics import masked_moments

from ...extend import Unroll, masked_mean
from .baseline import Targets
from .network import behaviour


def diagnostics(distribution: ParametricDistribution, unroll: Unroll, targets: Targets) -> Logs:
    """Returns scalar logs of the value function's fit and, for continuous actions, of the policy's spread."""
    real, errors = unroll.real, targets.task.values - targets.task.old_values
    variance = masked_moments(targets.task.values, real)[1]
    logs = {
        "V/value function": masked_mean(targets.task.old_values, real),
        "V/L2 error": tf.sqrt(masked_mean(tf.square(errors), real)),
        "V/explained variance": tf.math.divide_no_nan(variance - masked_moments(errors, real)[1], variance),
    }
    scales = np.flatnonzero(distribution.roles() == "scale")
    if scales.size:
        stds = deviation(tf.gather(behaviour(unroll), scales, axis=2))
        logs["policy/std"] = masked_mean(tf.reduce_mean(stds, -1), real)
        # With all parameters at -1, only the continuous dimensions of the greedy action are negative.
        continuous = distribution.greedy(tf.constant(-1.0, shape=[distribution.param_size])) < 0
        magnitudes = tf.where(real[..., None] & continuous, tf.abs(unroll.actions), 0.0)
        logs["policy/max_action_abs(before_tanh)"] = tf.reduce_max(magnitudes)
    return logs
