"""Measures the greedy policy's cost precisely enough to tell whether it keeps `--cost_limit`."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from seed_rl_lite.envs.columns import EPISODE_COST
from seed_rl_lite.evaluation.playing import PlayConfig, Played

_PRECISE, _CONFIRMED = 0.02, 0.05
_PRECISIONS = (_PRECISE, _PRECISE, _CONFIRMED)  # After each round, the standard error that is enough, over the limit.
_CLEAR = 3.0  # A cost that is this many standard errors from the limit needs no further episodes.
_GROWTH = 4
_ACCIDENT = 2.0  # An episode that costs over this many times the limit must be rare in a policy that keeps it.
_UNKNOWN = 1e30  # The excess of a policy whose episodes did not all report a cost.


def played_until_clear(
    play: Callable[[PlayConfig], Played], options: PlayConfig, limit: float, steps: int, costliest: float
) -> Played:
    """Plays new episodes, and then 4 and 16 times as many while the mean cost may lie on either side of `limit`.

    Among many rough estimates, some are within the limit by luck. So one that still is rough, and would count as
    within, is replaced by an estimate from 64 times as many episodes.

    Args:
        play: Plays the episodes that its options ask for.
        options: The options of the first round.
        limit: The limit on the mean cost.
        steps: The run's steps. The seed follows them, since the luck of one fixed set of episodes would bias every
            evaluation alike.
        costliest: The highest cost of a recent training episode.
    """
    options = dataclasses.replace(options, seed=options.seed + steps)
    played = play(options)
    for precision in _PRECISIONS:
        if _is_clear(played, limit, costliest, precision) or (precision == _CONFIRMED and excess(played, limit)):
            break
        options = dataclasses.replace(options, num_episodes=options.num_episodes * _GROWTH, seed=options.seed + 1)
        played = play(options)
    return played


def excess(played: Played, limit: float) -> float:
    """Returns by how much the mean cost plus its standard error exceeds `limit`, or 0 if it does not."""
    return max(0.0, sum(_estimate(played)) - limit)


def _is_clear(played: Played, limit: float, costliest: float, precision: float) -> bool:
    """Returns whether the episodes show on which side of `limit` the mean cost lies, or measure it precisely.

    A few episodes can all miss a rare accident, and their standard error then says nothing of it. So where training has
    met one, a cost that seems within the limit is uncertain by one more such episode.
    """
    (mean, error), count = _estimate(played), len(played.returns)
    if mean <= limit and costliest > _ACCIDENT * limit:
        error += costliest / count
    return count > 1 and (error <= precision * limit or abs(mean - limit) >= _CLEAR * error)


def _estimate(played: Played) -> tuple[float, float]:
    costs = list(played.info.recent[EPISODE_COST])
    if None in costs:
        return _UNKNOWN, 0.0
    return float(np.mean(costs)), float(np.std(costs)) / math.sqrt(max(1, len(costs) - 1))
