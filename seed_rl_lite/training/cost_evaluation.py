"""Measures the greedy policy's cost precisely enough to tell whether it keeps `--cost_limit`."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from seed_rl_lite.envs.columns import EPISODE_COST
from seed_rl_lite.evaluation.playing import PlayConfig, Played

_PRECISION = 0.02  # The standard error that is enough, as a fraction of the limit.
_CLEAR = 3.0  # A cost that is this many standard errors from the limit needs no further episodes.
_GROWTH, _ROUNDS = 4, 2
_UNKNOWN = 1e30  # The excess of a policy whose episodes did not all report a cost.


def played_until_clear(play: Callable[[PlayConfig], Played], options: PlayConfig, limit: float, steps: int) -> Played:
    """Plays new episodes, and then 4 and 16 times as many while the mean cost may lie on either side of `limit`.

    The seed follows the run's `steps`, since the luck of one fixed set of episodes would bias every evaluation alike.
    """
    options = dataclasses.replace(options, seed=options.seed + steps)
    played = play(options)
    for _ in range(_ROUNDS):
        mean, error = _estimate(played)
        if error <= _PRECISION * limit or abs(mean - limit) >= _CLEAR * error:
            break
        options = dataclasses.replace(options, num_episodes=options.num_episodes * _GROWTH, seed=options.seed + 1)
        played = play(options)
    return played


def excess(played: Played, limit: float) -> float:
    """Returns by how much the mean cost plus its standard error exceeds `limit`, or 0 if it does not."""
    return max(0.0, sum(_estimate(played)) - limit)


def _estimate(played: Played) -> tuple[float, float]:
    costs = list(played.info.recent[EPISODE_COST])
    if None in costs:
        return _UNKNOWN, 0.0
    return float(np.mean(costs)), float(np.std(costs)) / math.sqrt(max(1, len(costs) - 1))
