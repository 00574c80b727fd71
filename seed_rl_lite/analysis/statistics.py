"""The statistics of scores across seeds: a robust mean, its interval, and a test of the best setting."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

_RESAMPLES = 10_000
# A set is tested more strictly than a pair, which leaves a margin for settings that differ only in their variance.
_PAIR_LEVEL, _SET_LEVEL = 0.05, 0.025


def interquartile_mean(scores: Any, axis: int = -1) -> Any:
    """Returns the mean of the middle half of `scores` along `axis` (Agarwal et al., 2021)."""
    from scipy import stats

    return stats.trim_mean(scores, 0.25, axis=axis)


def interval(scores: Sequence[float]) -> tuple[float, float]:
    """Returns the 95% percentile bootstrap confidence interval of the interquartile mean."""
    resampled = np.random.default_rng(0).choice(np.sort(scores), (_RESAMPLES, len(scores)))
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return float(low), float(high)


def beaten(samples: Sequence[Sequence[float]]) -> list[bool]:
    """Returns, for each sample after the first, whether the first is significantly higher at the 5% level.

    The first sample was selected for being the highest, so testing each pair alone would find far too many winners.
    This is a step-down procedure like that of Newman and Keuls: a pair is tested only if every set of leading samples
    that contains it differs too. Each test permutes ranks, so it assumes nothing about the distribution of scores.

    Args:
        samples: The scores of each setting's seeds, from the highest setting to the lowest.
    """
    verdicts = [False] * (len(samples) - 1)
    for count in range(len(samples), 1, -1):
        if not _differ(samples[:count]):
            break
        first, other = samples[0], samples[count - 1]
        higher = interquartile_mean(first) > interquartile_mean(other)
        mostly_higher = np.sign(np.subtract.outer(first, other)).sum() > 0
        verdicts[count - 2] = bool(higher and mostly_higher and _differ([first, other]))
    return verdicts


def _differ(samples: Sequence[Sequence[float]]) -> bool:
    """Tests the hypothesis that all the samples come from one distribution."""
    from scipy import stats

    ranks, sizes = stats.rankdata(np.concatenate(samples)), tuple(map(len, samples))
    return bool(_spread(ranks, sizes) > _critical_spread(tuple(np.sort(ranks)), sizes) * (1 + 1e-9))


@functools.lru_cache(maxsize=64)
def _critical_spread(ranks: tuple[float, ...], sizes: tuple[int, ...]) -> float:
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_RESAMPLES, 1)), axis=1)
    level = _PAIR_LEVEL if len(sizes) == 2 else _SET_LEVEL
    return float(np.quantile(_spread(shuffled, sizes), 1 - level, method="higher"))


def _spread(ranks: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """Returns how far the samples' mean ranks are from the middle, shape [...], given ranks of shape [..., sum(sizes)].

    With squares this would be the statistic of Kruskal and Wallis. Fourth powers also find one good sample among many.
    """
    sums = np.add.reduceat(ranks - (sum(sizes) + 1) / 2, np.cumsum([0, *sizes[:-1]]), axis=-1)
    return np.sum((sums**2 / sizes) ** 2, axis=-1)
